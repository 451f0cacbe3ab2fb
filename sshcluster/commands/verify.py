"""`verify`: pre-flight alone."""

from sshcluster.base.model import Outcome, State
from sshcluster.cluster.engine.parallel import briefly, connect
from sshcluster.cluster.feature import InstallRequest
from sshcluster.cluster.reconcile.preflight import preflight
from sshcluster.cluster.reconcile.provision import missing_sources
from sshcluster.cluster.run import Run


def verify(run: Run) -> Outcome:
    run.reporter.note(*missing_sources(run.spec))
    count = 1 + run.spec.max_workers
    for node in run.source.listed[count:]:
        node.record(state=State.SPARE)
    reached = connect(run.source.listed[:count], briefly(run.spec.retry))
    request = InstallRequest(dry_run=True, find_required_hosts=run.source.home_hosts)
    installed = run.control.install(reached, request)
    launches = preflight(run.control, installed.nodes, installed, setup_has_run=False)
    if run.head in launches:
        run.source.check(launches[run.head].environment, None, installed)
        run.control.send_files(launches, request)
    return run.reporter.outcome
