"""The `sitecustomize` of every Python under a Ray whose storage is served.

$SSHCLUSTER_STORAGE is then a URI, which is also a valid relative path. Without this, `open` and
`makedirs` would put the user's results in a folder of that name, wherever the task happens to run.
"""

import errno
import os
import sys
from typing import Any

SCHEME = "fsspec+sshcluster:"
RIGHT_WAY = (
    "the head serves $SSHCLUSTER_STORAGE, so it is a URI and not a folder on this node. "
    'Write with fsspec.open(path, "wb"), which also makes the folders. The path'
)
PATH_ARGUMENT = {"open": 0, "os.mkdir": 0, "os.rename": 1, "os.link": 1, "os.symlink": 1}


def refuse_uri_as_path(event: str, arguments: Any) -> None:
    if event in PATH_ARGUMENT:
        path = arguments[PATH_ARGUMENT[event]]
        if not isinstance(path, int) and SCHEME in os.fsdecode(path).split("/"):
            raise OSError(errno.EINVAL, RIGHT_WAY, path)


def run_hidden_sitecustomize() -> None:
    """The environment may have one too, further along the path."""
    from importlib.machinery import PathFinder

    here = os.path.dirname(os.path.realpath(__file__))
    paths = [os.path.realpath(path) for path in sys.path]
    later = [path for path in paths[paths.index(here) :] if path != here]
    spec: Any = PathFinder.find_spec(__name__, later)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if os.environ.get("SSHCLUSTER_STORAGE", "").startswith(SCHEME) and hasattr(sys, "addaudithook"):
    sys.addaudithook(refuse_uri_as_path)
run_hidden_sitecustomize()
