"""A running node against the settings that the file now has for it."""

from dataclasses import replace

import pytest

from sshcluster.cluster.checks.host_settings import check_applied
from sshcluster.config.ray_variables import ray_variables
from tests.observations import ENTRY

BEFORE = "{cpus: 2, resources: {a b: 0.5}, labels: {room: b12}}"
OFFERED = {"CPU": 2.0, "a b": 0.5, "memory": 1e9, "from-a-flag": 1.0}
LISTED = replace(ENTRY, resources=OFFERED, labels={"room": "b12", "ray.io/node-id": "id"})


@pytest.mark.parametrize(
    ("now", "difference"),
    [
        (BEFORE, None),
        (BEFORE.replace("cpus: 2", "cpus: 2, gpus: 0"), None),
        (BEFORE.replace("0.5", "0.50001"), None),
        (BEFORE.replace("cpus: 2", "cpus: 0"), "CPU is 2, not 0"),
        (BEFORE.replace("0.5", "0.5, camera: 1"), "camera is 0, not 1"),
        (BEFORE.replace("b12", "c3"), "the label room is 'b12', not 'c3'"),
        (BEFORE.replace("b12", "b12, rack: x"), "it lacks the label rack"),
        (BEFORE.replace("cpus: 2,", ""), "resources.CPU is still set"),
        (BEFORE.replace("room: b12", ""), "labels.room is still set"),
    ],
)
def test_what_was_changed_since_the_start_is_an_error(read, now, difference):
    def cluster(settings):
        ours = f"sshcluster: {{hosts: {{pc2: {settings}}}}}"
        return read(f"provider: {{type: local, head_ip: pc1, worker_ips: [pc2], {ours}}}")

    earlier = cluster(BEFORE)
    variables = ray_variables(earlier, earlier.workers[0], None)
    found = check_applied(cluster(now).workers[0], LISTED, variables)
    said = [(each.severity, each.message.partition(": ")[2]) for each in found]
    assert said == ([("error", difference)] if difference else [])
