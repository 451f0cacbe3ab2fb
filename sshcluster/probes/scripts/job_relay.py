"""job_relay.py JOB: runs a job's driver on whichever node has the resources that it asks for.

This is the job's command on the head, where its record and its output have to be.
"""

import asyncio
import contextlib
import json
import logging
import os
import re
import signal
import sys
import time

from ray.job_submission import JobSubmissionClient

DRIVER = f"{sys.argv[1]}-driver"


def end_earlier_attempt(client: JobSubmissionClient) -> None:
    with contextlib.suppress(RuntimeError):  # there is none
        client.stop_job(DRIVER)
        while not client.get_job_status(DRIVER).is_terminal():
            time.sleep(0.2)
        client.delete_job(DRIVER)


async def show_output(client: JobSubmissionClient) -> None:
    async for text in client.tail_job_logs(DRIVER):
        sys.stdout.write(re.sub(r"(?m)^Running entrypoint for job .*\n", "", text))
        sys.stdout.flush()


def main() -> int:
    logging.disable(logging.INFO)
    os.chdir("..")
    os.environ["no_proxy"] = "*"
    with open(".sshcluster-driver") as file:
        request = json.load(file)
    request["runtime_env"]["env_vars"]["SSHCLUSTER_ATTEMPT"] = os.environ["SSHCLUSTER_ATTEMPT"]
    client = JobSubmissionClient()
    end_earlier_attempt(client)
    signal.signal(signal.SIGTERM, lambda *_: client.stop_job(DRIVER))
    client.submit_job(submission_id=DRIVER, metadata={"relayed": "yes"}, **request)
    with contextlib.suppress(Exception):  # its node may be lost, which the status then says
        asyncio.run(show_output(client))
    while not (about := client.get_job_info(DRIVER)).status.is_terminal():
        time.sleep(0.2)
    if (code := about.driver_exit_code) is not None:
        return int(code if code >= 0 else 128 - code)
    sys.stdout.write(f"{about.message}\n")
    if about.driver_node_id:  # it has run, so this is a loss and not a failure of its own
        os.kill(os.getppid(), signal.SIGTERM)
    return 1


sys.exit(main())
