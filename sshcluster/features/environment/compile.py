"""Compiles a source package on a node, with conda-forge's compilers, and keeps the wheel here."""

import collections
import io
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from sshcluster.base import threads
from sshcluster.base.errors import HostError, TransientError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.engine.node import Node
from sshcluster.features.environment.cache import scratch_folder
from sshcluster.features.environment.explain import PREBUILT, excerpt
from sshcluster.features.environment.lock import Lock, Package, make_lock
from sshcluster.features.environment.resolve_conda import exact_specs
from sshcluster.features.environment.sources import Source
from sshcluster.features.environment.tools import SUBDIRS, Tools, write_list
from sshcluster.remote.command import StreamedCommand
from sshcluster.remote.shell import clean_lines

_SCRIPTS = Scripts(__file__)
# GCC 14 made errors of much that old C code does.
_USUAL_GCC = "13"
# The compilers' own scripts need sed and awk, which the smallest hosts lack.
_TOOLS = ("gcc", "gxx", "binutils", "make", "pkg-config", "sed", "gawk")
_TOOLS_BY_FILE = {
    "*.i": ["swig"],
    "CMakeLists.txt": ["cmake<4", "ninja"],  # CMake 4 refuses projects written for old ones
    "meson.build": ["ninja", "patchelf"],
}
_KEPT_CHUNKS = 200


def toolchain_for(tools: Tools, lock: Lock, source: Source) -> Lock:
    """The environment's own conda packages, with the compilers and what the build asks for."""
    kept = source.folder / "toolchain.toml"
    if not kept.exists():
        with scratch_folder() as scratch:
            conda = _with_compilers(tools, lock.conda, source.tree)
            needs = [*tools.inputs.index_options, *source.build["requirements"], "pip"]
            pylock = scratch / "pylock.toml"
            tools.uv(
                *("pip", "compile", "--no-header", f"--output-file={pylock}"),
                f"--python={tools.local_python(lock.python)}",
                *tools.target(lock.python),
                write_list(scratch / "needs.in", needs),
            )
            make_lock(pylock, source.folder, tools.inputs, tools.platform, conda).save(kept)
    return Lock(kept.read_text(encoding="utf-8"), source.folder)


def _with_compilers(tools: Tools, conda: Sequence[Package], tree: Path) -> list[Package]:
    subdir = SUBDIRS[tools.platform.cpu]
    specs = [*exact_specs(conda), *_TOOLS, f"gcc_{subdir}", f"gxx_{subdir}"]
    specs.append(f"sysroot_{subdir} <={tools.platform.glibc_text}")
    for pattern, needed in _TOOLS_BY_FILE.items():
        specs += needed if any(tree.rglob(pattern)) else []
    return tools.solve_specs(specs, [[f"gcc={_USUAL_GCC}"], []])


def compile_on(node: Node, source: Source, toolchain: str, tree: str) -> None:
    """`toolchain` and `tree` are the folders on the node."""
    node.say(f"compiling {source.name}")
    build = source.build
    script = _SCRIPTS.bash("compile.sh", toolchain, tree, build["subdirectory"], build["version"])
    answer = io.BytesIO()
    said: collections.deque[bytes] = collections.deque(maxlen=_KEPT_CHUNKS)
    command = StreamedCommand(node.host, script)
    limit = node.timeouts.setup
    try:
        status = threads.within(limit, lambda: command.run(answer.write, said.append))
    except TimeoutError:
        message = f"compiling {source.name} took over {limit:g} s"
        raise HostError("compile", message, "Raise provider.sshcluster.timeouts.setup.") from None
    if status:
        lines = clean_lines(b"".join(said))
        for line in lines:
            node.log(line)
        errors = [line for line in lines if "error:" in line.lower()]
        fix = f"If it needs a library, add that to a `conda:` file. {PREBUILT}"
        output = excerpt("\n".join(line[:300] for line in errors or lines))
        raise HostError("compile", f"{source.name} does not compile", fix, output)
    name, _, wheel = answer.getvalue().partition(b"\n")
    if not zipfile.is_zipfile(io.BytesIO(wheel)):
        raise TransientError("compile", f"the wheel of {source.name} came damaged", "Try again.")
    draft = source.folder / "wheel.part"
    draft.write_bytes(wheel)
    draft.rename(source.folder / Path(name.decode()).name)
    shutil.rmtree(source.tree, ignore_errors=True)
