"""A later release has to find what this one leaves on nodes, so these values never change."""

import hashlib
from types import SimpleNamespace

from sshcluster.cluster import intent, launch, roster
from sshcluster.cluster.session import Session

from sshcluster.events import Operator
from sshcluster.probes.host import HostFacts
from sshcluster.quoting import BOOTSTRAP
from sshcluster.remote.process import ProcessPipe
from sshcluster.schedulers.job_queue import JobQueue


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_the_marks_in_rays_environment(read):
    spec = read("cluster_name: lab")
    variables = launch.variables(spec, spec.workers[0], None)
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
    session = Session(read("cluster_name: lab"), Operator(lambda _: None), lambda _: link)
    session.head.facts = HostFacts("Linux", "pc1 machine-id", "", {}, None, (), (0, 0))

    assert intent.read(session, session.head) == intent.Intent(out=frozenset({"pc3"}))
    [removed] = roster.connect_removed(session)
    assert (str(removed.spec.login), removed.spec.login.jump) == ("bob@old:2222", "gate")
    for node in session.nodes:
        node.host.close()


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
