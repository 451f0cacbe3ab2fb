"""write_metadata.py FOLDER BACKEND [BACKEND_PATH...]: puts the project's version in FOLDER."""

import functools
import importlib
import importlib.metadata
import pathlib
import sys

folder = pathlib.Path(sys.argv[1])
module, _, attribute = sys.argv[2].partition(":")
sys.path[:1] = sys.argv[3:]
backend = functools.reduce(
    getattr, filter(None, attribute.split(".")), importlib.import_module(module)
)
written = backend.prepare_metadata_for_build_wheel(str(folder))
(folder / "version").write_text(importlib.metadata.Distribution.at(folder / written).version)
