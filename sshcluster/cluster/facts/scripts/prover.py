"""prover.py NAME GCS_ADDRESS NODE_IP: a Ray driver beside a raylet that answers JSON requests."""

from __future__ import annotations

import json
import os
import queue
import re
import signal
import sys
import threading
import time
from typing import Any

NAMESPACE = "sshcluster-prover"
PATIENCE_SECONDS = 60
# Past the size that Ray sends inline, so the result has to cross the object store's port.
RESULT_BYTES = 200_000
SUPERVISOR = "_ray_internal_job_actor_"

requests: queue.Queue[Any] = queue.Queue()
actors: dict[str, Any] = {}  # by node
pending: dict[str, Any] = {}
making = threading.Lock()
writing = threading.Lock()


def say(line: str) -> None:
    with writing:
        sys.stdout.write(f"\n{line}\n")
        sys.stdout.flush()


def listen() -> None:
    for line in sys.stdin:
        # SIGALRM ends this process even while Ray holds the interpreter.
        signal.alarm(PATIENCE_SECONDS)
        if line.strip():
            requests.put(json.loads(line))
        else:
            say("")
    signal.alarm(2)
    requests.put(None)


# Importing Ray takes seconds, so the heartbeat starts first.
signal.alarm(PATIENCE_SECONDS)
threading.Thread(target=listen, daemon=True).start()
import ray  # noqa: E402


def run_test(source: str, part: str, mark: str) -> str:
    """Calls one function of a test's script. Returns what went wrong, or nothing."""
    functions: dict[str, Any] = {}
    try:
        exec(source, functions)
        functions[part](mark)
    except Exception as error:
        return str(error) or type(error).__name__
    return ""


class sshcluster_proof:  # the name shows in the process list
    def answer(self) -> tuple[str, bytes]:
        return ray.get_runtime_context().get_node_id(), bytes(RESULT_BYTES)

    def offer(self, tests: list[str], mark: str, count: int) -> list[Any]:
        problems = [run_test(source, "on_node", mark) for source in tests]
        return [problems, *(bytes(RESULT_BYTES) for _ in range(count))]

    def fetch(self, objects: list[Any], seconds: float) -> list[bool]:
        here = ray.wait(objects, num_returns=len(objects), timeout=seconds)[0]
        return [each in here for each in objects]


Proof = ray.remote(num_cpus=0)(sshcluster_proof)


def about() -> dict[str, Any]:
    try:
        from ray._private.authentication.authentication_utils import is_token_auth_enabled
    except ImportError:
        return {"version": ray.__version__, "checks_tokens": False}
    return {"version": ray.__version__, "checks_tokens": is_token_auth_enabled()}


def versions() -> str:
    return f"{ray.__version__} {sys.version.split()[0]}"


def nodes(with_use: bool) -> list[dict[str, Any]]:
    state = ray._private.state.state
    free_now = (
        getattr(state, "available_resources_per_node", None) or state._available_resources_per_node
    )
    free = free_now() if with_use else {}
    return [
        {
            "node_id": node["NodeID"],
            "alive": node["Alive"],
            "address": node["NodeManagerAddress"],
            "port": node["NodeManagerPort"],
            "resources": node["Resources"],
            "labels": node.get("Labels") or {},
            "free": free.get(node["NodeID"]),
            "death_reason": node.get("DeathReasonMessage") or "",
            "socket": node["RayletSocketName"],
        }
        for node in ray.nodes()
    ]


def forget(node_id: str) -> None:
    pending.pop(node_id, None)
    if actor := actors.pop(node_id, None):
        ray.kill(actor)


def drain(node_id: str, seconds: float) -> bool:
    """Ray Train and Serve read the deadline. With 0 seconds there is none."""
    forget(node_id)  # our actor, or its result, would keep the node from going idle
    deadline = int(1000 * (time.time() + seconds)) if seconds else 0
    return ask_to_drain(node_id, "DRAIN_NODE_REASON_PREEMPTION", deadline)


def leave_if_idle() -> bool:
    """For our own node. Its raylet refuses this while it holds work or objects, but for drivers."""
    here = ray.util.get_node_ip_address()
    if any(job.get("address") == here for job in jobs()):
        return False
    node_id = ray.get_runtime_context().get_node_id()
    return ask_to_drain(node_id, "DRAIN_NODE_REASON_IDLE_TERMINATION", 0)


def ask_to_drain(node_id: str, reason: str, deadline_ms: int) -> bool:
    from ray.core.generated import autoscaler_pb2

    request = (node_id, getattr(autoscaler_pb2, reason), "stopped by sshcluster")
    client = ray._private.worker.global_worker.gcs_client
    try:
        return bool(client.drain_node(*request, deadline_ms)[0])
    except TypeError:  # older releases take no deadline
        return bool(client.drain_node(*request))


