"""This cluster's jobs in a queue, and their folder in the home that the queue's nodes share."""

import contextlib
import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sshcluster.base import paths, quoting, script_output
from sshcluster.base.certificates import issue
from sshcluster.base.credential import Credential
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError, TransientError, UnreachableError
from sshcluster.base.model import ClusterSpec
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.facts.processes import AGENT_NAME
from sshcluster.cluster.schedulers import SCHEDULERS
from sshcluster.cluster.schedulers.base import LONGEST_TEMP, Listed
from sshcluster.cluster.schedulers.pool_plan import AgentAddress, QueueJob
from sshcluster.remote.agent_link import AgentLink
from sshcluster.remote.link import Link
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import Result, Shell, clean_lines
from sshcluster.remote.tls_pipe import TlsPipe

_SCRIPTS = Scripts(__file__)
_SOON_SECONDS = 600
# Queued jobs run the newest agent.py, so its options stay. ID.door holds the agent's address.
_JOB_SCRIPT = """\
#!/bin/bash
{directives}
# The agent runs the start commands, lets sshcluster in, and cleans up. $1 is the job's length.
python={python}
"$python" -c '' || python=python3
temp={temp}
[[ $temp == /* && ${{#temp}} -le {longest} ]] || temp=/tmp
exec "$python" -I agent.py {name} --seconds="$1" --folder='~' \\
    --temp="${{RAY_TMPDIR:-$temp}}/ray-$RANDOM$((${job} % 1000))" --door="$PWD/${job}.door" \\
    --start="$PWD/{start}" {options}
"""


@dataclass(frozen=True)
class Listing:
    jobs: Sequence[QueueJob]
    ended: Sequence[str]  # gone from the queue
    failures: Mapping[str, list[str]]  # the output of those that ended at once, or early
    had_started: Collection[str] = ()  # those of them in which Ray did run


