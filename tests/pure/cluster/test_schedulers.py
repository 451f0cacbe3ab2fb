"""What a pool does next, and how its settings and a job's variables are read."""

import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sshcluster.base.events import Operator
from sshcluster.base.model import Finding, Outcome, PoolSpec, Report
from sshcluster.cluster.checks import disk, limits
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.facts.prover import RayNode
from sshcluster.cluster.facts.ray_environment import Environment, Machine
from sshcluster.cluster.run import Run
from sshcluster.cluster.schedulers import SCHEDULERS
from sshcluster.cluster.schedulers.job_queue import JobQueue, Listing
from sshcluster.cluster.schedulers.pool_plan import AgentAddress, QueueJob, plan_pool
from sshcluster.cluster.sources.queue_watch import QueueWatch
from sshcluster.config import commands
from sshcluster.config.pool import seconds_of
from sshcluster.config.shared_host import in_slot

POOL = PoolSpec("slurm", 2, walltime=1000, overlap=200, template=None, submit_host=None)
FILE = "provider: {type: local, head_ip: pc1, %s sshcluster: {scheduler: {type: SGE, %s}}}\n"


def running(id, left=900, **fields):
    return QueueJob(
        id, "running", agent=AgentAddress("", 0, "", ""), seconds_left=left, node_id=id, **fields
    )


@pytest.mark.parametrize(
    ("jobs", "alive", "expected"),
    [
        ([], "", {"walltimes": [1000, 800]}),
        ([running("a"), QueueJob("b", "pending")], "a", {}),
        ([running("a"), running("b", 150)], "ab", {"walltimes": [1000]}),
        ([running("a"), running("b", 150), QueueJob("c", "pending")], "ab", {}),
        ([running("a"), running("b", 150), running("c")], "ab", {"join": "c"}),
        ([running("a"), running("b", 150), running("c")], "abc", {"retire": "b"}),
        ([running("a"), running("b", 10), QueueJob("c", "pending")], "ab", {"retire": "b"}),
        ([running("a"), running("b", is_retiring=True), running("c")], "abc", {}),
        ([running("a"), running("b", is_retiring=True), running("c")], "ac", {"cancel": "b"}),
        ([running("a"), running("b", is_current=False)], "ab", {"walltimes": [1000]}),
        ([running("a"), running("b"), QueueJob("c", "pending")], "ab", {"cancel": "c"}),
        ([running("a"), running("b"), running("c", is_cancelled=True)], "abc", {"cancel": "c"}),
        ([running("a"), QueueJob("b", "error")], "a", {"cancel": "b", "walltimes": [1000]}),
    ],
)
def test_the_next_step(jobs, alive, expected):
    plan = plan_pool(POOL, jobs, set(alive))
    steps = {k: "".join(job.id for job in getattr(plan, k)) for k in ("join", "retire", "cancel")}
    assert {k: v for k, v in (steps | {"walltimes": plan.walltimes}).items() if v} == expected


@given(st.integers(1, 300))
def test_jobs_that_begin_together_end_apart(workers):
    walltimes = plan_pool(replace(POOL, workers=workers), [], ()).walltimes
    assert len(set(walltimes)) == workers
    assert POOL.overlap < min(walltimes) <= max(walltimes) == POOL.walltime


@given(st.integers(0, 10**7))
def test_a_walltime_reads_back(seconds):
    tail = f"{seconds // 60 % 60:02}:{seconds % 60:02}"
    assert seconds_of(f"{seconds // 3600}:{tail}") == seconds
    assert seconds_of(f"{seconds // 86400}-{seconds // 3600 % 24}:{tail}") == seconds


def test_both_kinds_of_worker_are_counted(read):
    text = FILE % ("worker_ips: [pc2],", "workers: 9, walltime: 24:00:00, memory: 1.5g, cpus: 2")
    spec = read(text, max_workers=4)
    assert (spec.min_workers, spec.max_workers, spec.pool.workers) == (4, 1, 3)
    assert (spec.pool.walltime, spec.pool.overlap) == (86400, 1800)
    assert SCHEDULERS["sge"].directives(spec.pool)[2:] == ["#$ -pe smp 2", "#$ -l mem_free=768M"]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ("workers: 1", "walltime: is missing"),
        ("workers: 1, walltime: 30", "is no length of time"),
        ("workers: 1, walltime: '1:00:00', overlap: '2:00:00'", "is not shorter"),
        ("workers: 1, walltime: '1:00:00', memory: 4000", "is not a size"),
        ("workers: 1, walltime: '1:00:00', queue: \"a\\n\"", "does not match"),
        ("workers: 1, walltime: '1:00:00', directives: [\"-V\\nrm x\"]", "is not an option"),
        ("workers: 1, walltime: '1:00:00', submit_host: -oProxyCommand=x", "is not a host name"),
    ],
)
def test_bad_settings(refuse, settings, error):
    [found] = refuse(FILE % ("", settings))
    assert error in found


def test_a_jobs_hosts_and_cpus(tmp_path):
    env = {"SLURM_JOB_NODELIST": "a[08-10],b", "SLURM_JOB_CPUS_PER_NODE": "256(x3),4"}
    found = SCHEDULERS["slurm"].allocation({"SLURM_JOB_ID": "1", **env})
    assert found == {"a08": 256, "a09": 256, "a10": 256, "b": 4}
    (tmp_path / "pe").write_text("b 2 x.q@b UNDEFINED\na 1 x.q@a 0,1\nb 3 y.q@b UNDEFINED\n")
    env = {"JOB_ID": "1", "NSLOTS": "6", "PE_HOSTFILE": tmp_path / "pe"}
    assert list(SCHEDULERS["sge"].allocation(env).items()) == [("b", 5), ("a", 1)]
    assert SCHEDULERS["sge"].allocation({"JOB_ID": "of some other tool"}) == {}


