"""The scripts that run on nodes, by their file names."""

from pathlib import Path

import sshcluster
from sshcluster.base.scripts import Scripts


def path(name):
    [found] = Path(sshcluster.__file__).parent.rglob(f"scripts/{name}")
    return found


def text(name):
    return path(name).read_text()


def bash(name, *arguments):
    return Scripts(str(path(name).parent)).bash(name, *arguments)