def actor_on(node_id: str) -> Any:
    """For a plain task, a raylet starts a second worker process in reserve. For an actor, none."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    with making:
        if node_id not in actors:
            pinned = NodeAffinitySchedulingStrategy(node_id, soft=False)
            actors[node_id] = Proof.options(scheduling_strategy=pinned).remote()
        return actors[node_id]


def task(node_id: str, seconds: float) -> bool:
    """Whether a task pinned to the node has run there. Asking again waits for the same task."""
    if node_id not in pending:
        pending[node_id] = actor_on(node_id).answer.remote()
    if not seconds:
        return False
    reference = pending.pop(node_id)
    try:
        where, payload = ray.get(reference, timeout=seconds)
    except ray.exceptions.GetTimeoutError:
        pending[node_id] = reference
        return False
    except ray.exceptions.RayError:
        forget(node_id)
        raise
    return bool(where == node_id and len(payload) == RESULT_BYTES)


def exchange(
    node_ids: list[str], pairs: list[list[str]], tests: list[str], seconds: float
) -> dict[str, Any]:
    """The first of each pair fetches an object from the second, and each node runs the tests."""
    name = f".sshcluster-proof-{os.urandom(8).hex()}"

    def results(references: dict[str, Any], patience: float) -> dict[str, Any]:
        ray.wait(list(references.values()), num_returns=len(references), timeout=patience)
        found = {}
        for node_id, reference in references.items():
            try:
                found[node_id] = ray.get(reference, timeout=0.01)
            except ray.exceptions.RayActorError:
                forget(node_id)
            except ray.exceptions.RayError:
                continue
        return found

    # Each taker has an object of its own, or it might get a copy from a third node.
    wanted: dict[str, dict[str, Any]] = {node_id: {} for node_id in node_ids}
    problems = {}
    for giver in node_ids:
        takers = [taker for taker, other in pairs if other == giver]
        count = max(1, len(takers))
        offer = actor_on(giver).offer.options(num_returns=1 + count)
        problems[giver], *objects = offer.remote(tests, f"{name}-{giver[:12]}", count)
        for taker, reference in zip(takers, objects):
            wanted[taker][giver] = reference
    problems = results(problems, seconds)
    fetches = {n: actor_on(n).fetch.remote([*w.values()], seconds) for n, w in wanted.items() if w}
    arrived = results(fetches, seconds + 1) if fetches else {}
    for node_id, found in problems.items():
        checked = [run_test(source, "on_head", f"{name}-{node_id[:12]}") for source in tests]
        problems[node_id] = [first or second for first, second in zip(found, checked)]
    passed = [[n, giver] for n in arrived for giver, came in zip(wanted[n], arrived[n]) if came]
    return {"passed": passed, "problems": problems}


def job_table() -> Any:
    ask = ray._private.worker.global_worker.gcs_client.get_all_job_info
    try:  # or Ray asks each driver, and one may be frozen
        return ask(skip_is_running_tasks_field=True).values()
    except TypeError:  # an older Ray always does
        return ask().values()


def jobs() -> list[dict[str, Any]]:
    found = {}
    for job in job_table():
        ours = "SSHCLUSTER_PROBE" in job.entrypoint  # the loader of all our scripts
        rays_own = re.search(r"^ray::|^ray-dashboard|/ray/dashboard/", job.entrypoint)
        metadata = job.config.metadata
        submission = metadata.get("job_submission_id") or metadata.get("job_name")
        if not (job.is_dead or ours or rays_own):
            address = job.driver_address.ip_address
            command = job.entrypoint[:200] or "a driver"
            name = f"submitted job {submission}" if submission else command
            found[submission or job.job_id.hex()] = {
                "description": f"{name} (pid {job.driver_pid} on {address})",
                "pid": job.driver_pid,
                "address": address,
            }
    # A submitted job that has not called ray.init has no driver, only its supervisor.
    for actor in ray.util.list_named_actors(all_namespaces=True):
        if actor["name"].startswith(SUPERVISOR):
            submission = actor["name"][len(SUPERVISOR) :]
            found.setdefault(submission, {"description": f"submitted job {submission}"})
        elif actor["name"] == "SERVE_CONTROLLER_ACTOR":
            found["serve"] = {"description": "Ray Serve"}
    return [{"id": str(key), **job} for key, job in found.items()]


def serve(request: dict[str, Any]) -> None:
    handlers: dict[str, Any] = {
        f.__name__: f for f in (about, versions, nodes, drain, leave_if_idle, task, exchange, jobs)
    }
    try:
        reply = {"value": handlers[request["what"]](*request["arguments"])}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    say("sshcluster-answer " + json.dumps({"id": request["id"], **reply}))


def main() -> None:
    ray.init(
        address=sys.argv[2],
        _node_ip_address=sys.argv[3],
        namespace=NAMESPACE,
        log_to_driver=False,
        logging_level="error",
    )
    for request in iter(requests.get, None):
        threading.Thread(target=serve, args=(request,), daemon=True).start()
    ray.shutdown()
    os._exit(0)


main()
