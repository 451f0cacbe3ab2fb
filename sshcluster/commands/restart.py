"""`restart` stops and rejoins some workers, and leaves the others alone. So does `watch`."""

from collections.abc import Sequence

from sshcluster.base.errors import AbortError
from sshcluster.base.model import Outcome
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import connect, on_each, on_one
from sshcluster.cluster.notes import taken_down
from sshcluster.cluster.notes.lock import WATCH
from sshcluster.cluster.notes.taken_down import TakenDown
from sshcluster.cluster.observe.rehearse import learn_port
from sshcluster.cluster.plan.actions import Policy
from sshcluster.cluster.plan.quota import Quota
from sshcluster.cluster.reconcile.provision import Provisioning
from sshcluster.cluster.reconcile.rejoin import prove_head, rejoin
from sshcluster.cluster.run import Run
from sshcluster.cluster.sources.queue import QueueSource
from sshcluster.cluster.sources.queue_fill import Allowance, QueueFiller, Tell


def restart(run: Run, hosts: Sequence[str], drain: bool) -> Outcome:
    head, *workers = _take_hold(run, hosts, "restart")
    proof = prove_head(run.observer)
    noted = on_one(head, "lock", lambda: taken_down.read(head))
    with head.tolerating():
        still_out = noted.workers - {node.name for node in workers}
        taken_down.write(head, TakenDown(workers=still_out, until=noted.until))
    on_each(workers, "lock", taken_down.clear)
    policy = Policy.RESTART_WORKERS
    proofs = rejoin(run.control, proof, workers, policy, Provisioning(), drain)
    return Quota(len(hosts), len(hosts)).outcome(proofs.values())


def repair(run: Run, hosts: Sequence[str]) -> Outcome:
    """Everything is looked at again under the lock: a person may have acted meanwhile."""
    reached = _take_hold(run, hosts, WATCH)
    workers = taken_down.still_wanted(reached)[1:]
    proof = prove_head(run.observer)
    removed = run.source.removed_workers(dry_run=False)
    rejoin(run.control, proof, workers, setup=Provisioning(), removed=removed)
    return run.reporter.outcome


def repair_queue(run: Run, allowance: Allowance, tell: Tell) -> Outcome:
    assert isinstance(run.source, QueueSource)
    [head] = _take_hold(run, [], WATCH)
    noted = on_one(head, "lock", lambda: taken_down.read(head))
    jobs = run.source.jobs
    if not (noted.cluster or taken_down.UNLISTED in noted.workers):
        filler = QueueFiller(jobs, run.control, {head: prove_head(run.observer)}, tell)
        filler.settle(jobs.look(with_reasons=True), allowance)
    return run.reporter.outcome


def _take_hold(run: Run, hosts: Sequence[str], command: str) -> list[Node]:
    """The head and those of these workers that can be reached, under the lock."""
    reached = connect(run.source.only([run.head.name, *hosts]))
    if run.head not in reached:
        raise AbortError
    run.lock(command)
    learn_port(run.observer)
    return reached
