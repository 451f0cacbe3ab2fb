"""A bug, or a look that fails, costs that host's step. It stops no Ray and ends no `watch`."""

import pytest
from sshcluster.cluster import health, intent, join, restart, start, watch
from sshcluster.cluster.session import Session

from sshcluster.errors import AbortError, HostError, LinkLostError, TransientError
from sshcluster.events import Operator
from sshcluster.model import Outcome, State
from sshcluster.remote.shell import CommandTimeoutError


def misread(_):
    return int("")


def raising(error):
    def work(*_, **__):
        raise error

    return work


@pytest.fixture
def session(read):
    spec = read(
        "provider: {type: local, head_ip: pc1, worker_ips: [pc2, pc3],"
        " sshcluster: {retry: {attempts: 1}}}"
    )
    return Session(spec, Operator(lambda event: None), connect=misread)


def test_the_other_hosts_go_on_and_the_finding_says_where(session):
    passed = session.step("stop", session.nodes, lambda node: node.name == "pc2" and misread(node))
    assert [node.name for node in passed] == ["pc1", "pc3"]
    [finding] = session.findings
    assert (finding.check, finding.severity) == ("internal", "error")
    assert (finding.hosts, finding.step) == (("pc2",), "stop")
    place = f"test_bugs.py:{misread.__code__.co_firstlineno + 1} in misread"
    assert finding.message == f"a bug in sshcluster raised ValueError at {place}"
    assert finding.output[-2:] == (place, "ValueError: invalid literal for int() with base 10: ''")


def test_in_an_extra_it_only_warns(session):
    with session.tolerating(session.head):
        misread(None)
    assert [(f.check, f.severity) for f in session.findings] == [("internal", "warning")]


def test_to_watch_the_node_is_unknown(session):
    head = health.look_at_head(session)
    for seen in (head, health.look_at_worker(session, session.workers[0], head)):
        assert seen.kind == "unknown"
        assert seen.reason.endswith("in misread")


@pytest.mark.parametrize("ending", [AbortError, BrokenPipeError, KeyboardInterrupt])
def test_what_ends_a_command_on_purpose_is_no_bug(session, ending):
    with pytest.raises(ending):
        session.step("exec", session.nodes, raising(ending))
    assert session.findings == ()


@pytest.mark.parametrize(
    ("error", "stopped"), [(ValueError(), []), (HostError("start", "", ""), ["pc2"])]
)
def test_a_start_is_undone_for_the_hosts_fault_alone(session, monkeypatch, error, stopped):
    stops, worker = [], session.workers[0]
    worker.facts = object()  # it was reached
    monkeypatch.setattr(start, "attempt", raising(error))
    monkeypatch.setattr(start, "stop_ray", lambda _, node, **__: misread(stops.append(node.name)))
    start.start_workers(session, [worker])
    assert stops == stopped
    assert worker.failed


@pytest.mark.parametrize(
    ("error", "needs_restart"),
    [
        (TransientError("join", "its raylet is frozen", ""), True),
        (HostError("processes", "its process table could not be read", ""), False),
        (CommandTimeoutError("timeout", "a command had not ended", ""), False),
        (ValueError(), False),
    ],
)
def test_only_a_verdict_calls_for_a_restart(session, monkeypatch, error, needs_restart):
    monkeypatch.setattr(join, "prove", raising(error))
    for node in session.nodes:
        node.facts = object()
        node.update(state=State.UNTOUCHED)
    assert join.find_healthy(session, session.nodes) == []
    left = (False, State.UNTOUCHED) if needs_restart else (True, State.UNKNOWN)
    assert {(node.failed, node.report.state) for node in session.nodes} == {left}


def test_a_link_that_falls_in_a_repair_is_the_heads_failure(session, monkeypatch):
    monkeypatch.setattr(restart, "take_hold", lambda *_: ([], None))
    monkeypatch.setattr(intent, "read", raising(LinkLostError("closed")))
    report = session.conclude(lambda session: restart.repair(session, []))
    assert report.outcome is Outcome.FAILED
    assert [(f.check, f.hosts) for f in report.findings] == [("link", ("pc1",))]


def test_watch_outlasts_a_bug_in_a_repair_and_in_cleaning(session, monkeypatch):
    said = []
    outside = watch.Surroundings(
        lambda: None, lambda _, command: session.conclude(command), said.append
    )
    watcher = watch.Watcher(session.spec, outside)
    watcher._start_repair(["pc2"], misread)
    watcher._repair.result(30)
    watcher._collect_repair()
    monkeypatch.setattr(watch, "tidy", lambda *_: misread(None))
    watcher._tidy(session, session.head)
    assert [notice.event for notice in said] == ["repairing", "repair-skipped", "unknown"]
    assert all("a bug in sshcluster" in notice.message for notice in said[1:])
