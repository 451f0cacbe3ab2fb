"""`status`: the file against what Ray and the hosts say."""

from collections.abc import Mapping

from sshcluster.base.errors import HostError
from sshcluster.base.model import Finding, Outcome, State
from sshcluster.cluster.checks import insight
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, connect, on_each
from sshcluster.cluster.facts.prover import Driver, RayNode
from sshcluster.cluster.notes import taken_down
from sshcluster.cluster.notes.taken_down import TakenDown
from sshcluster.cluster.observe.judge import Health, Observation
from sshcluster.cluster.observe.observer import Depth
from sshcluster.cluster.observe.rehearse import learn_port
from sshcluster.cluster.observe.usage import Samples, measure_usage, start_sampling
from sshcluster.cluster.plan.quota import Quota
from sshcluster.cluster.reconcile.loop import confirm
from sshcluster.cluster.reconcile.progress import Proofs
from sshcluster.cluster.run import Run
from sshcluster.commands.running_jobs import with_submitted
from sshcluster.commands.summary import summarize
from sshcluster.features.jobs.service import queue_note


def status(run: Run) -> Outcome:
    return prove_running(run, with_use=True)[0]


def prove_running(run: Run, with_use: bool = False) -> tuple[Outcome, Proofs]:
    head = run.head
    observer = run.observer
    reached = connect(run.source.listed, ONCE)
    taken_out = TakenDown()
    learn_port(observer)
    if head in reached:
        reached += run.source.unlisted_workers()
        with head.tolerating():
            taken_out = taken_down.read(head)
    samples = start_sampling(observer, reached if with_use else [])
    seen = observer.survey(reached, Depth.TASK, ONCE)
    proofs = {node: each for node, each in seen.items() if each.verdict.is_proven}
    held = confirm(run.control, proofs, ONCE)
    outcome = summarize(run, held)
    by_count = Quota.of(run.spec).outcome(held.values())
    for node in run.source.workers:
        node.record(away_until=taken_out.until.get(node.name))
    for node, each in seen.items():
        _report(node, each, by_count is Outcome.OK, taken_out)
    if with_use:
        _report_use(run, seen, samples)
    rows = {row.name: row for row in run.reporter.report().nodes}
    usage = {node: used for node in seen if (used := rows[node.name].usage)}
    for feature in run.features:
        feature.report_status(seen, usage)
    if run.spec.pool and head in proofs and by_count is Outcome.FAILED:
        pending = tuple(n.name for n in run.reporter.report().nodes if n.state is State.PENDING)
        message = f"fewer workers have joined than the {run.spec.min_workers} needed"
        fix = "Pending jobs join by themselves; `sshcluster watch` submits those that are missing."
        run.reporter.note(Finding("queue", "error", pending, message, fix, "status"))
    return outcome, held


def _report(node: Node, seen: Observation, is_complete: bool, taken_out: TakenDown) -> None:
    if seen.health is Health.BROKEN:
        node.fail(seen.error)
    elif seen.health is Health.ABSENT:
        node.record(state=State.SPARE if is_complete else State.STOPPED)
        node.say("stopped")
        error = seen.error
        if node.name in taken_out.workers:
            fix = f"`sshcluster restart {node.name}` brings it back."
            error = HostError("not-running", f"it was {taken_out.describe(node.name)}", fix)
        if not is_complete:
            node.reporter.note(error.finding(node.name, "status"))


def _report_use(run: Run, seen: Mapping[Node, Observation], samples: Samples) -> None:
    head = run.head
    ask = run.observer.prover
    working = [head] if head in seen and seen[head].verdict.is_proven else []

    def look(_: Node) -> tuple[list[RayNode], list[Driver]]:
        has_queue = queue_note(run.spec.identity) in seen[head].snapshot.notes
        drivers = with_submitted(run, ask().jobs()) if has_queue else ask().jobs()
        return ask().nodes(with_use=True), drivers

    answers = on_each(working, "status", look, ONCE)
    listing, drivers = answers.get(head, ([], []))
    run.reporter.describe(jobs=tuple(driver.description for driver in drivers))
    for node in (node for node in seen if not node.spec.shares_host):
        own = [each for each in listing if each.address in node.facts.addresses]
        if own and not any(each.alive for each in own):
            latest = max(own, key=lambda each: each.generation)
            node.record(death_reason=latest.death_reason or "Ray gives no reason")
    entries = ((node, each.verdict.listed) for node, each in seen.items())
    with_use = {each.node_id: each for each in listing}
    listed = {node: with_use.get(entry.node_id, entry) for node, entry in entries if entry}
    loads = measure_usage(samples, listed, drivers)
    run.reporter.note(*insight.conclusions(run.reporter.report().nodes, loads))
