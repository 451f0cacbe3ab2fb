"""What is done to each node, and how a command ends."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sshcluster.base.model import Outcome
from sshcluster.cluster.observe.judge import Health
from sshcluster.cluster.plan.actions import Action, Place, Policy, make_plan, policy_to_repair
from sshcluster.cluster.plan.describe import describe_action
from sshcluster.cluster.plan.quota import Quota, choose_workers
from sshcluster.cluster.plan.repairs import Standing, empty_places, standing
from sshcluster.cluster.recipe import with_flags
from sshcluster.config.commands import start_commands
from tests.observations import AGENT, RAYLET, SECOND, TIMED_OUT, frozen, observations, seen, working

UP, REPAIR, RESTART, DOWN = Policy
ANY = Quota(0, 0)
STOPPING = (Action.RESTART, Action.STOP)


def node(letter, is_head=False):
    return {
        "h": working(is_head),
        "b": seen(frozen(RAYLET), is_head=is_head),
        "a": seen(is_head=is_head),
        "u": seen(failure=TIMED_OUT, is_head=is_head),
    }[letter]


def cluster(letters):
    """Healthy, broken, absent or unknown, the head first."""
    return {index: node(letter, index == 0) for index, letter in enumerate(letters)}


def actions(plan):
    return " ".join(action.value for action in plan.actions.values())


@pytest.mark.parametrize(
    ("policy", "place", "expected"),
    [
        (UP, Place.READY, "restart restart restart start leave"),
        (UP, Place.UNFIT, "restart stop stop stop leave"),
        (UP, Place.SPARE, "restart stop stop stop leave"),
        (UP, Place.REMOVED, "restart stop stop stop leave"),
        (REPAIR, Place.READY, "keep keep restart start leave"),
        (REPAIR, Place.UNFIT, "keep leave leave leave leave"),
        (REPAIR, Place.SPARE, "keep leave stop stop leave"),
        (REPAIR, Place.REMOVED, "keep stop stop stop leave"),
        (RESTART, Place.READY, "keep restart restart start leave"),
        (RESTART, Place.UNFIT, "keep leave leave leave leave"),
        (DOWN, Place.READY, "stop stop stop stop leave"),
    ],
)
def test_each_kind_of_worker(policy, place, expected):
    plan = make_plan(cluster("hhbau"), dict.fromkeys(range(1, 5), place), policy, ANY)
    assert actions(plan) == expected


@pytest.mark.parametrize(
    ("letters", "policy", "quota", "forecast", "refusal"),
    [
        ("hha", UP, Quota(2, 2), Outcome.OK, ""),
        ("aau", UP, Quota(1, 2), Outcome.PARTIAL, ""),
        ("hhu", UP, Quota(2, 2), Outcome.FAILED, "only 1 of the 2 workers"),
        ("hbu", REPAIR, Quota(2, 2), Outcome.FAILED, "only 1 of the 2 workers"),
        ("hu", UP, Quota(2, 3, to_come=2), Outcome.PARTIAL, ""),
        ("a", UP, Quota(2, 2, to_come=2), Outcome.OK, ""),
        ("uhh", UP, ANY, Outcome.FAILED, "the head is not ready"),
        ("ubb", REPAIR, ANY, Outcome.FAILED, "the head is not ready"),
        ("ab", RESTART, ANY, Outcome.FAILED, "the head is not ready"),
        ("uh", DOWN, ANY, Outcome.FAILED, ""),
        ("ba", DOWN, ANY, Outcome.OK, ""),
    ],
)
def test_enough_workers(letters, policy, quota, forecast, refusal):
    plan = make_plan(cluster(letters), {}, policy, quota)
    assert plan.forecast is forecast
    assert refusal in plan.refusal.message if refusal else plan.refusal is None


@pytest.mark.parametrize(
    ("letters", "outcome"),
    [("hhh", 0), ("hhu", 3), ("hbh", 3), ("hab", 1), ("uhh", 1), ("bhh", 1), ("hhhh", 0)],
)
def test_the_exit_code(letters, outcome):
    assert Quota(1, 2).outcome(cluster(letters).values()) == outcome


def test_the_quota_counts_the_queues_workers_as_still_to_come(read):
    pool = '{scheduler: {type: slurm, workers: 3, walltime: "1:00:00"}}'
    text = f"provider: {{type: local, head_ip: a, worker_ips: [b], sshcluster: {pool}}}"
    assert Quota.of(read(text, min_workers=2)) == Quota(needed=2, wanted=4, to_come=3)


@pytest.mark.parametrize(
    ("running", "most", "chosen"),
    [("", 2, "ab"), ("c", 2, "ac"), ("bc", 2, "bc"), ("bc", 1, "bc"), ("", 0, ""), ("", 9, "abc")],
)
def test_a_running_worker_keeps_its_place_ahead_of_the_files_order(running, most, chosen):
    assert "".join(choose_workers("abc", running, most)) == chosen


def test_only_a_head_that_was_seen_not_to_work_turns_a_repair_into_a_restart():
    assert [each for each in Health if policy_to_repair(each) is UP] == [
        Health.BROKEN,
        Health.ABSENT,
    ]


def test_a_dry_run_prints_the_plan(read):
    plan = make_plan(cluster("hbau"), {}, REPAIR, ANY)
    starts = with_flags(start_commands(read("").workers[0]), {"--x": "1"})
    run = "run: ray start --address=$RAY_HEAD_IP:6379 --x=1"
    assert [describe_action(plan, index, False, starts) for index in range(4)] == [
        ["keep it as it is"],
        ["end 1 Ray processes, among them raylet (pid 10) (its raylet is frozen)", run],
        ["nothing to stop", run],
        ["leave it alone: a command had not ended after 15 s"],
    ]


@st.composite
def inputs(draw, places=tuple(Place)):
    nodes = [draw(observations(is_head=True)), *draw(st.lists(observations(), max_size=4))]
    needed, more, to_come = draw(st.tuples(*[st.integers(0, 2)] * 3))
    placed = {index: draw(st.sampled_from(places)) for index in range(1, len(nodes))}
    return dict(enumerate(nodes)), placed, Quota(needed, needed + more, to_come)


@given(inputs(places=[place for place in Place if place is not Place.REMOVED]))
def test_repair_only_stops_no_healthy_or_unknown_node_of_the_file(given_):
    nodes, places, quota = given_
    plan = make_plan(nodes, places, REPAIR, quota)
    assert all(nodes[each].health.needs_start for each in plan.nodes(Action.START, *STOPPING))
    assert plan.actions[0] in (Action.KEEP, Action.LEAVE)


@given(inputs(), st.sampled_from(Policy))
def test_under_no_policy_is_an_unknown_node_touched_or_counted(given_, policy):
    nodes, places, quota = given_
    plan = make_plan(nodes, places, policy, quota)
    unknown = [index for index, each in nodes.items() if each.health is Health.UNKNOWN]
    assert set(unknown) <= set(plan.nodes(Action.LEAVE))
    assert not (plan.refusal and set(plan.actions.values()) != {Action.LEAVE})
    assert not (policy is DOWN and unknown and plan.forecast is Outcome.OK)


@given(inputs())
def test_no_exit_0_with_a_node_unproven(given_):
    nodes = list(given_[0].values())
    whole = Quota(0, len(nodes) - 1).outcome(nodes) is Outcome.OK
    assert whole == all(
        each.task is True and each.verdict.listed and not each.verdict.error for each in nodes
    )


@pytest.mark.parametrize(
    ("observation", "standings"),
    [
        (working(), "healthy healthy"),
        (seen(failure=TIMED_OUT), "unknown unknown"),
        (seen(), "dead dead"),
        (seen(AGENT), "dead dead"),
        (seen(frozen(RAYLET)), "suspect dead"),
        (working(listing=[]), "suspect dead"),
        (seen(is_head=True), "suspect dead"),
        (seen(RAYLET, SECOND, is_head=True), "unknown unknown"),
    ],
)
def test_watch_on_two_looks_running(observation, standings):
    first = standing(observation, Standing.HEALTHY)
    assert f"{first.value} {standing(observation, first).value}" == standings
    assert standing(observation, Standing.UNKNOWN) is first


@pytest.mark.parametrize(
    ("worker", "is_listed", "empty"),
    [
        (Standing.DEAD, True, 1),
        (Standing.UNKNOWN, False, 1),
        (Standing.UNKNOWN, True, 0),
        (Standing.SUSPECT, False, 0),
        (Standing.TAKEN_OUT, False, 0),
        (None, False, 0),
    ],
)
def test_a_spare_fills_only_an_empty_place(worker, is_listed, empty):
    assert empty_places([(Standing.HEALTHY, True), (worker, is_listed)], 2) == empty
