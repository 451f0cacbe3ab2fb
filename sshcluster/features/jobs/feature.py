"""Submitted jobs. Their commands are `submit` and `jobs`; this is their part in the others."""

import os
import re
from collections.abc import Mapping, Sequence

from sshcluster.base import paths
from sshcluster.base.amounts import counted, size
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.parallel import ONCE, on_each
from sshcluster.cluster.feature import Cleaning, Feature
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.services import Service
from sshcluster.features.jobs.records import read_records
from sshcluster.features.jobs.service import dispatcher, queue_note
from sshcluster.features.keep_alive.folder import keeper_name


class Jobs(Feature):
    def services(self, seen: Observation) -> Sequence[Service]:
        cluster = self.spec.identity
        if not (seen.is_head and seen.raylets and queue_note(cluster) in seen.snapshot.notes):
            return ()
        return [dispatcher(seen, cluster, keeper_name(self.head.facts.place, cluster))]

    def clean(self, cleaning: Cleaning) -> Mapping[Node, str]:
        """Results are never removed here. The user is told how much they hold."""
        asked = on_each({self.head} & {*cleaning.nodes}, "clean", _finished_sizes, ONCE)
        if not (sizes := asked.get(self.head)):
            return {}
        held = f"{counted(len(sizes), 'finished job')} left {size(sum(sizes.values()))}"
        largest = max(sizes, key=lambda job: sizes[job])
        how = f"`sshcluster jobs --rm {largest}` removes the largest"
        return {self.head: f"{held} in {paths.JOBS}; {how}"}


def _finished_sizes(head: Node) -> dict[str, int]:
    """In bytes, by the job's id."""
    if not (shell := head.runtime.current()):
        return {}
    result = shell.run(f"cd {paths.JOBS} && du -0sB1 -- */ 2>/dev/null", head.timeouts.setup)
    rows = re.findall(r"(\d+)\t([^\0]*)/\0", os.fsdecode(result.output))
    running = {
        record.id for record in read_records(shell, keeper="") if record.pid or record.is_waiting
    }
    return {name: int(length) for length, name in rows if name not in running}
