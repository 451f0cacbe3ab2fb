"""A lock -> the files of its environment, in a folder on this machine."""

import os
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from sshcluster.base import quoting, threads
from sshcluster.base.scripts import Scripts
from sshcluster.config.environment import ENVIRONMENT_VARIABLE
from sshcluster.features.environment.from_conda import replaced_files
from sshcluster.features.environment.lock import Lock, minor_of
from sshcluster.features.environment.sources import Source
from sshcluster.features.environment.tools import Tools

OWN_FOLDER = ".sshcluster"
LOCK_COPY = f"{OWN_FOLDER}/pylock.toml"

_SCRIPTS = Scripts(__file__)
_FINDER = "sshcluster_find_compiled"
# terminfo alone has thousands of files, with names that a Mac's disk cannot tell apart.
_LEFT_OUT = re.compile(
    r"conda-meta/.*json|(share|lib)/(terminfo|man|doc|info)|\.lock|.*/__pycache__"
)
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


def build(tools: Tools, lock: Lock, sources: Sequence[Source], scratch: Path) -> dict[str, Path]:
    """Each path in the environment, with the file or link here that belongs there."""
    conda = scratch / "conda"
    wheels = scratch / "wheels"
    jobs = [
        lambda: tools.install_conda(lock.conda, conda),
        lambda: _install(tools, lock, sources, wheels),
    ]
    threads.each(jobs, lambda job: job())
    (conda / OWN_FOLDER).mkdir()
    activate = _ACTIVATE.format(variable=ENVIRONMENT_VARIABLE, name=lock.name)
    (conda / OWN_FOLDER / "activate").write_text(
        quoting.exports(lock.variables) + activate, "utf-8"
    )
    (conda / LOCK_COPY).write_text(lock.text, encoding="utf-8")
    # numba looks for conda's CUDA only if this folder is there. Its records name this machine.
    (conda / "conda-meta/history").write_text("")
    replaced = replaced_files(conda, {each["name"] for each in lock.packages})
    files = {name: file for name, file in _walk(conda) if name not in replaced}
    site_packages = f"lib/python{minor_of(lock.python)}/site-packages"
    for name, file in _walk(wheels):
        if name.startswith("bin/"):
            _make_movable(file)
        files[_OUR_SITE_PACKAGES.sub(site_packages, name)] = file
    if packages := _compiled_from_folders(sources):
        hook = scratch / f"{_FINDER}.pth"
        hook.write_text(f"import {_FINDER}; {_FINDER}.install(*{packages!a})\n")
        files[f"{site_packages}/{hook.name}"] = hook
        files[f"{site_packages}/{_FINDER}.py"] = _SCRIPTS.path("find_compiled.py")
    return files


def _install(tools: Tools, lock: Lock, sources: Sequence[Source], folder: Path) -> None:
    folder.mkdir()
    built = {each.name: each.wheel for each in sources}
    packages = [each for each in lock.packages if each["name"] not in built]
    packages += (
        {"name": name, "archive": {"path": str(wheel), "hashes": {}}}
        for name, wheel in built.items()
        if wheel
    )
    options = [f"--python={sys.executable}", "--link-mode=hardlink", "--no-compile-bytecode"]
    if packages:
        tools.install_packages(packages, folder, *tools.target(lock.python), *options)


def _compiled_from_folders(sources: Sequence[Source]) -> list[str]:
    """The Python packages of which a job may bring a copy of its own."""
    names: set[str] = set()
    for source in sources:
        if source.wheel and source.is_compiled and "directory" in source.package:
            with zipfile.ZipFile(source.wheel) as wheel:
                names.update(name.partition("/")[0] for name in wheel.namelist())
    return sorted(filter(str.isidentifier, names))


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
