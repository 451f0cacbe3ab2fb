"""What `up` and `status` end with: how to connect, and the outcome."""

from dataclasses import replace

from sshcluster.base import threads
from sshcluster.base.model import Finding, Outcome
from sshcluster.cluster.checks import auth, host_settings
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.raylet import python_of
from sshcluster.cluster.observe.judge import lost_error
from sshcluster.cluster.observe.paths import prove_paths
from sshcluster.cluster.plan.quota import Quota
from sshcluster.cluster.reconcile.loop import Proofs
from sshcluster.cluster.run import Run
from sshcluster.config.hosts import split_address
from sshcluster.config.ray_variables import STORAGE_VARIABLE


def summarize(run: Run, proofs: Proofs) -> tuple[Outcome, Proofs]:
    """The outcome, and the proofs that it rests on."""
    asked = on_each({run.head} & proofs.keys(), "prove", lambda _: _ask_ray(run, proofs))
    held = {node: seen for node, seen in asked.get(run.head, {}).items() if seen.verdict.is_proven}
    outcome = Quota.of(run.spec).outcome(held.values())
    for node, seen in held.items():
        assert seen.verdict.listed is not None
        for finding in host_settings.check_applied(
            node.spec, seen.verdict.listed, seen.raylets[0].env
        ):
            run.reporter.note(finding)
            outcome = Outcome.FAILED
    return outcome, held


def _ask_ray(run: Run, proofs: Proofs) -> Proofs:
    """The proofs that Ray's list still bears out."""
    head = run.head
    prover = run.observer.prover()
    about = threads.background(prover.about)
    for node, error in prove_paths(run.observer, proofs).items():
        node.begin("prove")
        node.fail(error)
        proofs = {other: proof for other, proof in proofs.items() if other is not node}
    if head not in proofs:
        return proofs
    listing = prover.nodes()
    (version, checks_tokens) = about.result()
    proofs = {
        node: replace(proof, listing=listing, allows_strays=True) for node, proof in proofs.items()
    }
    for node in (node for node, proof in proofs.items() if not proof.verdict.is_proven):
        node.fail(lost_error())
    nodes = [*run.source.listed, *run.source.supplied]
    if all(node.is_reached for node in nodes):
        known = {address for node in nodes for address in node.facts.addresses}
        known.update(filter(None, (proof.address for proof in proofs.values())))
        if strangers := sorted({each.address for each in listing if each.alive} - known):
            message = "Ray has this node, but the file does not"
            fix = "Add it to worker_ips, or run `ray stop` on it."
            run.reporter.note(Finding("unlisted-node", "warning", tuple(strangers), message, fix))
    if not checks_tokens and run.spec.auth_mode != "disabled":
        head.check([auth.open_cluster(head.name, version)])
    if run.spec.storage and not proofs[head].storage:
        message = "Ray was started before the file had `storage`, so jobs do not get it"
        head.warn("storage", message, "`sshcluster up` restarts it.")
    raylet = proofs[head].raylets[0]
    address = raylet.option("--gcs-address") or ""
    run.reporter.describe(
        address=address,
        ray_port=split_address(address)[1],
        python=python_of(raylet),
        ray_version=version,
        storage=proofs[head].storage.get(STORAGE_VARIABLE),
        tls={name: value for name, value in raylet.env.items() if "_TLS" in name},
    )
    return proofs
