"""What is likely to go wrong with a job, in a line each. None of it keeps the job from running."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any, TypeVar

from sshcluster.base import quoting, threads
from sshcluster.base.amounts import size
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.facts.raylet import list_packages
from sshcluster.cluster.run import Run
from sshcluster.config.hosts import host_list
from sshcluster.features.jobs.project.files import MAX_BYTES, Project
from sshcluster.features.jobs.project.package import lacking
from sshcluster.features.jobs.project.request import Request
from sshcluster.features.jobs.records import folder_of

T = TypeVar("T")

_ASKED_NODES = 32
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
    yield from left_behind(project)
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


def left_behind(project: Project) -> Iterator[str]:
    for path, length in project.large_ignored()[:3]:
        slash = "/" if (project.folder / path).is_dir() else ""
        amount = size(length)
        how = f"The line `!/{path}{slash}` in .rayignore ships it"
        if project.size + length > MAX_BYTES:
            words = quoting.join([project.folder / path, "~/"])
            amount = f"over {size(MAX_BYTES)}" if length > MAX_BYTES else amount
            how = f"`sshcluster rsync-up --all-nodes {words}` puts it in each node's home"
        yield f"{path}{slash} ({amount}) is ignored, so it stays here. {how}."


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
