"""A bug, or a look that fails, costs that host's step. It stops no Ray and ends no `watch`."""

import errno
import queue
from dataclasses import replace

import pytest

from sshcluster.base.errors import AbortError
from sshcluster.base.events import Operator
from sshcluster.base.model import Outcome, State
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.notes.taken_down import TakenDown
from sshcluster.cluster.observe.judge import Health
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.reconcile.watching import Look
from sshcluster.cluster.run import Run
from sshcluster.cluster.sources.base import NodeSource
from sshcluster.commands import watch
from sshcluster.commands.features import FEATURES
from sshcluster.commands.in_allocation import keep_watch
from sshcluster.features.logs.feature import LogBudget
from tests.observations import seen, working

NO_FILES = OSError(errno.EMFILE, "Too many open files")


def misread(*_):
    return int("")


def raising(error):
    def work(*_, **__):
        raise error

    return work


class Misreading(NodeSource):
    open_link = misread


@pytest.fixture
def spec(read):
    retry = "retry: {attempts: 3, backoff: 0, jitter: 0}, watch: {interval: 0.2, backoff: 0}"
    return read(
        f"provider: {{type: local, head_ip: pc1, worker_ips: [pc2], sshcluster: {{{retry}}}}}"
    )


def new_run(spec):
    return Run(spec, Operator(lambda event: None), FEATURES, Misreading)


@pytest.fixture
def run(spec):
    return new_run(spec)


def test_the_other_hosts_go_on_and_the_finding_says_where(run):
    passed = on_each(run.source.listed, "stop", lambda node: node.name == "pc2" and misread())
    assert list(passed) == [run.head]
    [finding] = run.reporter.report().findings
    assert (finding.check, finding.severity) == ("internal", "error")
    assert (finding.hosts, finding.step) == (("pc2",), "stop")
    place = f"test_bugs.py:{misread.__code__.co_firstlineno + 1} in misread"
    assert finding.message == f"a bug in sshcluster raised ValueError at {place}"
    assert finding.output[-2:] == (place, "ValueError: invalid literal for int() with base 10: ''")


def test_in_an_extra_it_only_warns(run):
    with run.head.tolerating():
        misread()
    [finding] = run.reporter.report().findings
    assert (finding.check, finding.severity) == ("internal", "warning")


def test_in_a_look_it_leaves_the_node_unknown(run):
    for observation in run.observer.survey(run.source.listed, Depth.TASK).values():
        assert observation.health is Health.UNKNOWN
        assert observation.error.message.endswith("in misread")
    assert {node.state for node in run.reporter.report().nodes} == {State.UNKNOWN}


@pytest.mark.parametrize("ending", [AbortError, BrokenPipeError, KeyboardInterrupt])
def test_what_ends_a_command_on_purpose_is_no_bug(run, ending):
    with pytest.raises(ending):
        on_each(run.source.listed, "exec", raising(ending))
    assert run.reporter.report().findings == ()


@pytest.mark.parametrize(("error", "says"), [(ValueError(), "a bug in"), (NO_FILES, "open files")])
def test_watch_outlasts_a_failure_of_its_own(spec, monkeypatch, error, says):
    """In a look, in cleaning, and in a repair."""
    notices, first = [], iter([error])

    def look_at(_, node, *__):
        if failure := next(first, None):
            raise failure
        is_over = any(notice.event == "repair-skipped" for notice in notices)
        return Look(working(True) if node.is_head else seen(), TakenDown(cluster=is_over))

    def conclude(spec, command):
        return new_run(spec).conclude(command)

    monkeypatch.setattr(watch, "look_at", look_at)
    monkeypatch.setattr(LogBudget, "tend", raising(error))
    monkeypatch.setattr(watch, "repair", raising(error))
    spec = replace(spec, max_workers=1)
    assert watch.Watcher(spec, notices.append, conclude, conclude).run() is Outcome.OK
    told = {notice.event: notice.message for notice in notices}
    assert says in told["unknown"]
    assert says in told["repair-skipped"]
    assert notices[-1].event == "down"


def test_under_run_a_watch_that_ends_says_so(spec, monkeypatch):
    notices = queue.SimpleQueue()
    monkeypatch.setattr(watch.Watcher, "run", raising(NO_FILES))
    keep_watch(spec, Misreading, notices.put)
    assert "Too many open files" in notices.get(timeout=60).message
