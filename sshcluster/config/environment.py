"""`provider.sshcluster.environment`. Its files are read later, so that `down` never needs them."""

import os
import re
from dataclasses import replace
from pathlib import Path

from sshcluster.base import quoting
from sshcluster.base.digest import digest
from sshcluster.base.model import ClusterSpec, EnvironmentSpec, NodeSpec
from sshcluster.config.document import Document
from sshcluster.config.nodes import folder_on_node

ENVIRONMENT_VARIABLE = "SSHCLUSTER_ENVIRONMENT"  # running clusters have it, so it cannot change
_KEY = ("provider", "sshcluster", "environment")
_MISSING = "The environment is not on this host yet: `sshcluster up` sends it."


def read_environment(document: Document) -> EnvironmentSpec | None:
    """Only meaningful if the document has no errors afterwards."""
    if "environment" not in document.settings:
        return None
    section = dict(document.settings["environment"])
    file = Path(os.path.abspath(document.path))
    if extras := re.fullmatch(r"(.*)\[([\w\s.,-]+)]", section.get("project", "")):
        section |= {"project": extras[1], "extras": tuple(extras[2].replace(",", " ").split())}
    for key in section.keys() & {"requirements", "project", "conda"}:
        section[key] = os.path.abspath(file.parent / os.path.expanduser(section[key]))
    if "project" in section:
        section["project"] = re.sub(r"/(pyproject\.toml|uv\.lock)$", "", section["project"])
    section["packages"] = tuple(each.strip() for each in section.get("packages", ()))
    for index, package in enumerate(section["packages"]):
        if re.match(r"[<>=!]|~=", package):
            fix = 'Put a requirement that has a comma in quotes: "numpy>=1.26,<2".'
            document.error((*_KEY, "packages", index), f"{package!r} names no package", fix)
    if path := folder_on_node(document, (*_KEY, "path"), section):
        section["path"] = path
    if document.data.get("docker", {}).get("container_name"):
        problem = "cannot go with `docker`: Ray runs in the container, with the image's own Python"
        fix = "Put the packages in the image, and remove `environment`. Or remove `docker`."
        document.error(_KEY, problem, fix)
    return EnvironmentSpec(lock_path(document), **section)


def lock_path(document: Document) -> str:
    file = Path(os.path.abspath(document.path))
    # PEP 751 allows no further dot in the name.
    return str(file.parent / f"pylock.{file.stem.replace('.', '-')}.toml")


def with_environment(spec: ClusterSpec, environment: EnvironmentSpec, in_job: bool) -> ClusterSpec:
    # Each job is a cluster with a new identity.
    environment = replace(environment, owner="job" if in_job else digest(spec.identity, length=12))

    def using(node: NodeSpec) -> NodeSpec:
        own = f"{{ {node.activate}\n}} && " if node.activate else ""
        return replace(node, activate=own + activation(environment))

    return replace(spec.with_each_node(using), environment=environment)


def activation(environment: EnvironmentSpec) -> str:
    """Shell that activates the environment that the variable names, or else the newest one."""
    name = f'"${{{ENVIRONMENT_VARIABLE}:-last-{environment.owner}}}"'
    script = f"{quoting.quote_path(environment.path)}/{name}/.sshcluster/activate"
    return f"{{ source {script} || ! echo {quoting.quote(_MISSING)}; }}"
