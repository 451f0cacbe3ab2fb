"""job_relay.py JOB: runs a job's driver on whichever node has the resources that it asks for.

This is the job's command on the head, where its record and its output have to be.
"""

import asyncio
import contextlib
import json
import logging
import math
import os
import re
import signal
import sys
import time
from typing import Any
from urllib.parse import unquote_to_bytes

import ray
from ray.dashboard.modules.job.common import JOB_ACTOR_NAME_TEMPLATE, SUPERVISOR_ACTOR_RAY_NAMESPACE
from ray.job_submission import JobStatus, JobSubmissionClient

DRIVER = f"{sys.argv[1]}-driver"
QUIET_SECONDS = 10  # of waiting, before we say what for
READ_ATTEMPTS = 5
EXIT_CODE = re.compile(r"%=(\d+)\n")
UNFINISHED_ESCAPE = re.compile(r"%(?:[0-9A-F]|=\d*)?\Z")


def join_ray() -> None:
    if not ray.is_initialized():
        handler = signal.getsignal(signal.SIGTERM)
        ray.init(log_to_driver=False, logging_level=logging.ERROR)
        signal.signal(signal.SIGTERM, handler)  # Ray has put its own there


def stop_driver(client: JobSubmissionClient) -> None:
    """Ray's own stop reaches a job that waits for resources only once it has got them and begun."""
    client.stop_job(DRIVER)
    if client.get_job_status(DRIVER) == JobStatus.PENDING:
        join_ray()
        name = JOB_ACTOR_NAME_TEMPLATE.format(job_id=DRIVER)
        with contextlib.suppress(ValueError):  # it has just ended
            ray.kill(ray.get_actor(name, SUPERVISOR_ACTOR_RAY_NAMESPACE))


def end_earlier_attempt(client: JobSubmissionClient) -> None:
    with contextlib.suppress(RuntimeError):  # there is none
        stop_driver(client)
        while not client.get_job_status(DRIVER).is_terminal():
            time.sleep(0.2)
        client.delete_job(DRIVER)


def start_driver(client: JobSubmissionClient, request: "dict[str, Any]") -> None:
    """Returns once it has begun, or never will."""
    stops = []
    # Only noted, as the signal may come in the middle of `join_ray`.
    signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
    client.submit_job(submission_id=DRIVER, metadata={"relayed": "yes"}, **request)
    tell_at = time.monotonic() + QUIET_SECONDS
    while not stops and client.get_job_status(DRIVER) == JobStatus.PENDING:
        if time.monotonic() > tell_at:
            tell_at = math.inf
            join_ray()  # ahead of need: a job that is stopped has three seconds left
            say("waiting for a node that has the entry point's resources free")
        time.sleep(0.2)
    signal.signal(signal.SIGTERM, lambda *_: client.stop_job(DRIVER))
    if stops:
        stop_driver(client)


def say(text: str) -> None:
    write(f"sshcluster: {text}\n".encode())


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


class DriverLog:
    """The driver's log, as job_escape.py has written it."""

    def __init__(self) -> None:
        self.exit_code: int | None = None
        self._taken = 0  # characters
        self._held = ""  # an escape whose end has yet to come

    async def show(self, client: JobSubmissionClient) -> None:
        """Ray sends the log from its start each time."""
        position = 0
        async for text in client.tail_job_logs(DRIVER):
            new = text[max(0, self._taken - position) :]
            position += len(text)
            self._taken += len(new)
            new = self._held + re.sub(r"(?m)^Running entrypoint for job .*\n", "", new)
            if ending := EXIT_CODE.search(new):
                self.exit_code = int(ending[1])
                new = EXIT_CODE.sub("", new)
            self._held = "".join(UNFINISHED_ESCAPE.findall(new))
            write(unquote_to_bytes(new[: len(new) - len(self._held)]))


def show_output(client: JobSubmissionClient, output: DriverLog) -> None:
    """Until the driver has ended. Ray's stream may break before that, with or without an error."""
    late_attempts = 0
    while late_attempts < READ_ATTEMPTS:
        with contextlib.suppress(Exception):
            asyncio.run(output.show(client))
            if client.get_job_status(DRIVER).is_terminal():
                return
        if client.get_job_status(DRIVER).is_terminal():
            late_attempts += 1
        time.sleep(1)
    say("the end of the output may be missing, as its node no longer sends it")


def main() -> int:
    logging.disable(logging.INFO)
    os.chdir("..")
    os.environ["no_proxy"] = "*"
    with open(".sshcluster-driver") as file:
        request = json.load(file)
    request["runtime_env"]["env_vars"]["SSHCLUSTER_ATTEMPT"] = os.environ["SSHCLUSTER_ATTEMPT"]
    client = JobSubmissionClient()
    end_earlier_attempt(client)
    start_driver(client, request)
    output = DriverLog()
    if client.get_job_info(DRIVER).driver_node_id:
        show_output(client, output)
    if output.exit_code is not None:
        return output.exit_code
    about = client.get_job_info(DRIVER)
    if (code := about.driver_exit_code) is not None:
        return int(code if code >= 0 else 128 - code)
    write(f"{about.message}\n".encode())
    if about.driver_node_id:  # it has run, so this is a loss and not a failure of its own
        os.kill(os.getppid(), signal.SIGTERM)
    return 1


sys.exit(main())
