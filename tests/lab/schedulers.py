"""Debian's SLURM and Grid Engine on test hosts: the head submits, and w1 and w2 compute."""

import os
import re
from types import SimpleNamespace

import yaml

from sshcluster.base.quoting import BOOTSTRAP
from sshcluster.remote.process import ProcessPipe
from sshcluster.remote.shell import Shell
from tests.lab.cluster import BARE_RAY, Cluster
from tests.lab.hosts import poll

# Its workers take neither a temp dir nor names for their sockets.
SLOTS = 4
_SLURM = f"""\
ClusterName=lab
SlurmctldHost=head
SlurmUser=root
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
SlurmctldLogFile=/tmp/slurmctld.log
SlurmdLogFile=/tmp/slurmd.log
KillWait=10
GresTypes=gpu
NodeName=w[1-2] CPUs={SLOTS} RealMemory=8000 Gres=gpu:a100:4
PartitionName=all Nodes=ALL Default=YES
"""
_PARALLEL = """\
pe_name {name}
slots 99
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule {rule}
control_slaves TRUE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
"""


def shell_on(host):
    """For the tests that drive a queue or an agent without the cost of a Ray."""
    link = SimpleNamespace(spawn=lambda: ProcessPipe(host.argv(BOOTSTRAP)), close=lambda: None)
    return Shell(lambda: link, 30, 60)


def pool_file(folder, **settings):
    ours = {"scheduler": {"workers": 1, "walltime": "1:00:00", **settings}}
    provider = {"type": "local", "head_ip": "head", "sshcluster": ours}
    (folder / "pool.yaml").write_text(yaml.safe_dump({"provider": provider}))
    return str(folder / "pool.yaml")


class Scheduler:
    def __init__(self, lab, ray=BARE_RAY):
        self.lab, self.head, self.nodes = lab, lab["head"], [lab["w1"], lab["w2"]]
        self.hosts = [self.head, *self.nodes]
        for host in self.hosts:
            host.sh(f"sed -i 's/^127.0.1.1/{host.address}/' /etc/hosts", "root")
        for host in self.nodes:
            host.attach(self.head.home(), "/home/lab")
        (self.head.home() / "env").symlink_to(ray)
        self.start()

    def pool(self, **settings):
        """A cluster whose workers all come from this queue."""
        cluster = Cluster(self.lab, workers=0, ray=(self.head.home() / "env").readlink())
        del cluster.config["provider"]["worker_ips"]
        cluster.config["head_start_ray_commands"][-1] += " --num-cpus=0"
        defaults = {"type": self.name, "walltime": "1:00:00", "poll": 2}
        cluster.settings["scheduler"] = defaults | settings
        return cluster

    def batch(self, script, *options, directives=""):
        """Submits a script that has Ray's environment and sshcluster, and returns the job's id."""
        name = f"batch-{os.urandom(3).hex()}.sh"
        directives = "\n".join(re.findall(r"^#(?:SBATCH|\$) .*", directives, re.M))
        prelude = f"source ~/env/bin/activate\nPATH=$PATH:{self.lab.product}/bin\n"
        self.head.write("lab", name, f"#!/bin/bash\n{directives}\n{prelude}{script}\n")
        return re.search(r"\d+", self.head.sh([*self.submit, *options, name]))[0]

    def output(self, job):
        path = self.head.home() / f"{job}.out"
        return path.read_text() if path.exists() else ""

    def wait_for(self, job, pattern):
        def seen():
            is_queued = job in self.jobs()
            found = re.search(pattern, self.output(job))
            assert found or is_queued, f"job {job} ended without {pattern!r}:\n{self.output(job)}"
            return found

        try:
            return poll(seen, f"{pattern!r} from job {job}", 180, pause=0.5)
        except AssertionError:
            print(self.output(job))
            raise

    def wait_until_gone(self, job):
        poll(lambda: job not in self.jobs(), f"job {job} to end", 240, pause=0.5)
        print(self.output(job))
        return self.output(job)

    def wait_until_idle(self):
        poll(lambda: not self.jobs(), "the queue to empty", 120, pause=0.5)

    def assert_nothing_is_left(self):
        for host in self.nodes:
            poll(lambda host=host: not host.processes(), f"{host.name} to be clean", 20)
            find = "find /tmp /dev/shm -mindepth 1 -user lab; true"
            poll(lambda host=host, find=find: not host.sh(find, "root"), "its files to go", 20)


