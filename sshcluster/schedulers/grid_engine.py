"""Grid Engine, in its Sun, Son of and Altair forms."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from sshcluster import quoting
from sshcluster.model import PoolSpec
from sshcluster.schedulers.base import JobState, Listed

_LETTERS: dict[str, JobState] = {"d": "ending", "E": "error", "r": "running", "t": "running"}


class GridEngine:
    submitter = "qsub"
    canceller = "qdel"
    job_variable = "JOB_ID"
    temp_variable: str | None = (
        "TMPDIR"  # it ends a job with SIGKILL to every process, the agent too
    )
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

    def is_first_task(self, env: Mapping[str, str]) -> bool:
        return True

    def launcher(self, host: str, is_first: bool, argv: Sequence[str]) -> list[str]:
        return list(argv) if is_first else ["qrsh", "-inherit", "-V", host, quoting.join(argv)]

    def launcher_env(self, env: Mapping[str, str]) -> dict[str, str]:
        # -V breaks a value of several lines, such as the function `module`.
        return {name: value for name, value in env.items() if "\n" not in value}

    def directives(self, pool: PoolSpec) -> list[str]:
        lines = ["-S /bin/bash", "-r n"]
        lines += [f"-pe {pool.parallel_environment} {pool.cpus}"] * (pool.cpus > 1)
        # For each slot. h_vmem would become `ulimit -v`, which Ray's mappings overrun.
        lines += [f"-l mem_free={pool.memory // pool.cpus >> 20}M"] * bool(pool.memory)
        lines += [f"-l gpu={pool.gpus}"] * bool(pool.gpus)
        lines += [f"-q {pool.queue}"] * bool(pool.queue)
        return [f"#$ {line}" for line in (*lines, *pool.directives)]

    def submit(self, name: str, seconds: int, only_test: bool) -> list[str]:
        how = ["-w", "v"] if only_test else ["-terse"]
        output = ["-cwd", "-j", "y", "-o", "$JOB_ID.out"]
        return ["qsub", *how, "-N", name, "-l", f"h_rt={seconds}", *output]

    def parse(self, answer: str) -> list[Listed]:
        try:
            root = ElementTree.fromstring(answer[answer.find("<job_info") :])
        except ElementTree.ParseError as error:
            raise ValueError(error) from error
        found = []
        for job in root.iter("job_list"):
            id, name, letters, queue = (
                job.findtext(tag) or ""
                for tag in ("JB_job_number", "JB_name", "state", "queue_name")
            )
            state: JobState = next(
                (_LETTERS[each] for each in _LETTERS if each in letters), "pending"
            )
            reason = "held" if "h" in letters else ""
            found.append(Listed(id, name, state, queue.partition("@")[2], reason))
        return found

    def why_waiting(self, job: Listed) -> str | None:
        number = quoting.quote(job.id)
        if job.state == "error":
            return f"qstat -j {number} | sed -n 's/^error reason[^:]*: *//p'"
        return f"qalter -w p {number} | sed 's/^Job [0-9]* //'"
