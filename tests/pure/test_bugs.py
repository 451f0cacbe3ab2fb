"""A bug that one host's answer sets off costs that host's step, and nothing else."""

import pytest

from sshcluster.cluster import health
from sshcluster.cluster.session import Session
from sshcluster.errors import AbortError
from sshcluster.events import Operator


def misread(_):
    return int("")


@pytest.fixture
def session(read):
    return Session(read(""), Operator(lambda event: None), connect=misread)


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
    def end(node):
        raise ending

    with pytest.raises(ending):
        session.step("exec", session.nodes, end)
    assert session.findings == ()
