"""A lock -> the files of its environment, in a folder on this machine."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from sshcluster.base import quoting, threads
from sshcluster.base.errors import HostError
from sshcluster.config.environment import ENVIRONMENT_VARIABLE
from sshcluster.features.environment.lock import Lock, local_source
from sshcluster.features.environment.tools import Tools

OWN_FOLDER = ".sshcluster"
LOCK_COPY = f"{OWN_FOLDER}/pylock.toml"

# terminfo alone has thousands of files, with names that a Mac's disk cannot tell apart.
_LEFT_OUT = re.compile(r"conda-meta|(share|lib)/(terminfo|man|doc|info)|\.lock|.*/__pycache__")
_OUR_SITE_PACKAGES = re.compile(r"^lib(64)?/python[^/]+/site-packages")
# Both sh and Python can run this. A first line cannot hold a blank, or a path that is relative.
_SHEBANG = b"""#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"
' '''
"""
_UVS_SHEBANG = re.compile(rb"#!(/bin/sh\n'''exec' .*\n' '''|.*python.*)\n")
_ACTIVATE = """\
export {variable}={name}
export CONDA_PREFIX=${{BASH_SOURCE[0]%/*/.sshcluster/activate}}/{name}
export PATH=$CONDA_PREFIX/bin:$PATH PYTHONNOUSERSITE=1
export TERMINFO_DIRS=${{TERMINFO_DIRS:-/etc/terminfo:/lib/terminfo:/usr/share/terminfo}}
unset PYTHONHOME VIRTUAL_ENV
for sshcluster_hook in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    [[ ! -f $sshcluster_hook ]] || source "$sshcluster_hook"
done
true
"""


def build(tools: Tools, lock: Lock, scratch: Path) -> dict[str, Path]:
    """Each path in the environment, with the file or link here that belongs there."""
    conda = scratch / "conda"
    wheels = scratch / "wheels"
    jobs = [lambda: tools.install_conda(lock.conda, conda), lambda: _install(tools, lock, wheels)]
    threads.each(jobs, lambda job: job())
    (conda / OWN_FOLDER).mkdir()
    activate = _ACTIVATE.format(variable=ENVIRONMENT_VARIABLE, name=lock.name)
    (conda / OWN_FOLDER / "activate").write_text(
        quoting.exports(lock.variables) + activate, "utf-8"
    )
    (conda / LOCK_COPY).write_text(lock.text, encoding="utf-8")
    files = dict(_walk(conda))
    site_packages = f"lib/python{lock.python.rpartition('.')[0]}/site-packages"
    for name, file in _walk(wheels):
        if name.startswith("bin/"):
            _make_movable(file)
        elif name.endswith(".dist-info/WHEEL") and file.parents[1].name == "site-packages":
            _refuse_if_compiled_here(file, lock)
        files[_OUR_SITE_PACKAGES.sub(site_packages, name)] = file
    return files


def _install(tools: Tools, lock: Lock, folder: Path) -> None:
    folder.mkdir()
    if not lock.packages:
        return
    pylock = folder.with_name("pylock.toml")
    # uv would hold this line against the Python that runs here.
    text = re.sub(r"(?m)^requires-python = .*", "", lock.text_for(pylock.parent))
    pylock.write_text(text, encoding="utf-8")
    options = [f"--prefix={folder}", "--link-mode=hardlink", "--no-compile-bytecode"]
    # uv sees no change in a local package unless its pyproject.toml has one.
    options += [f"--refresh-package={each['name']}" for each in filter(local_source, lock.packages)]
    # The lock has no passwords, and uv takes them from the indexes that it is told of.
    command = ["pip", "install", "-r", pylock, *tools.target(lock.python), *options]
    tools.uv(*command, more_indexes=list(map(os.path.expandvars, tools.inputs.logins)))


def _walk(top: Path, folder: str = "") -> Iterator[tuple[str, Path]]:
    for entry in sorted(os.scandir(top / folder), key=lambda entry: entry.name):
        if _LEFT_OUT.fullmatch(name := folder + entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(top, f"{name}/")
        else:
            yield name, Path(entry.path)


def _make_movable(script: Path) -> None:
    """uv has written the path of our own Python into it."""
    with script.open("rb") as file:
        shebang = _UVS_SHEBANG.match(file.read(10_000))
    if shebang:
        rest = script.read_bytes()[shebang.end() :]
        script.unlink()  # it may be a link to uv's cache
        script.write_bytes(_SHEBANG + rest)
        script.chmod(0o755)


def _refuse_if_compiled_here(wheel: Path, lock: Lock) -> None:
    """What this machine's compiler and Python make is not sure to load on a node."""
    name = wheel.parent.name.partition("-")[0]
    tags = wheel.read_text(errors="replace")
    plain = re.sub(r"[_.]", "-", name).lower()
    has_wheel = any(
        each["name"] == plain and ("wheels" in each or ".whl" in str(each.get("archive")))
        for each in lock.packages
    )
    if not (has_wheel or re.search(r"^Tag: .*-any\s*$", tags, re.M)):
        message = f"{name} has compiled code, and no wheel for {lock.platform}"
        fix = (
            "Take it from conda-forge, with `conda:`. Or build its wheel on a machine like the "
            f"nodes, with Python {lock.python}, and list that file."
        )
        raise HostError("platform", message, fix)
