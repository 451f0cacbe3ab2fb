"""Made-up observations, for the tests of the judge and the plan."""

from dataclasses import replace

from hypothesis import strategies as st

from sshcluster.base.errors import HostError, TransientError, UnknownError
from sshcluster.cluster.facts.processes import Listener, Process, Snapshot
from sshcluster.cluster.facts.prover import RayNode
from sshcluster.cluster.observe.judge import Observation

ADDRESS = "10.0.0.2"
RAYLET = Process(10, "raylet", ("raylet", f"--node_ip_address={ADDRESS}"), sockets=frozenset({7}))
GCS = Process(11, "gcs_server", ("gcs_server",))
AGENT = Process(12, "python", ("python", "agent.py"))
SECOND = replace(RAYLET, pid=13, sockets=frozenset())
ENTRY = RayNode("id", True, ADDRESS, 7000, {}, None, "", "")
STRAY = replace(ENTRY, node_id="stray", port=7001)
NO_ANSWER = UnknownError("ray", "Ray on the head does not answer", "")
TIMED_OUT = TransientError("timeout", "a command had not ended after 15 s", "")
TASK_FAILED = TransientError("ray", "a task pinned to it failed", "")
BLOCKED = HostError("worker-ports", "the head cannot connect back", "")


def frozen(process):
    return replace(process, frozen=True)


def seen(*ours, **fields):
    snapshot = Snapshot(ours, (Listener(ADDRESS, 7000, 0, 7),))
    return Observation(**{"snapshot": snapshot, "ours": ours, "addresses": [ADDRESS], **fields})


def working(is_head=False, **fields):
    fields = {"listing": [ENTRY], "task": True, **fields}
    return seen(RAYLET, GCS, is_head=is_head, **fields)


def observations(is_head=False):
    """Any at all, but often one that is nearly sound."""
    processes = st.lists(st.sampled_from([RAYLET, GCS, AGENT, SECOND, frozen(GCS)]), unique_by=repr)
    entries = st.lists(st.sampled_from([ENTRY, STRAY, replace(ENTRY, alive=False)]), unique_by=repr)
    return st.just(working(is_head)) | st.builds(
        lambda ours, **fields: seen(*ours, is_head=is_head, **fields),
        st.sampled_from([[RAYLET, GCS], [frozen(RAYLET), GCS], []]) | processes,
        failure=st.sampled_from([None, None, None, TIMED_OUT]),
        head_is_down=st.sampled_from([False, False, not is_head]),
        allows_strays=st.booleans(),
        listing=st.sampled_from([[ENTRY], None, NO_ANSWER]) | entries,
        task=st.sampled_from([True, None, False, NO_ANSWER, TASK_FAILED, BLOCKED]),
    )
