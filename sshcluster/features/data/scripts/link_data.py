"""Makes the links by which a job finds its data, in the current folder. data.json lists them.

As a program, it runs ahead of the job's command and fails if this node lacks something.
"""

import contextlib
import json
import os
import subprocess
import sys
from typing import Any


def make_link(path: str, target: str) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.symlink(target, path)


def read_entries() -> "list[dict[str, Any]]":
    """Those that are meant for this node, or that it has anyway."""
    with open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "data.json")) as file:
        entries = json.load(file)
    for entry in entries:
        entry["folder"] = os.path.expanduser(entry["folder"])
        entry["is_here"] = os.path.isdir(entry["folder"])
    host = os.environ.get("SSHCLUSTER_HOST")
    return [each for each in entries if each["is_here"] or host in (each["hosts"] or [host])]


def link_all(entries: "list[dict[str, Any]]", top: str) -> None:
    for entry in entries:
        for path, inside in entry["links"].items():
            place = os.path.expanduser(path) if path.startswith("~/") else os.path.join(top, path)
            make_link(place, os.path.join(entry["folder"], inside))


def problem_with(entry: "dict[str, Any]", is_thorough: bool) -> str:
    host = os.environ.get("SSHCLUSTER_HOST", "this host")
    if not entry["is_here"]:
        return f"{host} lacks this job's version of {entry['source']}"
    if is_thorough and entry["is_quick_to_search"]:
        search = ["find", "files", "!", "-type", "l", "-newer", ".sshcluster/blobs", "-print"]
        found = subprocess.run([*search, "-quit"], cwd=entry["folder"], stdout=subprocess.PIPE)
        if found.stdout:
            return f"on {host}, this job's version of {entry['source']} has been written to"
    return ""


def tell_problems(entries: "list[dict[str, Any]]", is_thorough: bool) -> bool:
    problems = list(filter(None, (problem_with(entry, is_thorough) for entry in entries)))
    for problem in problems:
        sys.stderr.write(f"sshcluster: {problem}. Run `sshcluster up --no-restart`.\n")
    return bool(problems)


def link_for_task() -> None:
    entries = read_entries()
    tell_problems(entries, is_thorough=False)
    with contextlib.suppress(OSError):  # what raises here would cost the task its variables too
        link_in_work_folder(entries)
        # A `working_dir` of the script's own choice may be shared with other jobs.
        if os.path.exists(".sshcluster-" + os.environ["SSHCLUSTER_JOB"]):
            link_all(entries, ".")


def link_in_work_folder(entries: "list[dict[str, Any]]") -> None:
    """A task may be handed the full path that the job's command has on its own node."""
    job = os.path.expanduser(os.path.join("~/sshcluster-jobs", os.environ["SSHCLUSTER_JOB"]))
    work = os.path.join(job, "work")
    os.makedirs(job, 0o700, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.mkdir(work)
        with open(os.path.join(work, ".sshcluster-for-tasks"), "w") as mark:
            mark.write(os.environ.get("SSHCLUSTER_CLUSTER", ""))
    link_all(entries, work)


def link_for_command() -> None:
    entries = read_entries()
    if tell_problems(entries, is_thorough=True):
        sys.exit(1)
    link_all(entries, ".")


if __name__ == "__main__":
    link_for_command()
