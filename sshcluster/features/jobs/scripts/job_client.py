"""job_client.py URL WHAT ARGUMENT...: asks Ray's Jobs API, on the head, and answers on stderr."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
PATIENCE_SECONDS = 30
URL = sys.argv[1]


def token() -> str:
    path = os.environ.get("RAY_AUTH_TOKEN_PATH") or os.path.expanduser("~/.ray/auth_token")
    with contextlib.suppress(OSError), open(path) as file:
        return os.environ.get("RAY_AUTH_TOKEN") or file.read().strip()
    return os.environ.get("RAY_AUTH_TOKEN", "")


def call(
    job: str = "", action: str = "", path: str = "/api/jobs/", method: str | None = None
) -> Any:
    request = urllib.request.Request(
        f"{URL}{path}{urllib.parse.quote(job, safe='')}{action}",
        data=b"" if action else None,
        headers={"Authorization": f"Bearer {token()}"} if token() else {},
        method=method,
    )
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as response:
                return json.load(response)
        except OSError as error:
            if getattr(error, "code", 0) == 404:
                raise LookupError(f"there is no job {job}") from error
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def brief(job: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": job["submission_id"],
        "status": job["status"],
        "exit_code": job.get("driver_exit_code"),
        "command": (job.get("metadata") or {}).get("command") or job["entrypoint"],
        "started": (job.get("start_time") or 0) / 1000,
        "message": job.get("message") or "",
    }


def submit(job: str, folder: str) -> None:
    """Another attempt at an earlier release's job. It has the same id, so Ray forgets the last."""
    from ray.job_submission import JobSubmissionClient

    os.chdir(os.path.expanduser(folder))
    with open(".sshcluster-request") as file:
        request = json.load(file)
    client = JobSubmissionClient(URL)
    if status(job):
        client.delete_job(job)
    with open(".sshcluster-history", "a") as history:
        history.write(f"\nsubmitted {int(time.time())}\n")
    client.submit_job(submission_id=job, **request)


def status(job: str) -> dict[str, Any] | None:
    with contextlib.suppress(LookupError):
        return brief(call(job))
    return None


def forget(job: str) -> None:
    for each in filter(status, [job, f"{job}-driver"]):
        call(each, method="DELETE")


def nodes() -> dict[str, str]:
    """The id of each that is alive, by its address."""
    query = "filter_keys=state&filter_predicates=%3D&filter_values=ALIVE&limit=10000"
    living = call(path=f"/api/v0/nodes?{query}")["data"]["result"]["result"]
    return {node["node_ip"]: node["node_id"] for node in living}


def list_all() -> list[dict[str, Any]]:
    submitted = (job for job in call() if job["submission_id"])
    return [brief(job) for job in submitted if "relayed" not in (job.get("metadata") or {})]


def stop(job: str) -> dict[str, Any]:
    call(job, "/stop")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (now := call(job))["status"] not in ENDED:
        if time.monotonic() > deadline:
            raise TimeoutError(f"it is still running after {PATIENCE_SECONDS} s")
        time.sleep(0.2)
    return brief(now)


def follow(job: str, start: str, log: str) -> dict[str, Any]:
    position = int(start)
    while True:
        now = call(job)
        with contextlib.suppress(FileNotFoundError), open(os.path.expanduser(log), "rb") as file:
            file.seek(position)
            while data := file.read(1 << 16):
                position += sys.stdout.buffer.write(data)
        sys.stdout.flush()
        if now["status"] in ENDED:
            return brief(now)
        time.sleep(0.3)


def main() -> None:
    # The dashboard is on this very host, and these would send us somewhere else.
    os.environ["no_proxy"] = "*"
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(name, None)
    handlers: dict[str, Any] = {
        f.__name__: f for f in (submit, status, forget, nodes, list_all, stop, follow)
    }
    try:
        answer = {"value": handlers[sys.argv[2]](*sys.argv[3:])}
    except Exception as error:
        answer = {"error": str(error) or type(error).__name__, "kind": type(error).__name__}
    sys.stderr.write(f"\nsshcluster-answer {json.dumps(answer)}\n")


main()
