"""Lets a job's own copy of a package import the modules that were built for the environment.

A job brings the project's source, which Python finds first, and in which nothing is compiled.
"""

import os
import sys
from importlib.machinery import PathFinder
from typing import Any, Sequence


class BuiltModules:
    """The last finder that Python asks, so it sees only the modules that the copy lacks."""

    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: object) -> Any:
        parents = name.split(".")[:-1]
        if not parents or parents[0] not in self._packages:
            return None
        return PathFinder.find_spec(name, [os.path.join(os.path.dirname(__file__), *parents)])


def install(*packages: str) -> None:
    sys.meta_path.append(BuiltModules(packages))
