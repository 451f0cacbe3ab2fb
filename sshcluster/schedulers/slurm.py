"""SLURM 20.11 or later."""

import math
import re
from collections.abc import Mapping, Sequence

from sshcluster.config import hosts
from sshcluster.model import PoolSpec
from sshcluster.schedulers.base import JobState, Listed

_STATES: dict[str, JobState] = {
    "RUNNING": "running",
    "CONFIGURING": "running",
    "COMPLETING": "ending",
}
# srun would take these, which describe the whole job or another step, as options for our one task.
_NOT_FOR_ONE_TASK = re.compile(
    r"SRUN_.*|SLURM_(NTASKS.*|NPROCS|CPUS_PER_.*|TRES_PER_TASK|GPUS|GPUS_PER_TASK|CPU_BIND.*"
    r"|DISTRIBUTION|HINT|LABELIO|UNBUFFEREDIO|STD(IN|OUT|ERR)MODE|EXPORT_ENV)"
)


class Slurm:
    submitter = "sbatch"
    canceller = "scancel"
    job_variable = "SLURM_JOB_ID"
    temp_variable: str | None = None
    query = "unset ${!SQUEUE_*}; squeue --all --noheader --me --format='job|%i|%T|%N|%r|%j'"

    def allocation(self, env: Mapping[str, str]) -> dict[str, int]:
        if self.job_variable not in env:
            return {}
        names = hosts.expand_list(env["SLURM_JOB_NODELIST"])
        counts = [
            int(cpus)
            for cpus, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_JOB_CPUS_PER_NODE"])
            for _ in range(int(times or 1))
        ]
        return dict(zip(names, counts, strict=True))

    def is_first_task(self, env: Mapping[str, str]) -> bool:
        return env.get("SLURM_PROCID", "0") == "0"

    def launcher(self, host: str, is_first: bool, argv: Sequence[str]) -> list[str]:
        # The head too: under salloc we are on a login node.
        place = ["--nodes=1", "--ntasks=1", f"--nodelist={host}", "--overlap", "--whole"]
        place.append("--mem=0")  # all of the job's, even where an srun around us holds it
        return ["srun", *place, "--cpu-bind=none", "--mpi=none", "--export=ALL", *argv]

    def launcher_env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in env.items() if not _NOT_FOR_ONE_TASK.fullmatch(name)}

    def directives(self, pool: PoolSpec) -> list[str]:
        lines = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={pool.cpus}", "--no-requeue"]
        lines += [f"--mem={pool.memory >> 20}M"] * bool(pool.memory)
        lines += [f"--gres=gpu:{pool.gpus}"] * bool(pool.gpus)
        lines += [f"--partition={pool.queue}"] * bool(pool.queue)
        return [f"#SBATCH {line}" for line in (*lines, *pool.directives)]

    def submit(self, name: str, seconds: int, only_test: bool) -> list[str]:
        return [
            "sbatch",
            "--test-only" if only_test else "--parsable",
            f"--job-name={name}",
            f"--time={math.ceil(seconds / 60)}",
            *("--output=%j.out", "--error=%j.out", "--open-mode=append"),
        ]

    def parse(self, answer: str) -> list[Listed]:
        rows = (line.split("|", 5)[1:] for line in answer.splitlines() if line.startswith("job|"))
        return [
            Listed(id, name, _STATES.get(state, "pending"), host, "" if why == "None" else why)
            for id, state, host, why, name in rows
        ]

    def why_waiting(self, job: Listed) -> str | None:
        return None
