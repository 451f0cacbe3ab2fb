"""The Python interface. Its methods return the reports that the commands print."""

import codecs
import contextlib
import io
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO, TypeVar

from sshcluster.base import quoting
from sshcluster.base.amounts import bytes_of
from sshcluster.base.errors import AbortError, ClusterError, bad_input
from sshcluster.base.events import Event, Operator, Progress, ignore
from sshcluster.base.model import ClusterSpec, ExecResult, Outcome, Report, State
from sshcluster.base.threads import Deadline
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.run import Command, Run
from sshcluster.commands import jobs, ray_client, submit
from sshcluster.commands.down import DownOptions, down
from sshcluster.commands.execute import Gathered, Placement, execute
from sshcluster.commands.features import FEATURES
from sshcluster.commands.follow import follow
from sshcluster.commands.job_access import JobPorts, open_shell
from sshcluster.commands.status import status
from sshcluster.commands.up import UpOptions, up
from sshcluster.commands.verify import verify
from sshcluster.config import cluster_file
from sshcluster.config.nodes import named_nodes
from sshcluster.features.jobs.book import JobState
from sshcluster.features.jobs.names import LAST, resolve
from sshcluster.features.jobs.project.request import Settings, make_needs, make_request
from sshcluster.features.jobs.project.runtime_env import read_runtime_env
from sshcluster.features.jobs.project.variables import read_variables
from sshcluster.features.jobs.records import JOBS_FOLDER
from sshcluster.remote.file_filter import FileFilter

T = TypeVar("T")
_Path = str | os.PathLike[str]
_Patterns = str | Iterable[str]
_Variables = Mapping[str, str | None] | None  # a value of None takes this process's own


def load(
    path: str | os.PathLike[str],
    *,
    cluster_name: str | None = None,
    min_workers: int | None = None,
    max_workers: int | None = None,
    waive: Iterable[str] = (),
    on_progress: Callable[[str, str], object] | None = None,
) -> "Cluster":
    """Read a cluster file, or raise ConfigError. `on_progress` gets a host and a line of text."""

    def emit(event: Event) -> None:
        if on_progress and isinstance(event, Progress):
            on_progress(event.host, event.text)

    overrides = cluster_file.Overrides(cluster_name, min_workers, max_workers, tuple(waive))
    return Cluster(cluster_file.load(_path(path), overrides), Operator(emit))


