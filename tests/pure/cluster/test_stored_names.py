"""A later release has to find what this one leaves on nodes, so these values never change."""

import hashlib
from types import SimpleNamespace

from sshcluster.base.quoting import BOOTSTRAP
from sshcluster.cluster.engine.node import Node
from sshcluster.cluster.engine.reporter import Reporter
from sshcluster.cluster.facts.host import HostFacts
from sshcluster.cluster.notes import taken_down, workers
from sshcluster.cluster.schedulers.job_queue import JobQueue
from sshcluster.config.ray_variables import ray_variables
from sshcluster.remote.process import ProcessPipe


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_the_marks_in_rays_environment(read):
    spec = read("cluster_name: lab")
    variables = ray_variables(spec, spec.workers[0], None)
    assert variables["SSHCLUSTER_CLUSTER"] == "lab@pc1:6379"
    assert variables["SSHCLUSTER_HOST"] == "pc2"


def test_the_notes_on_the_head(read, tmp_path):
    (notes := tmp_path / ".local/state/sshcluster").mkdir(parents=True)
    owner = "lab@pc1:6379\0pc1 machine-id"
    (notes / f"intent-{sha256(owner + chr(0) + 'head')[:20]}").write_text("out pc3\n")
    (notes / f"workers-{sha256(owner)[:20]}").write_text(
        '{"name": "old", "login": "bob@old:2222", "key": null, "jump": "gate"}\n'
    )
    env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    link = SimpleNamespace(spawn=lambda: ProcessPipe(BOOTSTRAP, env), close=lambda: None)
    spec = read("cluster_name: lab")
    head = Node(spec.head, spec, lambda: link, Reporter(spec, print))
    head._facts = HostFacts("Linux", "pc1 machine-id", "", {}, None, (), (0, 0))

    assert taken_down.read(head) == taken_down.TakenDown(workers=frozenset({"pc3"}))
    workers.update(head, may_run=(), stopped=())
    [removed] = workers.removed(head)
    assert (str(removed.login), removed.login.jump) == ("bob@old:2222", "gate")
    workers.update(head, may_run=(), stopped=["old"])
    assert workers.removed(head) == []
    head.host.close()


def test_the_name_of_a_pools_jobs_and_folder(read):
    spec = read("""
        cluster_name: lab
        provider:
          type: local
          head_ip: pc1
          sshcluster: {scheduler: {type: slurm, workers: 1, walltime: "1:00:00"}}
    """)
    queue, prefix = JobQueue(spec, None), f"ray-{sha256('lab@pc1:6379')[:8]}-"
    assert queue.folder == f"~/.local/state/sshcluster/{prefix}pool"
    assert f"--job-name={prefix}" in queue.submission(60)
