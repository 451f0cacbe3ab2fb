"""One run of a job's command, on the node that this object is on.

Where Ray places the job, this is an actor and travels whole. So it imports nothing of ours.
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path
from typing import IO, Any, Mapping, Sequence

SENT = ".sshcluster-sent"  # the project as it was shipped
REQUEST = ".sshcluster-request"
VARIABLES = ".sshcluster-variables/sitecustomize"
SHELL = ".sshcluster-shell"  # shell that enters the job's environment
_COPIED = ".sshcluster-copied"  # the files that came from rank 0, with their times
_CHUNK_BYTES = 4_000_000
_RAYS_OWN = ("RAY_JOB_ID", "RAY_RAYLET_PID", "RAY_worker_niceness", "PYTHONBREAKPOINT")
# It reads the command's process group, and later the seconds of grace. If we die it gives none.
# The mark, a variable, finds the processes that have left that group, as torchrun's do. It is an
# orphan, since Ray kills the children of an actor that ends. A site's TMOUT would end its wait.
_WATCHDOG = r"""unset TMOUT; (
marked() { grep -lzsxF "$1" /proc/[0-9]*/environ | cut -d/ -f3; }
read -r group || exit
if read -r grace; then
    kill -TERM -- "-$group" $(marked "$1")
    ticks=$((20 * grace))
    while ((ticks--)) && [[ $(marked "$1") ]]; do sleep 0.05; done
fi
kill -KILL -- "-$group"
for _ in {1..200}; do left=$(marked "$1"); [[ $left ]] || break; kill -KILL $left; sleep 0.05; done
) <&0 2>/dev/null &"""


class JobRank:
    def __init__(self, job: str, folder: str) -> None:
        self._job = job
        self._folder = Path(os.path.expanduser(folder))
        self._work = self._folder / "work"
        self._archive: IO[bytes] | None = None
        self._output: IO[bytes] | None = None
        self._is_started = False

    def describe(self) -> dict[str, Any]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with socket.socket() as unused:
            unused.bind(("", 0))
            port = unused.getsockname()[1]
        return {
            "host": os.environ.get("SSHCLUSTER_HOST") or socket.gethostname(),
            "cards": list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))),
            "port": port,
            "has_files": (self._folder / REQUEST).exists(),  # it is the head, or shares its home
        }

    def pack(self, names: Sequence[str]) -> None:
        """`take` then gives these files, a chunk at a time."""
        self._archive = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        with tarfile.open(fileobj=self._archive, mode="w") as archive:
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    archive.add(self._folder / name, name)
        self._archive.seek(0)

    def take(self) -> bytes:
        if self._archive and (chunk := self._archive.read(_CHUNK_BYTES)):
            return chunk
        self._archive = None
        return b""

    def give(self, chunk: bytes) -> None:
        """The counterpart of `take`. The empty chunk ends it."""
        self._archive = self._archive or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._archive.write(chunk)
        if not chunk:
            self._archive.seek(0)
            with tarfile.open(fileobj=self._archive) as archive:
                archive.extraction_filter = lambda member, _: member
                for name in (each.name for each in archive if each.isfile()):
                    (self._folder / name).unlink(missing_ok=True)  # it may be read-only
                archive.extractall(self._folder)
            self._archive = None

    def make_work_folder(self, may_run_again: bool) -> None:
        if (mark := self._work / ".sshcluster-for-tasks").exists():  # it lacks the project
            shutil.copytree(self._folder / SENT, self._work, symlinks=True, dirs_exist_ok=True)
            mark.unlink()
        if not self._work.exists():
            draft = self._folder / ".sshcluster-draft"
            shutil.rmtree(draft, ignore_errors=True)
            shutil.copytree(self._folder / SENT, draft, symlinks=True)
            if may_run_again:  # after a power cut, the next attempt must not find empty files
                subprocess.run("sync -f . 2>/dev/null || sync", shell=True, cwd=draft)
            draft.rename(self._work)

    def work_files(self) -> dict[str, int]:
        files = (path for path in self._work.rglob("*") if path.is_file())
        return {str(p.relative_to(self._folder)): int(p.stat().st_mtime) for p in files}

    def wanted_of(self, first_ranks: Mapping[str, int]) -> list[str]:
        """What it lacks, or has an old copy of. A file that it wrote itself is never replaced."""
        own = self.work_files()
        note = self._folder / _COPIED
        copied = {}
        with contextlib.suppress(OSError, ValueError):
            copied = json.loads(note.read_bytes())
        wanted = {
            name: when
            for name, when in first_ranks.items()
            if name not in own or copied.get(name) == own[name] != when
        }
        note.write_text(json.dumps({**copied, **wanted}))
        return list(wanted)

    def start(self, request: Mapping[str, Any], told: Mapping[str, str | None], log: str) -> None:
        """`told` are our variables. With no `log`, the output is kept for `read`."""
        if self._is_started:  # the answer was lost, and the call is repeated
            return
        self._is_started = True
        env = self._environment(request, told)
        prefix = ["bash", ".sshcluster-command", sys.executable, *request["places"]]
        # The ranks may share this folder, and then the shell is the first one's.
        if told.get("NODE_RANK", "0") == "0":
            self._write_shell(env, prefix)
        env["SSHCLUSTER_RUN"] = os.urandom(8).hex()
        self._watchdog = subprocess.Popen(
            ["bash", "-c", _WATCHDOG, "sshcluster", f"SSHCLUSTER_RUN={env['SSHCLUSTER_RUN']}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            bufsize=0,
        )
        path = self._folder / (log or f".sshcluster-output-{env['SSHCLUSTER_RUN']}")
        with path.open("ab") as output:
            self._process = subprocess.Popen(
                [*prefix, *request["command"]],
                cwd=self._work,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        assert self._watchdog.stdin
        self._watchdog.stdin.write(b"%d\n" % self._process.pid)
        if not log:
            self._output = path.open("rb")
            path.unlink()

    def read(self, offset: int, seconds: float) -> tuple[bytes, int | None]:
        """The output from there on. With none, and the command at its end, its exit code too."""
        deadline = time.monotonic() + seconds
        while True:
            code = self._process.poll()
            data = os.pread(self._output.fileno(), _CHUNK_BYTES, offset) if self._output else b""
            if data or code is not None or time.monotonic() > deadline:
                return data, None if data or code is None else code if code >= 0 else 128 - code
            time.sleep(0.02)

    def end(self, grace: int) -> None:
        """Returns once nothing is left of the command."""
        if self._watchdog.returncode is None:
            self._watchdog.communicate(b"%d\n" % grace)
        with contextlib.suppress(OSError):
            with (self._folder / SHELL).open("a") as shell:  # the cards may be another's now
                shell.write("unset CUDA_VISIBLE_DEVICES\n")
            if not (self._folder / REQUEST).exists():
                shutil.rmtree(self._folder / SENT)

    def _environment(
        self, request: Mapping[str, Any], told: Mapping[str, str | None]
    ) -> dict[str, str]:
        """What Ray's Jobs API would give a driver. ray.init uploads the files, if it is called."""
        runtime_env = {**request["runtime_env"], "working_dir": str(self._folder / SENT)}
        named = {**runtime_env["env_vars"], "SSHCLUSTER_JOB": self._job}
        modules = [
            each if "://" in each else str(self._folder / each)
            for each in runtime_env.get("py_modules", ())
        ]
        runtime_env.update(env_vars=named, **({"py_modules": modules} if modules else {}))
        values = {}
        with contextlib.suppress(FileNotFoundError):
            values = json.loads((self._folder / VARIABLES / "values.json").read_bytes())
        local = (each for each in modules if "://" not in each and not each.endswith(VARIABLES))
        paths = [values.pop("PYTHONPATH", ""), str(self._work), *map(_importable, local)]
        paths += [named.get("PYTHONPATH", ""), os.environ.get("PYTHONPATH", "")]
        env: dict[str, str | None] = {k: v for k, v in os.environ.items() if k not in _RAYS_OWN}
        env.update(told, PYTHONUNBUFFERED="1")
        env.update({name: os.path.expandvars(value) for name, value in named.items()})
        env.update(values, PYTHONPATH=":".join(filter(None, paths)))
        config = {"runtime_env": runtime_env, "metadata": {"job_name": self._job}}
        env["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(config)
        return {name: value for name, value in env.items() if value is not None}

    def _write_shell(self, env: Mapping[str, str], prefix: Sequence[str]) -> None:
        names = [name for name in env if name.isidentifier() and name not in ("SHLVL", "TERM")]
        lines = [f"export {name}={shlex.quote(env[name])}\n" for name in names]
        text = f"{''.join(lines)}set -- {shlex.join(prefix)}\n"
        (self._folder / SHELL).write_bytes(os.fsencode(text))


def _importable(module: str) -> str:
    """The entry of PYTHONPATH for one of `py_modules`, each of which has a folder to itself."""
    if not module.endswith(".whl"):
        return os.path.dirname(module)
    with zipfile.ZipFile(module) as wheel:
        wheel.extractall(f"{module}-unpacked")
    return f"{module}-unpacked"