class Slurm(Scheduler):
    name = "slurm"
    submit = ("sbatch", "--parsable", "--output=%j.out")
    two_nodes = ("--nodes=2", "--ntasks-per-node=1")

    def start(self):
        key = os.urandom(64).hex()
        for host in self.hosts:
            host.write("root", "slurm.conf", _SLURM, 0o644)
            host.sh(
                # Any device file will do for a GPU.
                "for n in 0 1 2 3; do mknod /run/gpu$n c 1 3; done"
                " && echo 'Name=gpu Type=a100 File=/run/gpu[0-3]' > /etc/slurm/gres.conf && "
                "cp slurm.conf /etc/slurm && echo CgroupPlugin=cgroup/v1 > /etc/slurm/cgroup.conf"
                f" && mkdir /run/munge && (umask 077; echo {key} > /run/munge.key) && munged "
                "--force --key-file=/run/munge.key --log-file=/tmp/munged.log --seed-file=/run/seed"
                f" && {'slurmctld' if host is self.head else 'mkdir /run/slurmd && slurmd'}",
                "root",
            )
        poll(
            lambda: self.head.sh("sinfo -ho '%D %t'", check=False) == "2 idle\n", "SLURM", pause=0.3
        )

    def jobs(self):
        return self.head.sh("squeue -ho %i").split()

    def cancel(self, job):
        self.head.sh(f"scancel {job}")

    def warn(self, job):
        self.head.sh(f"scancel --signal=USR1 {job}")

    def end_by_time_limit(self, job):
        self.head.sh(f"scontrol update job={job} EndTime=now+1", "root")


class GridEngine(Scheduler):
    name = "sge"
    submit = ("qsub", "-terse", "-cwd", "-S", "/bin/bash", "-j", "y", "-o", "$JOB_ID.out")
    two_nodes = ("-pe", "spread", "2")

    def start(self):
        for place in ("/var/lib/gridengine/default", "/var/spool/gridengine"):
            (folder := self.lab.folder / place.replace("/", "-")).mkdir()
            self.head.sh(f"cp -rT {place} {folder}", "root")
            for host in self.hosts:
                host.attach(folder, place)
        for name, rule in (("spread", "$round_robin"), ("smp", "$pe_slots")):
            self.head.write("root", name, _PARALLEL.format(name=name, rule=rule))
        self.head.sh(
            """set -e
            cd /var/lib/gridengine/default/common
            echo head > act_qmaster
            sed -i 's/^admin_user.*/admin_user none/' bootstrap
            rm /var/spool/gridengine/spooldb/*
            /usr/share/gridengine/scripts/init_cluster \\
                /var/lib/gridengine default /var/spool/gridengine/spooldb root
            sge_qmaster""",
            "root",
        )
        poll(
            lambda: self.head.sh("qconf -sh", "root", check=False) == "head\n", "qmaster", pause=0.3
        )
        self.head.sh(
            f"""set -e
            qconf -ah w1,w2; qconf -as head,w1,w2; qconf -Ap spread; qconf -Ap smp
            qconf -ssconf | sed -E 's/^(schedule_interval).*/\\1 0:0:2/; s/^(flush_.*_sec).*/\\1 1/;
                s/^(job_load_adjustments).*/\\1 NONE/' > scheduling
            qconf -Msconf scheduling
            qconf -sq | sed -E 's/^(qname).*/\\1 all.q/; s/^(hostlist).*/\\1 w1 w2/;
                s/^(slots).*/\\1 {SLOTS}/; s/^(load_thresholds).*/\\1 NONE/;
                s/^(pe_list).*/\\1 spread smp/; s/^(notify).*/\\1 0:0:5/' > queue
            qconf -Aq queue""",
            "root",
        )
        for host in self.nodes:
            host.sh("sge_execd", "root")
        poll(lambda: self.head.sh("qstat -f").count("lx-") == 2, "both execds", pause=0.3)

    def jobs(self):
        return re.findall(r"^ *(\d+) ", self.head.sh("qstat"), re.M)

    def cancel(self, job):
        self.head.sh(f"qdel {job}")
