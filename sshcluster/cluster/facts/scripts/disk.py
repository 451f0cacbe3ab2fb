"""disk.py FOLDER: the state of the place where Ray would keep its sockets and logs."""

import json
import os
import pwd
import sys


def owner(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"


def file_system(path: str) -> str:
    found = longest = ""
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        for fields in map(str.split, mounts):
            point = fields[4].replace("\\040", " ")
            if len(point) >= len(longest) and os.path.commonpath([point, path]) == point:
                found = fields[-3]
                longest = point
    return found


def main() -> None:
    wanted = existing = os.path.realpath(sys.argv[1])
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    note = os.path.join(wanted, "ray_current_cluster")
    blocked = note if os.path.exists(note) and not os.access(note, os.W_OK) else None
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
        blocked = existing
    space = os.statvfs(existing)
    about = os.stat(existing)
    answer = {
        "folder": sys.argv[1],
        "free": space.f_bavail * space.f_frsize,
        "size": space.f_blocks * space.f_frsize,
        "free_inodes": space.f_favail if space.f_files else None,
        "kind": file_system(existing),
        "inode": f"{about.st_dev} {about.st_ino} {os.path.relpath(wanted, existing)}",
        "blocked": blocked,
        "blocked_by": blocked and owner(os.stat(blocked).st_uid),
    }
    sys.stdout.write("\nsshcluster-answer " + json.dumps(answer) + "\n")


main()