class Cluster:
    """Made by `load`. It holds no connection between calls, and never asks."""

    def __init__(self, spec: ClusterSpec, operator: Operator) -> None:
        self._spec = spec
        self._operator = operator

    def verify(self) -> Report:
        """Check every host, and change nothing."""
        return self._run(verify)

    def up(self, *, yes: bool = False, no_restart: bool = False) -> Report:
        """Restart Ray on every host and prove it. Running jobs are ended only with `yes`."""
        return self._run(lambda run: up(run, UpOptions(yes, no_restart)))

    def status(self) -> Report:
        """Prove each node as it is now."""
        return self._run(status)

    def down(self, *, yes: bool = False) -> Report:
        """Stop this cluster's Ray on every host. Running jobs are ended only with `yes`."""
        return self._run(lambda run: down(run, DownOptions(yes)))

    @contextlib.contextmanager
    def running(self, *, yes: bool = False) -> Iterator[Report]:
        """`up` on entering and `down` on leaving. Raises ClusterError if either fails."""
        started = self.up(yes=yes)
        # After a restart, any job is the block's own. A file with no_restart may have kept others.
        yes = yes or not self._spec.no_restart
        if started.outcome is Outcome.FAILED:
            # After a refusal, whatever runs there is not ours to stop.
            if started.nodes[0].state is State.JOINED:
                self.down(yes=yes)
            raise ClusterError(started)
        try:
            yield started
        finally:
            stopped = self.down(yes=yes)
        # A host that `up` could not start is not expected to stop.
        joined = {node.name for node in started.nodes if node.state is State.JOINED}
        if any(node.name in joined and node.state is not State.STOPPED for node in stopped.nodes):
            raise ClusterError(stopped)

    def submit(
        self,
        command: _Path | Sequence[object],
        args: Sequence[object] = (),
        *,
        working_dir: _Path | None = None,
        env: _Variables = None,
        env_file: _Path | None = None,
        runtime_env: _Path | Mapping[str, Any] | None = None,
        name: str | None = None,
        gpus: float = 0,
        cpus: float = 0,
        memory: int | str = 0,
        hosts: str | Iterable[str] = (),
        nodes: int | None = None,
        after: "Job | str | Iterable[Job | str]" = (),
        entrypoint_num_cpus: float = 0,
        entrypoint_num_gpus: float = 0,
        entrypoint_memory: int = 0,
        entrypoint_resources: Mapping[str, float] | None = None,
        entrypoint_label_selector: Mapping[str, str] | None = None,
        retries: int = 0,
        retry_failed: bool = False,
    ) -> "Job":
        """Ship a project and queue a job. `command` is a script's path, or a list of words."""
        size = bytes_of(memory) if isinstance(memory, str) else memory
        if size is None:
            raise bad_input("usage", f"{memory!r} is not a size", "Write one such as '16G'.")
        needs = make_needs(
            cpus or entrypoint_num_cpus,
            gpus or entrypoint_num_gpus,
            size or entrypoint_memory,
            dict(entrypoint_resources or {}),
            dict(entrypoint_label_selector or {}),
            nodes,
            self._named_nodes(hosts),
        )
        earlier = [after] if isinstance(after, Job | str) else after
        given = _path(runtime_env) if isinstance(runtime_env, str | os.PathLike) else runtime_env
        settings = Settings(
            _variables(env, env_file),
            read_runtime_env(given),
            needs,
            retries,
            retry_failed,
            name,
            [each.id if isinstance(each, Job) else each for each in earlier],
        )
        script, words = (
            (_path(command), []) if isinstance(command, str | os.PathLike) else (None, command)
        )
        folder = _path(working_dir) if working_dir else None
        args = [args] if isinstance(args, str) else args
        words = [*map(str, words), *map(str, args)]
        request = make_request(script, words, folder, settings, self._spec.data.entries)
        job = submit.new_id(request.name)
        self._work(
            lambda run: submit.start(run, job, submit.prepare(run, job, request, run.head.say))
        )
        return Job(self, job)

    def job(self, id: str = LAST) -> "Job":
        """By its id, the start of that, or its name. `last` is the current project's newest."""
        jobs.check_id(id)

        def work(run: Run) -> str:
            return jobs.state(run, resolve(run, jobs.job_book, id, may_change=True)).id

        return Job(self, self._work(work))

    def jobs(self) -> list[JobState]:
        """The record of each job that was submitted, the oldest first."""
        return self._work(lambda run: on_one(run.head, "jobs", lambda: jobs.recorded(run)))

    def exec(
        self,
        command: str | Sequence[object],
        *,
        hosts: str | Iterable[str] | None = None,
        all_nodes: bool = False,
        env: _Variables = None,
        env_file: _Path | None = None,
    ) -> dict[str, ExecResult]:
        """Run a line of shell, or a list of words, on the head or on these hosts.

        On a host where it was not seen to end, `exit_code` is None and `stderr` ends with why.
        """
        spec = self._spec
        streams = Gathered()
        codes: dict[str, int] = {}
        names = self._named_nodes(hosts or ())
        try:
            quoting.quote(text := command if isinstance(command, str) else quoting.join(command))
        except ValueError as error:
            raise bad_input("usage", str(error), "Correct it.") from error
        if hosts is not None and all_nodes:
            raise bad_input("usage", "both hosts and all_nodes are given", "Choose one.")
        if hosts is None:
            names = tuple(node.name for node in (spec.nodes if all_nodes else [spec.head]))
        place = Placement(variables=_variables(env, env_file))

        def work(run: Run) -> Outcome:
            codes.update(execute(run, names, text, place, streams))
            return Outcome.OK

        errors = [each for each in self._run(work).findings if each.severity == "error"]
        results = {name: streams.result(name, codes.get(name)) for name in names}
        for name, error_ in ((name, each) for each in errors for name in each.hosts):
            why = f"sshcluster: {error_.message}. {error_.fix}\n"
            results[name] = replace(results[name], stderr=results[name].stderr + why)
        return results

    @contextlib.contextmanager
    def connect(self, **options: Any) -> Iterator[Any]:
        """`ray.init(**options)` against the running cluster, through SSH, for one block.

        This Python needs the cluster's Ray, and its Python up to the patch level.
        """
        run = Run(self._spec, self._operator, FEATURES)
        with run.cleanup:
            try:
                access = on_one(run.head, "connect", lambda: ray_client.open_access(run), ONCE)
                context = run.cleanup.enter_context(ray_client.connected(run.head, access, options))
            except AbortError:
                raise ClusterError(run.reporter.report(Outcome.FAILED)) from None
            yield context

    def _named_nodes(self, hosts: str | Iterable[str]) -> tuple[str, ...]:
        try:
            return named_nodes(self._spec, [hosts] if isinstance(hosts, str) else hosts)
        except ValueError as error:
            raise bad_input("usage", str(error), "Correct it.") from error

    def _run(self, command: Command) -> Report:
        report = Run(self._spec, self._operator, FEATURES).conclude(command)
        if report.outcome is Outcome.INTERRUPTED:
            raise KeyboardInterrupt
        return report

    def _work(self, work: Callable[[Run], T]) -> T:
        results: list[T] = []

        def command(run: Run) -> Outcome:
            results.append(work(run))
            return run.reporter.outcome

        if not (report := self._run(command)).ok:
            raise ClusterError(report)
        # The caller gets no report. The file's own warnings would come again with every call.
        for each in (each for each in report.findings if each not in self._spec.warnings):
            where = ", ".join(each.hosts) or report.cluster
            warnings.warn(f"{where}: {each.message}. {each.fix}", stacklevel=3)
        return results[0]


