"""What an observation means."""

from dataclasses import replace

import pytest
from hypothesis import given

from sshcluster.cluster.observe.judge import Health, judge, since_proof
from tests.observations import (
    AGENT,
    BLOCKED,
    ENTRY,
    GCS,
    NO_ANSWER,
    RAYLET,
    SECOND,
    STRAY,
    TASK_FAILED,
    TIMED_OUT,
    frozen,
    observations,
    seen,
    working,
)

HEALTHY, BROKEN, ABSENT, UNKNOWN = Health
BY_NAME = replace(RAYLET, argv=("raylet", "--node_ip_address=pc04"))
any_node = observations() | observations(is_head=True)


@pytest.mark.parametrize(
    ("observation", "health", "says"),
    [
        (working(), HEALTHY, ""),
        (working(is_head=True), HEALTHY, ""),
        (seen(RAYLET), HEALTHY, ""),
        (seen(RAYLET, replace(SECOND, parent=RAYLET.pid)), HEALTHY, ""),
        (working(listing=[ENTRY, replace(STRAY, alive=False)]), HEALTHY, ""),
        (working(listing=[ENTRY, STRAY], allows_strays=True), HEALTHY, ""),
        (seen(), ABSENT, "Ray is not running"),
        (seen(head_is_down=True), ABSENT, "Ray is not running"),
        (seen(AGENT), BROKEN, "its raylet is gone"),
        (seen(frozen(RAYLET)), BROKEN, "its raylet is frozen"),
        (seen(RAYLET, SECOND), BROKEN, "it runs 2 raylets"),
        (seen(RAYLET, is_head=True), BROKEN, "its GCS is gone"),
        (seen(RAYLET, frozen(GCS), is_head=True), BROKEN, "its GCS is frozen"),
        (seen(RAYLET, head_is_down=True), BROKEN, "the head does not work"),
        (working(listing=[]), BROKEN, "Ray does not list it"),
        (working(listing=[replace(ENTRY, alive=False)]), BROKEN, "Ray does not list it"),
        (working(listing=[STRAY]), BROKEN, "Ray does not list it"),
        (working(listing=[ENTRY, STRAY]), BROKEN, "more than once"),
        (working(task=TASK_FAILED), BROKEN, "a task pinned to it failed"),
        (working(task=BLOCKED), BROKEN, "cannot connect back"),
        (working(True, listing=NO_ANSWER, addresses=[]), BROKEN, "an address that it no longer"),
        (seen(failure=TIMED_OUT), UNKNOWN, "had not ended"),
        (working(True, listing=TIMED_OUT, addresses=[]), UNKNOWN, "had not ended"),
        (seen(BY_NAME, GCS, is_head=True, listing=NO_ANSWER), UNKNOWN, "does not answer"),
        (working(listing=NO_ANSWER), UNKNOWN, "does not answer"),
        (working(True, listing=NO_ANSWER), UNKNOWN, "does not answer"),
        (working(task=NO_ANSWER), UNKNOWN, "does not answer"),
        (working(task=False), UNKNOWN, "had not run"),
    ],
)
def test_the_verdict(observation, health, says):
    verdict = judge(observation)
    assert verdict.health is health
    assert says in verdict.error.message if says else verdict.error is None


@given(any_node)
def test_only_a_task_on_a_listed_raylet_is_proof(observation):
    if (verdict := judge(observation)).is_proven:
        assert (verdict.health, verdict.listed, observation.task) == (HEALTHY, ENTRY, True)
        assert (observation.failure, len(observation.raylets)) == (None, 1)


@given(any_node)
def test_a_missing_answer_never_makes_a_healthy_node_broken(observation):
    assert replace(observation, failure=TIMED_OUT).health is UNKNOWN
    if observation.verdict.is_proven:
        for missing in ({"listing": NO_ANSWER}, {"task": NO_ANSWER}, {"task": False}):
            assert replace(observation, **missing).health is UNKNOWN


def test_a_proof_holds_only_for_the_raylet_that_gave_it():
    now = working(task=None)
    assert since_proof(working(), now).verdict.is_proven
    assert since_proof(working(listing=[replace(ENTRY, node_id="old")]), now).health is BROKEN
    assert since_proof(working(), replace(now, failure=TIMED_OUT)).health is UNKNOWN
    assert since_proof(working(), seen()).health is ABSENT
