"""Grid Engine, in its Sun, Son of and Altair forms."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from sshcluster.base import quoting
from sshcluster.base.model import PoolSpec
from sshcluster.cluster.schedulers.base import Commands, Listed, QueueState, Scheduler

_TAGS = ("JB_job_number", "JB_name", "state", "queue_name")
_LETTERS: dict[str, QueueState] = {"d": "ending", "E": "error", "r": "running", "t": "running"}
_VISIBLE_GPUS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class GridEngine(Scheduler):
    submitter = "qsub"
    canceller = "qdel"
    job_variable = "JOB_ID"
    temp_dir = "$TMPDIR"  # which it removes itself, as its SIGKILL reaches the agent too
    query = 'qstat -xml -u "$(id -un)"'

    def allocation(self, env: Mapping[str, str]) -> dict[str, int]:
        if self.job_variable not in env or "NSLOTS" not in env:
            return {}
        if "PE_HOSTFILE" not in env:
            return {env["HOSTNAME"]: int(env["NSLOTS"])}
        slots: Counter[str] = Counter()
        for host, count, *_ in map(str.split, Path(env["PE_HOSTFILE"]).read_text().splitlines()):
            slots[host] += int(count)
        return dict(slots)

    def launchers(self, env: Mapping[str, str], agents: Commands) -> Commands:
        _, *others = agents  # we are on the first
        qrsh = ["env", *(f"-u{name}" for name in _about_this_host(env)), "qrsh", "-inherit", "-V"]
        return agents | {host: [*qrsh, host, quoting.join(agents[host])] for host in others}

    def launcher_env(self, env: Mapping[str, str]) -> dict[str, str]:
        # -V breaks a value of several lines, such as the function `module`.
        return {name: value for name, value in env.items() if "\n" not in value}

    def directives(self, pool: PoolSpec) -> list[str]:
        lines = ["-S /bin/bash", "-r n"]
        if pool.cpus > 1:
            lines.append(f"-pe {pool.parallel_environment} {pool.cpus}")
        # These two are for each slot. h_vmem would become `ulimit -v`, which Ray overruns.
        if pool.memory:
            lines.append(f"-l mem_free={pool.memory // pool.cpus >> 20}M")
        if pool.gpus:  # rounded down, or the slots together would ask for too much
            lines.append(f"-l gpu={1000 * pool.gpus // pool.cpus / 1000:g}")
        if pool.queue:
            lines.append(f"-q {pool.queue}")
        return [f"#$ {line}" for line in (*lines, *pool.directives)]

    def submit(self, pool: PoolSpec, name: str, seconds: int, only_test: bool) -> str:
        how = "-w v" if only_test else "-terse"
        command = f"qsub {how} -N {name} -l h_rt={seconds} -cwd -j y -o '$JOB_ID.out'"
        if pool.gpus and pool.cpus > 1:  # some sites count GPUs for each job or host instead
            rule = f'($1 == "gpu" || $2 == "gpu") && $6 != "YES" {{print "-l gpu={pool.gpus}"}}'
            command += f" $(qconf -sc | awk '{rule}')"
        return command

    def parse(self, answer: str) -> list[Listed]:
        try:
            root = ElementTree.fromstring(answer[answer.find("<job_info") :])
        except ElementTree.ParseError as error:
            raise ValueError(error) from error
        found = []
        for job in root.iter("job_list"):
            id, name, letters, queue = (job.findtext(tag) or "" for tag in _TAGS)
            states = [state for letter, state in _LETTERS.items() if letter in letters]
            state: QueueState = states[0] if states else "pending"
            reason = "held" if "h" in letters else ""
            found.append(Listed(id, name, state, queue.partition("@")[2], reason))
        return found

    def why_waiting(self, job: Listed) -> str | None:
        number = quoting.quote(job.id)
        if job.state == "error":
            return f"qstat -j {number} | sed -n 's/^error reason[^:]*: *//p'"
        return f"qalter -w p {number} | sed 's/^Job [0-9]* //'"


def _about_this_host(env: Mapping[str, str]) -> list[str]:
    """The variables that name what was granted here. Each other host has its own grant."""
    grants = [name for name in env if name.startswith("SGE_HGR_")]
    has_gpus = any("gpu" in name.lower() for name in grants)
    return [*grants, *_VISIBLE_GPUS] if has_gpus else grants
