"""What one command runs with, and how it ends in a report. Steps never see this."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from sshcluster.base import threads
from sshcluster.base.errors import AbortError, HostError, not_running
from sshcluster.base.events import Operator
from sshcluster.base.model import ClusterSpec, Outcome, Report
from sshcluster.cluster.control import Control
from sshcluster.cluster.engine.parallel import on_one
from sshcluster.cluster.engine.reporter import Reporter
from sshcluster.cluster.feature import Feature
from sshcluster.cluster.notes.lock import ClusterLock
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.observe.observer import Observer
from sshcluster.cluster.sources.base import NodeSource
from sshcluster.cluster.sources.file import FileSource
from sshcluster.cluster.sources.queue import QueueSource

Command = Callable[["Run"], Outcome]
MakeSource = Callable[[ClusterSpec, Reporter], NodeSource]


class Run:
    def __init__(
        self,
        spec: ClusterSpec,
        operator: Operator,
        features: Sequence[type[Feature]],
        source: MakeSource | None = None,
    ) -> None:
        for feature in features:
            spec = feature.configure(spec)
        self.spec = spec
        self.operator = operator
        self.reporter = Reporter(spec, operator.emit)
        by_ssh = partial(QueueSource if spec.pool else FileSource, operator=operator)
        self.source = (source or by_ssh)(spec, self.reporter)
        self.head = self.source.head
        self.observer = Observer(self.head)
        self.features = [feature(self.observer) for feature in features]
        lock = ClusterLock(self.head)
        self.control = Control(self.observer, lock, self.features, self.source.listed)
        self.cleanup = contextlib.ExitStack()
        self.cleanup.callback(self.source.close)
        self.cleanup.callback(self.observer.close_prover)
        self.cleanup.callback(self.control.lock.release)

    def lock(self, command: str, dry_run: bool = False) -> None:
        if not dry_run:
            on_one(self.head, "lock", partial(self.control.lock.take, command))

    def running_head(self) -> Observation:
        """Raises unless the head has a raylet."""
        if (seen := self.observer.processes(self.head)).raylets:
            return seen
        if any(feature.is_repairing(self.head, seen) for feature in self.features):
            fix = "Try again in a minute. `sshcluster status` shows how it is going."
            raise HostError("not-running", "Ray is not running yet: the host is restarting it", fix)
        raise not_running()

    def conclude(self, command: Command) -> Report:
        """Run a command to its report, however it ends."""
        outcome = Outcome.FAILED
        try:
            outcome = command(self)
        except AbortError as abort:
            self.reporter.note(*abort.findings)
        except KeyboardInterrupt:
            outcome = Outcome.INTERRUPTED
        except HostError as error:  # between two steps, where no host is known
            self.reporter.note(replace(error.finding("", ""), hosts=()))
        finally:
            # Closing wakes the threads, which would record failures that we caused ourselves.
            report = self.reporter.report(outcome)
            self.reporter.is_closed = True
            with contextlib.suppress(TimeoutError, KeyboardInterrupt):
                threads.within(1.5, self.cleanup.close)
        return report
