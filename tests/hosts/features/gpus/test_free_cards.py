"""Real hosts, users and Ray, with stand-ins for nvidia-smi and NVML. tests/long has the keepers."""

from tests.lab.cluster import Cluster
from tests.lab.gpus import JOB, HostCards, uuid
from tests.lab.indexes import answers


def test_a_strangers_card_is_left_out_of_ray(lab):
    cluster = Cluster(lab, workers=0)
    HostCards(cluster.head).start_stranger(card=1)
    run = cluster.run("up")
    assert run.by_host("gpus") == {"head": 2}
    assert "card 1 (NVIDIA GeForce RTX 3090) is left out of Ray" in run.stderr
    assert "bob's python3" in run.stderr
    cluster.head.write("lab", "job.py", JOB)
    assert answers(cluster.head.sh("env/bin/python job.py")) == [uuid(0), uuid(2)]
