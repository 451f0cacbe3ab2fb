"""A process that removes a folder and some cgroups once the test run is done with them, or dead.

It removes only what it was given, and never looks for what other runs have made.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path


class Janitor:
    def __init__(self, folder, cgroups=()):
        # In a session of its own, it outlives a kill of the run's whole process group.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, folder, *cgroups],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def clean_up(self):
        self._process.communicate()
        assert self._process.returncode == 0, f"not all was removed: {self._process.args}"


def remove_cgroup(top):
    """With those below it. Its processes may take a while to die."""
    with contextlib.suppress(FileNotFoundError), open(top / "cgroup.kill", "r+") as switch:
        switch.write("1")  # version 1 has none, and there a host's end kills its processes
    deadline = time.monotonic() + 60
    while top.exists():
        try:
            for folder, _, _ in os.walk(top, topdown=False):
                os.rmdir(folder)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def main(folder, *cgroups):
    sys.stdin.read()
    for cgroup in cgroups:
        remove_cgroup(cgroup)
    for disk in filter(os.path.ismount, folder.glob("disk-*")):
        subprocess.run(["umount", "--lazy", disk], check=True)
    if folder.exists():
        subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
