"""What is likely to go wrong with a job, in a line each. None of it keeps the job from running."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sshcluster.base import quoting, threads
from sshcluster.base.amounts import size
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.raylet import list_packages
from sshcluster.cluster.run import Run
from sshcluster.config.hosts import host_list
from sshcluster.features.jobs.project.files import LARGE_BYTES, MAX_BYTES, Project
from sshcluster.features.jobs.project.package import lacking
from sshcluster.features.jobs.project.request import Request
from sshcluster.features.jobs.records import folder_of

T = TypeVar("T")

_ASKED_NODES = 32
_MOST_IGNORED = 10  # that are searched for in the project's code
_PATIENCE_SECONDS = 5
_TUNE_OR_TRAIN = re.compile(rb"\bray\.(tune|train|rllib)\b|from ray import[ (\w,]*\b(tune|train)\b")
_PIP_RUNTIME_ENV = re.compile(rb"""(?:runtime_env|RuntimeEnv)(?s:.){0,200}?\bpip(["']\s*:|\s*=)""")


def advice(run: Run, job: str, request: Request) -> Iterator[str]:
    project = request.project
    if project.secrets:
        yield (
            f"That includes secrets: {', '.join(project.secrets[:5])}. On the "
            "nodes, only your user can read them. To keep them here, list them in .rayignore."
        )
    yield from left_behind(project, request.words)
    yield from _packages(run, request)
    if request.package.lacks_version:
        yield (
            "The project's build backend did not tell its version, so the job reads it as 0. "
            "`uv build` shows what is wrong."
        )
    if not run.spec.storage and project.mentions(_TUNE_OR_TRAIN):
        test = f"test -d {quoting.quote_path(folder_of(job))}"
        lacks = _ask(run.source.workers, lambda node: node.ray_shell().ask(test).status)
        if apart := [name for name in lacks if lacks[name]]:
            yield (
                f"No shared storage on {host_list(apart, 3)}, so checkpoints there will fail. Set "
                "`storage: ~/ray_results` under provider.sshcluster, and run `sshcluster up`."
            )


def left_behind(project: Project, words: Sequence[str] = ()) -> Iterator[str]:
    """What is large, or what the job seems to use."""

    def is_named(path: Path) -> bool:
        name = re.escape(os.fsencode(path.name))
        pattern = re.compile(rb"""(["'=/]|: |^)%s(["'/]|\s*$)""" % name, re.M)
        in_words = any(pattern.search(os.fsencode(word)) for word in words)
        return in_words or project.mentions(pattern, (".py", ".sh", ".yaml", ".yml"))

    sizes = project.ignored_sizes()[:_MOST_IGNORED]
    notable = ((path, n) for path, n in sizes if n >= LARGE_BYTES or is_named(path))
    for path, length in itertools.islice(notable, 3):
        slash = "/" if (project.folder / path).is_dir() else ""
        amount = f"over {size(MAX_BYTES)}" if length > MAX_BYTES else size(length)
        how = f"If the job reads it, list `./{path}` under provider.sshcluster.data."
        yield f"{path}{slash} ({amount}) is ignored, so it stays here. {how}"


def _packages(run: Run, request: Request) -> Iterator[str]:
    runtime_env = request.settings.runtime_env
    needed = [] if runtime_env.brings_python else request.package.requirements
    needs_pip = "pip" in runtime_env.fields or request.project.mentions(_PIP_RUNTIME_ENV)

    def installed(node: Node) -> dict[str, Any]:
        [raylet] = run.observer.processes(node).raylets
        return list_packages(node.ray_shell(), raylet)

    asked = _ask(run.source.listed, installed) if needed or needs_pip else {}
    found = {name: it for name, it in asked.items() if it}
    hosts = defaultdict[str, list[str]](list)
    for name, it in found.items():
        if names := lacking(needed, it["packages"], it["python"]):
            hosts[
                ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")
            ].append(name)
    fix = "To have them sent, set provider.sshcluster.environment"
    if run.spec.environment:
        fix = (
            "Add them to the list that provider.sshcluster.environment names, or to its `packages`"
        )
    fix += ", and run `sshcluster up`."
    for text, names in hosts.items():
        where = host_list(names, 3)
        yield f"The project declares packages that are missing on {where}: {text}. {fix}"
    if needs_pip and (names := [name for name, it in found.items() if "pip" not in it["packages"]]):
        yield (
            f"Ray's `pip` runtime environment will fail on {host_list(names, 3)}, where Python has "
            "no pip. Install pip there, or list the packages in provider.sshcluster.environment."
        )


def _ask(nodes: Sequence[Node], question: Callable[[Node], T]) -> dict[str, T]:
    """A node that fails or is slow to answer is left out."""
    asked = {n.name: threads.background(partial(question, n)) for n in nodes[:_ASKED_NODES]}
    wait(asked.values(), _PATIENCE_SECONDS)
    return {name: it.result() for name, it in asked.items() if it.done() and not it.exception()}