class Job:
    """Made by `Cluster.submit` and `Cluster.job`. The job runs on without this process."""

    def __init__(self, cluster: Cluster, id: str) -> None:
        self._cluster = cluster
        self._work = cluster._work
        self.id = id

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def status(self) -> str:
        """QUEUED, PENDING, RUNNING, RETRYING, SUCCEEDED, TRIALS_FAILED, FAILED, STOPPED or LOST."""
        return self.record().status

    def record(self) -> JobState:
        """With the fields that `jobs --json` gives."""
        return self._work(lambda run: jobs.state(run, self.id))

    def diff(self) -> str:
        """How its code differs from its commit."""
        return self._work(
            lambda run: on_one(run.head, "jobs", lambda: jobs.changes_of(run, self.id))
        )

    def move_to_front(self) -> None:
        self._work(lambda run: jobs.move_to_front(run, self.id))

    def rerun(self) -> "Job":
        """A new job with the same code, command and settings."""
        return Job(self._cluster, self._work(lambda run: submit.rerun(run, self.id)))

    def wait(self, timeout: float = math.inf) -> int:
        """Its exit code, once it has ended. Raises TimeoutError, and leaves the job running."""
        deadline = Deadline(timeout)

        def work(run: Run) -> int | None:
            if timeout == math.inf:  # this also waits out a head that reboots
                return self._conclude(run, follow(run, self.id, ignore, run.head.say))
            while not (now := jobs.state(run, self.id)).is_over and not deadline.passed:
                time.sleep(min(1, deadline.left))
            return self._conclude(run, now) if now.is_over else None

        if (code := self._work(work)) is None:
            raise TimeoutError(f"{self.id} is still running after {timeout:g} s")
        return code

    def follow(self, file: TextIO | None = None, *, ports: Sequence[int] = ()) -> int:
        """Write its output, from the start, to stdout or an open text file. Returns its code.

        Meanwhile, these ports of this machine lead to the job's node.
        """
        if isinstance(file, str | os.PathLike | io.BufferedIOBase | io.RawIOBase):
            raise TypeError("follow takes a file that is open for text, as from open(path, 'w')")
        target = file or sys.stdout
        decoder = codecs.getincrementaldecoder("utf-8")("replace")

        def write(data: bytes) -> None:
            target.write(decoder.decode(data))
            target.flush()

        def work(run: Run) -> int:
            tunnels = on_one(run.head, "follow", lambda: JobPorts(run, ports), ONCE)
            return self._conclude(run, follow(run, self.id, write, run.head.say, tunnels.lead_to))

        return self._work(work)

    def shell(self) -> int:
        """Open a shell in its folder and environment, on this terminal. Returns its exit code."""
        spec = self._cluster._spec
        spec = replace(spec, ssh=replace(spec.ssh, for_terminal=True))
        return Cluster(spec, self._cluster._operator)._work(lambda run: open_shell(run, self.id))

    def stop(self) -> None:
        self._work(lambda run: jobs.stop(run, self.id))

    def fetch(
        self, to: _Path = JOBS_FOLDER, *, include: _Patterns = (), exclude: _Patterns = ()
    ) -> Path:
        """Bring its outputs to a folder under `to`, and return that.

        If a node does not give its part, the rest is fetched and ClusterError is raised.
        """
        target = Path(_path(to), self.id).absolute()
        includes, excludes = (
            [it] if isinstance(it, str) else list(it) for it in (include, exclude)
        )
        only = FileFilter(excludes, includes=includes) if includes or excludes else None
        self._work(lambda run: jobs.fetch(run, self.id, target, only))
        return target

    def _conclude(self, run: Run, ended: JobState) -> int:
        run.head.say(f"Job {self.id} {ended.summary}")
        return jobs.exit_code(run, ended)


def _path(path: _Path) -> str:
    """Expands ~, since no shell has done that for a Python caller."""
    return os.path.expanduser(path)


def _variables(env: _Variables, file: _Path | None) -> dict[str, str]:
    if not isinstance(env or {}, Mapping):
        raise TypeError("env is a mapping from names to values")
    settings = (
        (name, None if value is None else str(value)) for name, value in (env or {}).items()
    )
    return read_variables(settings, [_path(file)] if file else [])
