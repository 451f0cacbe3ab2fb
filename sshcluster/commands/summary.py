"""What `up` and `status` end with: how to connect, and the outcome."""

import re

from sshcluster.base import threads
from sshcluster.base.model import Finding, Outcome
from sshcluster.cluster.checks import auth, host_settings
from sshcluster.cluster.engine.parallel import on_each
from sshcluster.cluster.facts.raylet import python_of
from sshcluster.cluster.plan.quota import Quota
from sshcluster.cluster.reconcile.progress import Proofs
from sshcluster.cluster.run import Run
from sshcluster.config.hosts import split_address


def summarize(run: Run, proofs: Proofs) -> Outcome:
    if run.head not in proofs or not on_each([run.head], "prove", lambda _: _describe(run, proofs)):
        return Outcome.FAILED
    for feature in run.features:
        feature.report(proofs[run.head])
    unapplied = [
        finding
        for node, seen in proofs.items()
        if (listed := seen.verdict.listed)
        for finding in host_settings.check_applied(node.spec, listed, seen.variables)
    ]
    run.reporter.note(*unapplied)
    return Outcome.FAILED if unapplied else Quota.of(run.spec).outcome(proofs.values())


def _describe(run: Run, proofs: Proofs) -> None:
    head = run.head
    prover = run.observer.prover()
    about = threads.background(prover.about)  # in one round trip with the list
    nodes = [*run.source.listed, *run.source.supplied]
    if all(node.is_reached for node in nodes):
        known = {address for node in nodes for address in node.facts.addresses}
        known.update(filter(None, (proof.address for proof in proofs.values())))
        if strangers := sorted({each.address for each in prover.nodes() if each.alive} - known):
            message = "Ray has this node, but the file does not"
            fix = "Add it to worker_ips, or run `ray stop` on it."
            run.reporter.note(Finding("unlisted-node", "warning", tuple(strangers), message, fix))
    version, checks_tokens = about.result()
    if not checks_tokens and run.spec.auth_mode != "disabled":
        head.check([auth.open_cluster(head.name, version)])
    raylet = proofs[head].raylets[0]
    address = raylet.option("--gcs-address") or ""
    run.reporter.describe(
        address=address,
        ray_port=split_address(address)[1],
        python=python_of(raylet),
        ray_version=version,
        tls={name: value for name, value in raylet.env.items() if re.match("RAY_.*TLS", name)},
    )
