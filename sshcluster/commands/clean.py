"""`clean`: each feature removes what it no longer needs on the nodes."""

from collections import defaultdict

from sshcluster.base.model import Outcome
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, connect
from sshcluster.cluster.feature import Cleaning
from sshcluster.cluster.run import Run


def clean(run: Run, dry_run: bool) -> Outcome:
    reached = connect(run.source.listed, ONCE)
    cleaning = Cleaning(reached, dry_run, lambda: run.lock("clean", dry_run), run.source.home_hosts)
    lines = defaultdict[Node, list[str]](list)
    for feature in run.features:
        for node, line in feature.clean(cleaning).items():
            lines[node].append(line)
            node.record(plan=tuple(lines[node]))
    return run.reporter.outcome
