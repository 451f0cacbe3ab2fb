"""`verify`: pre-flight alone."""

from sshcluster.base.model import Outcome, State
from sshcluster.cluster.engine.parallel import connect
from sshcluster.cluster.reconcile.preflight import preflight
from sshcluster.cluster.reconcile.provision import missing_sources
from sshcluster.cluster.run import Run
from sshcluster.features.environment.ship import Shipping, ship


def verify(run: Run) -> Outcome:
    run.reporter.note(*missing_sources(run.spec))
    count = 1 + run.spec.max_workers
    for node in run.source.listed[count:]:
        node.record(state=State.SPARE)
    reached = connect(run.source.listed[:count])
    shipped, fit = ship(run.head, reached, None, Shipping(sends=False), run.source.home_hosts)
    launches = preflight(run.observer, fit, shipped, setup_has_run=False)
    if run.head in launches:
        run.source.check(launches[run.head].environment, None, shipped)
    return run.reporter.outcome
