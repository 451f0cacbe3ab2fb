"""SLURM 20.11 or later."""

import math
import re
import subprocess
from collections.abc import Iterator, Mapping

from sshcluster.base import quoting
from sshcluster.base.model import PoolSpec
from sshcluster.cluster.schedulers.base import Commands, Listed, QueueState, Scheduler
from sshcluster.config import hosts
from sshcluster.config.pool import slurm_cluster

# Any other state is that of a job that waits, is held or is suspended.
_RUNNING = re.compile("RUNNING|CONFIGURING|POWER_UP_NODE|RESIZING|SIGNALING|UPDATE_DB")
_ENDING = re.compile(
    "COMPLETING|STAGE_OUT|REVOKED|COMPLETED|CANCELLED|FAILED|TIMEOUT|DEADLINE|PREEMPTED"
    "|BOOT_FAIL|NODE_FAIL|OUT_OF_MEMORY"
)
# srun would take these, which describe the whole job or another step, as options for our one task.
_NOT_FOR_ONE_TASK = re.compile(
    r"SRUN_|SLURM_(NTASKS|NPROCS|CPUS_PER_|TRES_|GPUS|GPU_BIND|MEM_PER_GPU|CPU_BIND"
    r"|DISTRIBUTION|HINT|LABELIO|UNBUFFEREDIO|STD(IN|OUT|ERR)MODE|EXPORT_ENV)"
)
# --mem=0 is all of the job's memory, even where an srun around us holds it.
_ONE_TASK = "--nodes=1 --ntasks=1 --overlap --whole --mem=0 --cpu-bind=none --mpi=none --export=ALL"


class Slurm(Scheduler):
    submitter = "sbatch"
    canceller = "scancel"
    job_variable = "SLURM_JOB_ID"
    temp_dir = "/tmp"
    query = "squeue --all --noheader --me --format='job|%i|%T|%N|%r|%j'"

    def allocation(self, env: Mapping[str, str]) -> dict[str, int]:
        found: dict[str, int] = {}
        for suffix in _components(env) if self.job_variable in env else ():
            names = hosts.expand_list(env[f"SLURM_JOB_NODELIST{suffix}"])
            runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env[f"SLURM_JOB_CPUS_PER_NODE{suffix}"])
            counts = (int(cpus) for cpus, times in runs for _ in range(int(times or 1)))
            for host, cpus in zip(names, counts, strict=True):
                found.setdefault(host, cpus)
        return found

    def is_first_task(self, env: Mapping[str, str]) -> bool:
        return env.get("SLURM_PROCID", "0") == "0"

    def launchers(self, env: Mapping[str, str], agents: Commands) -> Commands:
        """srun starts the head's agent too, since under salloc we are on a login node."""
        found: Commands = {}
        for group, suffix in enumerate(_components(env)):
            for host, memory, options in _grants(env[f"SLURM_JOB_ID{suffix}"]):
                argv = ["srun", *_ONE_TASK.split(), f"--nodelist={host}", *options]
                if suffix:
                    argv.append(f"--het-group={group}")
                found.setdefault(host, [*argv, *agents[host], f"--memory={memory}"])
        return found

    def launcher_env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in env.items() if not _NOT_FOR_ONE_TASK.match(name)}

    def directives(self, pool: PoolSpec) -> list[str]:
        lines = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={pool.cpus}", "--no-requeue"]
        if pool.memory:
            lines.append(f"--mem={pool.memory >> 20}M")
        if pool.gpus:
            lines.append(f"--gres=gpu:{pool.gpus}")
        if pool.queue:
            lines.append(f"--partition={pool.queue}")
        return [f"#SBATCH {line}" for line in (*lines, *pool.directives)]

    def prelude(self, pool: PoolSpec) -> str:
        """squeue and scancel have to ask the cluster that sbatch chooses, and filter nothing."""
        return (
            f"unset ${{!SQUEUE_*}} ${{!SCANCEL_*}}; named={quoting.quote(slurm_cluster(pool))}\n"
            "named=${SLURM_CLUSTERS:-${SBATCH_CLUSTERS:-$named}}\n"
            "[[ -z $named ]] || export SLURM_CLUSTERS=${named%%,*}"
        )

    def submit(self, pool: PoolSpec, name: str, seconds: int, only_test: bool) -> str:
        how = "--test-only" if only_test else "--parsable"
        output = "--output=%j.out --error=%j.out --open-mode=append"
        return f"sbatch {how} --job-name={name} --time={math.ceil(seconds / 60)} {output}"

    def parse(self, answer: str) -> list[Listed]:
        rows = (line.split("|", 5)[1:] for line in answer.splitlines() if line.startswith("job|"))
        return [
            Listed(id, name, _state(state), host, "" if why == "None" else why)
            for id, state, host, why, name in rows
        ]


def _state(name: str) -> QueueState:
    if _RUNNING.fullmatch(name):
        return "running"
    return "ending" if _ENDING.fullmatch(name) else "pending"


def _components(env: Mapping[str, str]) -> list[str]:
    """The suffix of the variables for each part of a heterogeneous job."""
    return [f"_HET_GROUP_{group}" for group in range(int(env.get("SLURM_HET_SIZE", 0)))] or [""]


def _grants(job: str) -> Iterator[tuple[str, int, list[str]]]:
    """Each host with its memory, and srun's options for its GPUs. No variable tells these."""
    argv = ["scontrol", "--details", "show", "job", job]
    shown = subprocess.check_output(argv, errors="replace", timeout=60)
    # The first id of an array or a heterogeneous job shows the others too.
    record = f"\n{shown}".partition(f"\nJobId={job} ")[2].partition("\nJobId=")[0]
    per_node = re.sub("gres[:/]", "", "".join(re.findall(r" TresPerNode=(\S+)", record)))
    for names, megabytes, gres in re.findall(r" Nodes=(\S+) .* Mem=(\d+) GRES=(\S*)", record):
        gpus = sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,]+:)?(\d+)\(", gres)))  # gpu:a100:2(
        options = []
        # A step inherits the job's request, which suits one task only if it was for each node.
        if gpus and not re.search(r"\bgpu\b", per_node):
            options.append(f"--gpus={gpus}")  # --gres is refused if another node has fewer
            if per_node:  # it now inherits nothing
                options.append(f"--gres={per_node}")
        for host in hosts.expand_list(names):
            yield host, int(megabytes) << 20, options
