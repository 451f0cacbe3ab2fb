"""The `sitecustomize` of a job's own command: what its script needs from us without knowing of us.

Any Python 3 that the command starts reads this file, so it keeps to old syntax.
"""

import contextlib
import functools
import importlib
import importlib.util
import json
import os
import posixpath
import sys
from typing import Any

HOOK = "RAY_RUNTIME_ENV_HOOK"  # names a function that may change what ray.init was given
OUR_HOOK = "sshcluster_site.keep_variables"
USERS_HOOK = "SSHCLUSTER_USERS_HOOK"
TERMINAL_SECONDS = 20


def keep_variables(runtime_env: Any) -> Any:
    """--env travels as the job's last module, and a script's own `py_modules` replace the job's."""
    if os.environ.get(USERS_HOOK):
        module, _, name = os.environ[USERS_HOOK].rpartition(".")
        runtime_env = getattr(importlib.import_module(module), name)(runtime_env)
    config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    for ours in config.get("runtime_env", {}).get("py_modules", [])[-1:]:
        others = [each for each in runtime_env.get("py_modules") or () if each != ours]
        runtime_env["py_modules"] = [*others, ours]
    return runtime_env


def hook_ray_init() -> None:
    if os.environ.get(HOOK, OUR_HOOK) != OUR_HOOK:
        os.environ[USERS_HOOK] = os.environ[HOOK]
    sys.modules["sshcluster_site"] = sys.modules[__name__]
    os.environ[HOOK] = OUR_HOOK
    # Children do not inherit it: one with a PYTHONPATH of its own could not import this file.
    if USERS_HOOK in os.environ:
        os.putenv(HOOK, os.environ[USERS_HOOK])
    else:
        os.unsetenv(HOOK)


def claim(filesystem: Any, folder: str) -> None:
    """Leaves the job's name in a folder of results, which is how --fetch knows whose they are."""
    filesystem.create_dir(folder)
    name = ".sshcluster-job-" + os.environ["SSHCLUSTER_JOB"]
    filesystem.open_output_stream(posixpath.join(folder, name)).close()


def watch_tune(module: Any) -> None:
    """Tune, and Train before its version 2, make one of these as they settle on a folder."""
    original = module.StorageContext.__init__

    @functools.wraps(original)
    def init(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        with contextlib.suppress(Exception):  # the training matters more than the claim
            claim(self.storage_filesystem, self.experiment_fs_path)

    module.StorageContext.__init__ = init


def watch_train(module: Any) -> None:
    original = module.DataParallelTrainer.fit

    @functools.wraps(original)
    def fit(self: Any, *arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(Exception):
            from pyarrow.fs import FileSystem

            filesystem = self.run_config.storage_filesystem
            top = str(self.run_config.storage_path)
            if filesystem is None:
                filesystem, top = FileSystem.from_uri(top)
            claim(filesystem, posixpath.join(top, self.run_config.name))
        return original(self, *arguments, **options)

    module.DataParallelTrainer.fit = fit


def debug() -> None:
    """What `breakpoint()` calls. A terminal that follows the job answers our line with a pipe."""
    import pdb
    import socket
    import time

    folder = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    pipe = os.path.join(folder, ".sshcluster-input-" + socket.gethostname())
    host = os.environ.get("SSHCLUSTER_HOST") or socket.gethostname()
    deadline = time.monotonic() + TERMINAL_SECONDS
    if not os.path.exists(pipe):
        os.write(2, ("sshcluster: a breakpoint on " + host + " waits for a terminal\n").encode())
    while not os.path.exists(pipe):
        if time.monotonic() > deadline:
            raise RuntimeError("breakpoint() was reached, and no terminal follows the job")
        time.sleep(0.1)
    reading = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(reading, True)
    pdb.Pdb(stdin=os.fdopen(reading), stdout=sys.stdout).set_trace(sys._getframe(1))


class AfterImport:
    """Calls a function with each of these modules, if and when the script imports it."""

    def __init__(self, functions: "dict[str, Any]") -> None:
        self._functions = functions

    def find_spec(self, name: str, *_: object) -> Any:
        function = self._functions.pop(name, None)
        spec: Any = function and importlib.util.find_spec(name)
        if spec:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                with contextlib.suppress(AttributeError):  # a Ray that has moved the class
                    function(module)

            spec.loader.exec_module = exec_module
        return spec


def run_hidden_sitecustomize() -> None:
    """The environment or the project may have one too."""
    from importlib.machinery import PathFinder

    here = os.path.dirname(os.path.realpath(__file__))
    paths = [os.path.realpath(path) for path in sys.path]
    spec: Any = PathFinder.find_spec(__name__, sys.path[paths.index(here) + 1 :])
    if spec and spec.loader:
        module = importlib.util.module_from_spec(spec)
        sys.modules[__name__] = module
        spec.loader.exec_module(module)


if os.environ.get("SSHCLUSTER_HAS_VARIABLES"):
    hook_ray_init()
if os.environ.get("SSHCLUSTER_JOB"):
    watchers = {
        "ray.train._internal.storage": watch_tune,
        "ray.train.v2.api.data_parallel_trainer": watch_train,
    }
    sys.meta_path.insert(0, AfterImport(watchers))
    if not (os.environ.get("PYTHONBREAKPOINT") or os.isatty(0)):
        sys.breakpointhook = debug
run_hidden_sitecustomize()
