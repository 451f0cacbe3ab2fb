"""The real dispatcher's attempt at a job that needs nothing of Ray."""

import json

from sshcluster.base.events import ignore
from sshcluster.features.jobs.dispatcher.attempt import Attempt, HeadFacts
from sshcluster.features.jobs.dispatcher.disk import JobFolder
from sshcluster.features.jobs.dispatcher.order import Needs
from sshcluster.features.jobs.dispatcher.placement import RayAccess


def run_job(home, request, is_ray_alive=lambda: True):
    """Returns its folder, once it has ended."""
    folder = JobFolder(home / "sshcluster-jobs/job")
    request.pack(folder.path, "job", ())
    about = {"cluster": "c", "command": "", "retries": 0, "retries_failures": False, "keeper": ""}
    folder.note(("made", json.dumps(about | {"details": request.details})), ("queued", 1))
    head = HeadFacts(RayAccess("gcs:1", "head"), str(folder.path.parent), "boot", str, is_ray_alive)
    Attempt(head, folder.record(), Needs(), []).run(ignore)
    return folder.path
