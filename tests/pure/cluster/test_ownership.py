"""Whose process is whose, in the cases that are hard to stage on hosts."""

from dataclasses import replace

import pytest

from sshcluster.cluster.facts.processes import Process, Snapshot
from sshcluster.cluster.notes.setup import first_to_run
from sshcluster.cluster.observe.ownership import Claim, owned, raylets

SESSION = "/tmp/ray/session_2026-01-02_03-04-05_678901_23"
CLAIM = Claim(
    "lab@pc1:6379", "pc2", frozenset({"pc1", "pc3"}), frozenset({"10.0.0.1"}), 6379, False
)


def marks(identity, host="pc2"):
    return {"SSHCLUSTER_CLUSTER": identity, "SSHCLUSTER_HOST": host}


def raylet(address="10.0.0.1:6379", **fields):
    argv = ("/v/ray/core/raylet", f"--gcs-address={address}", f"--session_dir={SESSION}")
    return Process(10, "raylet", argv, session=5, **fields)


def pids(*processes, **fields):
    return sorted(process.pid for process in owned(Snapshot(processes, **fields), CLAIM))


@pytest.mark.parametrize(
    ("process", "ours"),
    [
        (raylet(), True),
        (raylet("10.0.0.1:6380"), False),
        (raylet("10.0.0.9:6379"), False),
        (raylet("10.0.0.9:6379", env=marks("lab@pc1:6379")), True),
        (raylet(env=marks("lab@pc1.example.test:6379")), True),
        (raylet(env=marks("lab@pc1:6379", "old-name")), True),
        (raylet(env=marks("lab@pc1:6379", "pc3")), False),
        (raylet(env=marks("other@pc1:6379")), False),
        (raylet("10.0.0.1:6380", env=marks("lab@pc1:6380")), False),
        (Process(10, "gcs_server", ("gcs_server", "--gcs_server_port=6379")), False),
        (Process(10, "ray", ("/v/python", "/v/ray", "start", "--address", "10.0.0.1:6379")), True),
        (Process(10, "ray", ("/v/python", "/v/ray", "status", "--address=10.0.0.1:6379")), False),
        (Process(10, "python", ("python", "job.py", "--address=10.0.0.1:6379")), False),
        (Process(10, "python", ("python", "gpu_monitor.py"), env=marks("lab@pc1:6379")), False),
        (Process(10, "vim", ("vim", "/v/ray/_private/log_monitor.py")), False),
    ],
)
def test_one_process(process, ours):
    assert pids(process) == ([10] if ours else [])


def test_orphans_are_found_but_the_shell_that_started_ray_is_not():
    shell = Process(5, "bash", ("-bash",), session=5)
    agent = Process(11, "ray::Agent", ("ray::Agent",), outputs=(f"{SESSION}/logs/agent.out",))
    daemonised = Process(12, "sleep", ("sleep",), env={"RAY_RAYLET_PID": "10"})
    child = Process(13, "sleep", ("sleep",), parent=12)
    viewer = Process(14, "less", ("less", f"{SESSION}/logs/raylet.out"), parent=5, session=5)
    assert pids(shell, raylet(), agent, daemonised, child, viewer) == [10, 11, 12, 13]
    assert pids(agent) == []
    assert pids(agent, last_address="10.0.0.1:6379", last_session=SESSION) == [11]


def test_a_workers_own_log_pipe_gives_its_orphan_away_and_a_shared_one_does_not():
    worker = Process(11, "ray::A", ("ray::A",), parent=10, outputs=("pipe:[1]", "pipe:[2]"))
    orphan = Process(12, "sleep", ("sleep",), outputs=("pipe:[1]",))
    shell = Process(13, "bash", ("bash",), outputs=("pipe:[2]",))
    assert pids(raylet(outputs=("pipe:[2]",)), worker, orphan, shell) == [10, 11, 12]


def test_a_stale_note_does_not_hand_us_another_clusters_session():
    assert pids(raylet("10.0.0.9:6379"), last_address="10.0.0.1:6379", last_session=SESSION) == []


def test_two_clusters_whose_port_is_a_variable_share_a_marker_and_no_processes():
    claim = replace(CLAIM, identity="lab@pc1:$PORT")
    for address, expected in (("10.0.0.1:6379", 1), ("10.0.0.1:6380", 0)):
        snapshot = Snapshot((raylet(address, env=marks(claim.identity)),))
        assert len(owned(snapshot, claim)) == expected


def test_we_never_kill_our_own_ancestors():
    probe = Process(20, "bash", ("bash",), parent=10)
    assert pids(raylet(), probe, replace(probe, pid=21), own_pid=20) == []


@pytest.mark.parametrize(
    ("recorded", "first"),
    [([], 0), (["a"], 1), (["a", "x"], 1), (["a", "b", "finished"], 2), (["a", "finished"], 0)],
)
def test_setup_resumes_or_starts_over(recorded, first):
    assert first_to_run(["a", "b"], recorded) == first


def test_a_worker_that_was_just_forked_is_no_second_raylet():
    forked, second = replace(raylet(), pid=11, parent=10), replace(raylet(), pid=12)
    assert [process.pid for process in raylets([forked, raylet(), second])] == [10, 12]
