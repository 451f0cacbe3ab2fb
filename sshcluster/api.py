"""The Python interface. Its methods return the reports that the commands print."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator

from sshcluster.commands.context import Command, Run
from sshcluster.commands.down import DownOptions, down
from sshcluster.commands.status import status
from sshcluster.commands.up import UpOptions, up
from sshcluster.commands.verify import verify
from sshcluster.config import cluster_file
from sshcluster.errors import ClusterError
from sshcluster.events import Event, Operator, Progress
from sshcluster.model import ClusterSpec, Outcome, Report, State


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
    return Cluster(cluster_file.load(os.fspath(path), overrides), Operator(emit))


class Cluster:
    """Made by `load`. It holds no connection, and never prints or asks."""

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
        # A host that never came up is no news now.
        joined = {node.name for node in started.nodes if node.state is State.JOINED}
        if any(node.name in joined and node.state is not State.STOPPED for node in stopped.nodes):
            raise ClusterError(stopped)

    def _run(self, command: Command) -> Report:
        report = Run(self._spec, self._operator).conclude(command)
        if report.outcome is Outcome.INTERRUPTED:
            raise KeyboardInterrupt
        return report