class JobQueue:
    def __init__(self, spec: ClusterSpec, shell: Shell) -> None:
        assert spec.pool is not None
        self._pool = spec.pool
        self._scheduler = SCHEDULERS[spec.pool.type]
        self._shell = shell
        self._timeouts = spec.timeouts
        # A job is known by its name alone, so any machine with the file can find and cancel it.
        self._prefix = f"ray-{digest(spec.identity, length=8)}-"
        self._name = self._prefix + digest(*self._scheduler.directives(spec.pool), length=4)
        self._start_file = f"{self._name}.start"
        self.folder = f"{paths.STATE}/{self._prefix}pool"

    def job_script(self, python: str, head_address: str) -> str:
        """`python` is a shell word."""
        pool = self._pool
        options = [f"--head={head_address}", f"--cpus={pool.cpus}", f"--memory={pool.memory}"]
        return _JOB_SCRIPT.format(
            directives="\n".join(self._scheduler.directives(pool)),
            python=python,
            temp=self._scheduler.temp_dir,
            longest=LONGEST_TEMP,
            name=AGENT_NAME,
            job=self._scheduler.job_variable,
            start=self._start_file,
            options=quoting.join(options),
        )

    def submission(self, seconds: int) -> str:
        command = self._scheduler.submit(self._pool, self._name, seconds, only_test=False)
        return f"{command} job.sh {seconds}"

    def test(self, job_script: str) -> None:
        """Ask the scheduler whether it would take such a job."""
        command = self._scheduler.submit(self._pool, self._name, self._pool.walltime, True)
        result = self._run(f"printf %s {quoting.quote(job_script)} | {command}")
        self._checked(result, "would refuse the job")

    def install(self, job_script: str, start_script: str) -> None:
        agent = _SCRIPTS.text("agent.py")
        authority, certificate, key = issue(secrets.token_hex(32))
        files = {"agent.pem": certificate + key + authority, "agent.py": agent}
        self._write({**files, "job.sh": job_script, self._start_file: start_script})

    def submit(self, walltimes: Sequence[int]) -> list[str]:
        """The empty output file is how a job that vanishes without a word is noticed."""
        lines = (
            f"id=$({self.submission(seconds)}) || exit; id=${{id##*$'\\n'}}; id=${{id%%[^0-9]*}}; "
            ': >>"$id.out"; echo "submitted $id"'
            for seconds in walltimes
        )
        script = f"cd {quoting.quote_path(self.folder)} || exit\n" + "\n".join(lines)
        result = self._checked(self._run(script, len(walltimes)), "refused the job")
        return re.findall(r"^submitted (\d+)$", "\n".join(result.lines), re.M)

    def cancel(self, ids: Sequence[str]) -> None:
        """A job may have ended meanwhile, so only the next listing says whether this worked."""
        if ids:
            self.mark("cancelled", dict.fromkeys(ids, ""))
            self._run(quoting.join([self._scheduler.canceller, *ids]))

    def forget(self, ids: Iterable[str]) -> None:
        if names := [f"{quoting.quote(id)}.*" for id in ids]:
            self._in_folder(f"rm -f -- {' '.join(names)}")

    def mark(self, kind: str, values: Mapping[str, str]) -> None:
        if values:
            self._write({f"{id}.{kind}": value for id, value in values.items()})

    def remove_folder(self) -> None:
        self._shell.run(f"rm -rf {quoting.quote_path(self.folder)}", self._timeouts.probe)

    def look(self, with_reasons: bool = False) -> Listing:
        """One query for all jobs."""
        script = _SCRIPTS.bash("pool.sh", self.folder, self._scheduler.query)
        result = self._run(script)
        records = script_output.records(result.output)
        answer = dict(records)
        files = defaultdict[str, dict[str, str]](dict)
        for key, value in records:
            if match := re.fullmatch(r"(\d+)\.(\w+)", key):
                files[match[1]][match[2]] = value
        try:
            if answer.get("status") != "0" or (now := script_output.clock(records)) is None:
                raise ValueError(answer.get("status"))
            every = self._scheduler.parse(answer["queue"])
        except ValueError as error:
            said = clean_lines(answer.get("queue", "").encode() or result.output)[-4:]
            fix = "Check that its commands work in a login shell there; see `submit_host`."
            raise TransientError("scheduler", "the queue cannot be listed", fix, said) from error
        ours = [job for job in every if job.name.startswith(self._prefix)]
        if with_reasons:
            ours = self._with_reasons(ours)
        jobs = [self._job(job, files.pop(job.id, {}), now) for job in ours]
        failed = (id for id, found in files.items() if self._has_failed(found, now))
        return Listing(
            sorted(jobs, key=lambda job: (len(job.id), job.id)),
            list(files),
            {id: clean_lines(files[id]["out"].encode()) for id in failed},
            [id for id, found in files.items() if "started" in found],
        )

    def _has_failed(self, files: Mapping[str, str], now: int) -> bool:
        """For a job that is gone: it never got going, or it ended soon after."""
        if "out" not in files or "cancelled" in files or "retiring" in files:
            return False
        if "door" not in files or "started" not in files:
            return True
        ends, began = map(int, files["door"].split()[4:6])
        return now < min(ends, began + _SOON_SECONDS)

    def _job(self, job: Listed, files: Mapping[str, str], now: int) -> QueueJob:
        fields = files.get("door", "").split() if job.state == "running" else []
        agent = _agent_in(files["door"]) if fields else None
        is_in_the_clear = agent is not None and agent.credential is None
        return QueueJob(
            job.id,
            job.state,
            job.host,
            job.reason,
            is_current=job.name == self._name and not is_in_the_clear,
            agent=agent,
            seconds_left=max(0, int(fields[4]) - now) if fields else None,
            node_id=files.get("joined"),
            is_retiring="retiring" in files,
            is_cancelled="cancelled" in files,
        )

    def _with_reasons(self, jobs: list[Listed]) -> list[Listed]:
        """The jobs are alike, so one in each state is asked about."""
        reasons: dict[str, str] = {}
        for state, job in {j.state: j for j in jobs if j.state in ("pending", "error")}.items():
            if command := self._scheduler.why_waiting(job):
                said = self._run(f"printf '\\0why:%s\\0' \"$({command})\"").output
                lines = dict(script_output.records(said)).get("why", "").splitlines()
                reasons[state] = "; ".join(list(dict.fromkeys(lines))[:2])
        return [replace(job, reason=job.reason or reasons.get(job.state, "")) for job in jobs]

    def _run(self, command: str, count: int = 1) -> Result:
        script = in_login_shell(command, {}, self._scheduler.prelude(self._pool))
        return self._shell.run(script, self._timeouts.probe + 5 * count)

    def _write(self, files: Mapping[str, str]) -> None:
        """Each file appears whole, since a job may be reading it."""
        quoted = (map(quoting.quote, file) for file in files.items())
        steps = (f"printf %s {text} >{name}~ && mv {name}~ {name}" for name, text in quoted)
        self._in_folder(" && ".join(steps))

    def _in_folder(self, command: str) -> None:
        folder = quoting.quote_path(self.folder)
        script = f"umask 077 && mkdir -p {folder} && cd {folder} && {command}"
        if (result := self._shell.run(script, self._timeouts.probe)).status:
            fix = "Make room in the home folder, and check that it can be written."
            raise HostError("state", f"{self.folder} cannot be written", fix, result.lines[-2:])

    def _checked(self, result: Result, problem: str) -> Result:
        if result.status:
            fix = "Correct provider.sshcluster.scheduler; `up --dry-run` shows the job script."
            message = f"{self._scheduler.submitter} {problem}"
            raise HostError("scheduler", message, fix, result.lines[-4:])
        return result


def _agent_in(door: str) -> AgentAddress:
    address, port, password, reply = door.split()[:4]
    credential = None
    if blocks := re.findall(r"-----BEGIN.*?-----END[^\n]*", door, re.S):
        certificate, key, authority = (f"{block}\n" for block in blocks)
        credential = Credential(authority, certificate, key)
    return AgentAddress(address, int(port), password, reply, credential)


def enter_job(head: Shell, agent: AgentAddress, timeout: float) -> Link:
    """By way of the head, which Ray needs to reach the job anyway."""
    fix = "Open the nodes' high ports to the head, whose sshd needs AllowTcpForwarding yes."
    try:
        with contextlib.ExitStack() as on_failure:
            pipe = head.link().dial(agent.address, agent.port)
            on_failure.callback(pipe.close)
            if agent.credential:
                pipe = TlsPipe(pipe, agent.credential, timeout)
            else:
                pipe.write(agent.password.encode())
            on_failure.pop_all()
    except OSError as error:
        raise UnreachableError("connect", f"the head cannot reach it ({error})", fix) from error
    link = AgentLink(pipe)
    if not link.is_ready(timeout) or not (agent.credential or link.reply == agent.reply):
        link.close()
        raise UnreachableError("connect", "its job does not answer the head", fix)
    return link
