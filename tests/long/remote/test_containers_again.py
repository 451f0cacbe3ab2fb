"""A running cluster whose container changes, on Debian's docker and on rootless podman."""

import pytest

from tests.lab.cluster import BARE_RAY
from tests.lab.containers import cluster_in_containers, inside, listed


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_up_again_changed_and_down(lab, image_archive, engine):
    cluster = cluster_in_containers(lab, image_archive, engine, BARE_RAY, dashboard=False)
    head, worker = cluster.hosts
    python = f"{engine} exec -i box {BARE_RAY}/bin/python"

    cluster.run("up")
    cluster.assert_whole(python=python)
    first = {host: listed(host, engine) for host in cluster.hosts}
    assert inside(worker, engine, "cat ~/code/main.py /made-on-head") == "onebuilt\n"
    assert cluster.start("exec", "cat /made-on-head").finish(0).stdout == "built\n"

    cluster.config["docker"]["worker_run_options"] = ["-e WHO=else"]
    cluster.run("up", "-y")
    cluster.assert_whole(python=python)
    assert listed(head, engine) == first[head]
    assert listed(worker, engine)["box"] != first[worker]["box"]
    assert inside(worker, engine, "ls -d /only-once; echo $WHO") == "/only-once\nelse\n"

    cluster.run("down")
    for host in cluster.hosts:
        assert listed(host, engine) == {}
        assert host.pids("raylet") == []
