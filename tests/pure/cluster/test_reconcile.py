"""The loop's decisions. Starts and looks are scripted; tests/hosts has the real ones."""

import errno
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from sshcluster.base.errors import HostError, LinkLostError, TransientError
from sshcluster.base.events import Operator
from sshcluster.base.model import State
from sshcluster.cluster.facts.host import HostFacts
from sshcluster.cluster.feature import Feature
from sshcluster.cluster.launch import Launch
from sshcluster.cluster.notes.lock import ClusterLock
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.reconcile import loop
from sshcluster.cluster.reconcile.progress import Step
from sshcluster.cluster.reconcile.start import Starter
from sshcluster.cluster.run import Run
from tests.observations import ENTRY, TIMED_OUT, seen, working

FILE = """
provider:
  type: local
  head_ip: head
  worker_ips: [w1, w2]
  sshcluster: {waive: [between-workers], retry: {attempts: 3, backoff: 0, jitter: 0}}
"""
FLAKY = TransientError("start", "it did not start", "")
GONE = seen()


class Script:
    """Each list has what goes wrong for that host, in order. After that, all goes well."""

    def __init__(self, spec, monkeypatch):
        self.starts = defaultdict(list)
        self.equips = defaultdict(list)
        self.looks = defaultdict(list)
        self.did = Counter()
        script = self

        class Equipping(Feature):
            def after_join(self, joined):
                script.step("equip", script.equips, joined.node)

        def attempt(starter, recipe, on_started, on_listening=None):
            self.step("start", self.starts, starter._node)
            on_started()
            return working(starter._node.is_head)

        self.run = Run(spec, Operator(), [Equipping])
        self.run.observer.observe = self.observe
        for node in self.run.source.listed:
            node._facts = HostFacts("Linux", "", "", {}, None, (), (0, 0))
        monkeypatch.setattr(Starter, "attempt", attempt)
        monkeypatch.setattr(
            loop, "stop_ray", lambda _, node, __: self.did.update([f"stop {node.name}"])
        )
        monkeypatch.setattr(ClusterLock, "is_held", True)

    def step(self, what, failures, node):
        self.did[f"{what} {node.name}"] += 1
        if failures[node.name]:
            raise failures[node.name].pop(0)

    def observe(self, node, depth, head=None):
        if depth is Depth.LISTING:
            self.did[f"look {node.name}"] += 1
            if self.looks[node.name]:
                return replace(self.looks[node.name].pop(0), is_head=node.is_head)
        return working(node.is_head, task=None)

    def play(self, kept=()):
        """Returns the hosts that have passed."""
        nodes = self.run.source.listed
        proofs = {node: working(node.is_head) for node in nodes if node.name in kept}
        todo = {node: Step.EQUIP if node in proofs else Step.START for node in nodes}
        launches = dict.fromkeys(nodes, Launch(None, {}, "10.0.0.2", (), ()))
        return sorted(n.name for n in loop.reconcile(self.run.control, todo, proofs, launches))

    def count(self, what):
        return [self.did[f"{what} {name}"] for name in ("head", "w1", "w2")]

    @property
    def errors(self):
        return [(each.hosts, each.check) for each in self.run.reporter.report().findings]


@pytest.fixture
def script(read, monkeypatch):
    return Script(read(FILE), monkeypatch)


def test_failures_at_any_step_share_one_count_of_attempts(script):
    script.starts["w1"] = [FLAKY]
    script.equips["w1"] = [LinkLostError("closed")]
    script.looks["w1"] = [GONE]
    assert script.play() == ["head", "w2"]
    assert (script.count("start"), script.count("equip")) == ([1, 2, 1], [1, 2, 1])
    assert script.errors == [(("w1",), "not-running")]
    assert script.count("look") == [2, 1, 2]  # the last one finds the others still together


def test_the_deadline_ends_the_attempts(read, monkeypatch):
    script = Script(read(FILE.replace("backoff: 0", "backoff: 2, deadline: 1")), monkeypatch)
    script.starts["w1"] = [FLAKY]
    assert script.play() == ["head", "w2"]


@pytest.mark.parametrize("now", [GONE, working(listing=[replace(ENTRY, node_id="another")])])
def test_a_node_that_is_lost_after_its_proof_is_started_and_equipped_again(script, now):
    script.looks["w1"] = [now]
    assert script.play() == ["head", "w1", "w2"]
    assert (script.count("start"), script.count("equip")) == ([1, 2, 1], [1, 2, 1])
    assert script.errors == []


@pytest.mark.parametrize(("failures", "passed"), [(2, ["head", "w1", "w2"]), (9, ["head", "w2"])])
def test_a_look_with_no_answer_is_repeated_and_restarts_nothing(script, failures, passed):
    script.looks["w1"] = [seen(failure=TIMED_OUT)] * failures
    assert script.play() == passed
    assert (script.count("start"), script.count("stop")) == ([1, 1, 1], [0, 0, 0])
    assert script.did["look w1"] == 3


def test_a_lost_head_takes_its_workers_along_at_no_cost_to_them(script):
    script.looks["head"] = [GONE, GONE]
    script.looks["w1"] = [GONE, GONE]
    assert script.play() == ["head", "w1", "w2"]
    assert script.count("start") == [3, 5, 3]


def test_a_head_that_was_kept_is_never_restarted(script):
    script.looks["head"] = [GONE]
    assert script.play(kept=["head", "w1"]) == []
    assert (script.count("start"), script.count("stop")) == ([0, 0, 1], [0, 0, 0])
    assert script.errors == [(("head",), "not-running")]


def test_the_nodes_that_did_start_are_equipped_though_another_fails(script):
    script.starts["w1"] = [HostError("ray-flag", "no such flag", "")]
    assert script.play() == ["head", "w2"]
    assert (script.count("start"), script.count("equip")) == ([1, 1, 1], [1, 0, 1])


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (HostError("start", "", ""), State.FAILED),
        (ValueError(), State.UNKNOWN),
        (OSError(errno.EMFILE, "Too many open files"), State.UNKNOWN),
        (LinkLostError("closed"), State.UNKNOWN),
    ],
)
def test_a_node_that_is_given_up_is_stopped_only_for_its_own_fault(script, error, state):
    script.starts["w1"] = [error] * 3
    script.play()
    assert script.did["stop w1"] == (state is State.FAILED)
    assert script.run.reporter.report().nodes[1].state is state