@pytest.mark.parametrize(
    ("state", "names"),
    [
        ("running", "RUNNING CONFIGURING POWER_UP_NODE RESIZING SIGNALING UPDATE_DB"),
        ("pending", "PENDING SUSPENDED STOPPED EXPEDITING LAUNCH_FAILED RECONFIG_FAIL"),
        ("pending", "REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT"),
        ("ending", "COMPLETING STAGE_OUT REVOKED COMPLETED CANCELLED FAILED TIMEOUT DEADLINE"),
        ("ending", "PREEMPTED BOOT_FAIL NODE_FAIL OUT_OF_MEMORY"),
    ],
)
def test_every_state_in_slurms_manual(state, names):
    listing = "\n".join(f"job|1|{name}|w1|None|ray" for name in names.split())
    assert {job.state for job in SCHEDULERS["slurm"].parse(listing)} == {state}


@pytest.mark.parametrize(
    ("directives", "env", "cluster"),
    [
        (["--mem=1G", "--comment=a-Mb", "--cluster-constraint=x"], {}, "unset"),
        (["--clusters=gpu"], {}, "gpu"),
        (["-M old", "-A lab --cluster 'gpu'"], {}, "gpu"),
        (["-Mgpu"], {"SLURM_CLUSTERS": "login"}, "login"),  # as sbatch ranks them
        ([], {"SBATCH_CLUSTERS": "a,b"}, "a"),
    ],
)
def test_all_of_slurms_commands_go_to_one_cluster(directives, env, cluster):
    prelude = SCHEDULERS["slurm"].prelude(replace(POOL, directives=directives))
    argv = ["bash", "-c", f"{prelude}\nprintenv SLURM_CLUSTERS || echo unset"]
    assert subprocess.check_output(argv, env=env, text=True).strip() == cluster


@pytest.mark.parametrize("names", ["a,b", "all"])
def test_a_pool_in_several_clusters_gets_a_warning(read, names):
    text = FILE % ("", f"workers: 1, walltime: '1:00:00', directives: ['-M {names}']")
    assert read(text).pool.directives == (f"-M {names}",)  # Grid Engine's list for mail
    assert read(text).warnings == ()
    [found] = read(text.replace("SGE", "slurm")).warnings
    assert "name several clusters" in found.message


@pytest.mark.parametrize(
    ("ray", "expected"),
    [
        ((2, 37), ["--raylet-socket-name", "--object-store-memory"]),
        ((2, 38), ["--raylet-socket-name"]),
        ((2, 47), ["--raylet-socket-name"]),
        ((2, 48), ["flock"]),
        ((2, 54), ["flock"]),
        ((2, 55), []),
        ((), ["flock"]),
    ],
)
def test_what_each_ray_needs_to_share_a_host(read, ray, expected):
    start = str(in_slot(read(FILE % ("", "workers: 1, walltime: '1:00:00'")).pool, ray).start)
    words = ("--raylet-socket-name", "--object-store-memory", "flock")
    assert [word for word in words if word in start] == expected


def subject(ray, **fields):
    machine = Machine(64, 64, memory=10**12, free_memory=10**12, shm=10**12)
    return NodeFacts("pc", False, None, Environment("python", "3.12.1", ray, machine, **fields))


@pytest.mark.parametrize(("ray", "folder"), [("2.54.1", "/tmp/ray"), ("2.55.0", "/own")])
def test_whose_temp_dir_a_worker_takes(ray, folder):
    assert disk.temp_dir(subject(ray, flags={"--temp-dir": "/own"}), subject(ray)) == folder


def test_an_old_ray_is_told_a_jobs_share_of_the_store_by_a_flag():
    node = subject("2.37.0", variables={"RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "500000000"})
    added = {each.name: each.value for each in limits.adjustments(node)}
    assert added == {"--object-store-memory": "500000000"}


@pytest.mark.parametrize(
    ("entry", "seen"),
    [("ray start", "start A Z"), ("X=é ray start --m 'n' 2>&1 --o | cat", "start A --m n --o Z")],
)
def test_our_flags_go_around_the_users(entry, seen):
    [edited] = commands.with_flags([entry], ["A"], ["Z"])
    script = f'ray() {{ echo "$@"; }}; {edited}'
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == seen


def test_a_job_that_cannot_be_entered_does_not_starve_the_pool(read, monkeypatch):
    spec = read(FILE % ("", "workers: 3, walltime: '1:00:00'"))
    listing = Listing([running("a", 3000), running("bad", 3000)], (), {})
    monkeypatch.setattr(JobQueue, "look", lambda _: listing)
    jobs, watch = Run(spec, Operator(print), ()).source.jobs, QueueWatch(print)
    in_ray = [RayNode("a", True, "", 0, {}, None, "", "")]
    unreachable = Finding("connect", "error", ("job-bad",), "", "")
    orders = []
    for now in range(0, 3000, 60):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        orders.append(watch.allowance(jobs, spec.watch, in_ray))
        watch.collect(Report(Outcome.OK, findings=(unreachable,)))
    assert {each.most for each in orders} == {3}
    assert sum(bool(each.joining) for each in orders) == spec.watch.restarts
    assert orders[-1].given_up == ["bad"]
