"""A host's process table and listening ports, as one snapshot."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from sshcluster.base import quoting, script_output
from sshcluster.base.errors import UnknownError
from sshcluster.base.scripts import LOADER, Scripts
from sshcluster.remote.shell import Shell

_SCRIPTS = Scripts(__file__)
AGENT_NAME = "sshcluster-agent"
_SOCKET = re.compile(r"socket:\[(\d+)\]")
_ZOMBIE = re.compile(r"\d+ \((.*)\) Z (\d+)")


@dataclass(frozen=True)
class Process:
    pid: int
    name: str = ""
    argv: tuple[str, ...] = ()
    parent: int = 1
    session: int = 0
    started: int = 0  # with the pid, this names one process for good
    frozen: bool = False
    threads: int = 1
    cpu_seconds: float = 0  # with those of the children it has reaped
    ready_seconds: float = 0  # that its main thread ran, or waited for a CPU
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # ours, TLS's and CUDA's
    outputs: tuple[str, ...] = ()  # where its stdout and stderr go
    sockets: frozenset[int] = frozenset()

    def option(self, *names: str) -> str | None:
        for index, argument in enumerate(self.argv):
            name, equals, value = argument.partition("=")
            if name in names:
                return value if equals else "".join(self.argv[index + 1 : index + 2])
        return None

    @property
    def our_program(self) -> str:
        """The name of the script of ours that it runs, if it has been given one."""
        name = "".join(self.argv[3:4])
        return name if self.argv[1:3] == ("-c", LOADER) and name.startswith("sshcluster-") else ""

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


@dataclass(frozen=True)
class Listener:
    address: str
    port: int
    uid: int
    inode: int


@dataclass(frozen=True)
class Snapshot:
    processes: tuple[Process, ...] = ()
    listeners: tuple[Listener, ...] = ()
    own_pid: int = 0
    uid: int = 0
    now: int = 0
    uptime: float = 0
    last_address: str = ""  # what ray.init(address="auto") would try
    last_session: str = ""
    zombies: tuple[tuple[str, int], ...] = ()  # each one's name and parent
    notes: tuple[str, ...] = ()  # the names of what we have stored for this user

    @cached_property
    def agents(self) -> dict[int, int]:
        """For each process in a scheduler's job of ours, the pid of that job's agent."""
        found = {p.pid: p.pid for p in self.processes if AGENT_NAME in p.argv[3:4]}
        oldest_first = sorted(self.processes, key=lambda p: (p.started, p.pid)) if found else []
        for process in oldest_first * 2:
            if process.parent in found:
                found[process.pid] = found[process.parent]
        return found

    def within_reach(self) -> "Snapshot":
        """Inside a job, only that job's processes; outside, only those of no job."""
        own = self.agents.get(self.own_pid)
        near = tuple(p for p in self.processes if self.agents.get(p.pid) == own)
        return replace(self, processes=near)

    def listeners_of(self, processes: Iterable[Process]) -> list[Listener]:
        sockets = {inode for process in processes for inode in process.sockets}
        return [listener for listener in self.listeners if listener.inode in sockets]


def take_snapshot(shell: Shell, first: str = "") -> Snapshot:
    """`first` is shell to run ahead of it, in the same round trip."""
    result = shell.ask(first + _SCRIPTS.bash("processes.sh"))
    snapshot = parse_snapshot(result.output)
    # We are in the table ourselves, so a table without us is broken rather than empty.
    if snapshot is None or not any(p.pid == snapshot.own_pid for p in snapshot.processes):
        fix = "A node needs /proc, GNU grep and find, and room for a few more processes."
        raise UnknownError("processes", "its process table could not be read", fix)
    return snapshot


@script_output.reading("its processes")
def parse_snapshot(output: bytes) -> Snapshot | None:
    files: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    other = {}
    for key, value in script_output.records(output):
        if match := re.fullmatch(r"/proc/(\d+)/(\w+)(?:/(\d+))?", key):
            kind = "output" if match[3] in ("1", "2") else match[2]
            files[int(match[1])][kind].append(value)
        else:
            other[key] = value
    if "end" not in other or (now := script_output.clock(other.items())) is None:
        return None
    stats = ("".join(found["stat"]) for found in files.values())
    return Snapshot(
        tuple(process for pid, found in files.items() if (process := _process(pid, found))),
        tuple(_listener(line.split()) for line in other["listening"].splitlines()),
        own_pid=int(other["self"]),
        uid=int(other["uid"]),
        now=now,
        uptime=float(other.get("/proc/uptime", "0").split()[0]),
        last_address=other["last-address"],
        notes=tuple(name for name in other.get("notes", "").split() if "*" not in name),
        last_session=other["last-session"],
        zombies=tuple((match[1], int(match[2])) for match in map(_ZOMBIE.match, stats) if match),
    )


def _process(pid: int, files: dict[str, list[str]]) -> Process | None:
    if not files["stat"]:
        return None
    name, _, rest = files["stat"][0].partition("(")[2].rpartition(") ")
    state, parent, _, session, *fields = rest.split()
    if state in "ZX" and int(fields[13]) <= 1:
        return None
    return Process(
        pid,
        name,
        argv=tuple(filter(None, files["cmdline"])),
        parent=int(parent),
        session=int(session),
        started=int(fields[15]),
        cpu_seconds=sum(map(int, fields[7:11])) / 100,
        ready_seconds=sum(map(int, "".join(files["schedstat"]).split()[:2])) / 1e9,
        threads=int(fields[13]),
        frozen=state in "Tt",
        env=dict(variable.partition("=")[::2] for variable in files["environ"]),
        outputs=tuple(files["output"]),
        # find reads a link twice: a socket may be closed, or be a file, by the time it is printed.
        sockets=frozenset(int(match[1]) for match in map(_SOCKET.fullmatch, files["fd"]) if match),
    )


def _listener(fields: list[str]) -> Listener:
    address, port = fields[1].split(":")
    # The kernel prints 32-bit words in its own byte order; Ray runs on little-endian hosts only.
    packed = b"".join(bytes.fromhex(word)[::-1] for word in re.findall(".{8}", address))
    parsed = ipaddress.ip_address(packed)
    plain = getattr(parsed, "ipv4_mapped", None) or parsed
    return Listener(str(plain), int(port, 16), int(fields[7]), int(fields[9]))


def user_names(shell: Shell, uids: set[int]) -> dict[int, str]:
    lines = shell.ask(f"getent passwd {quoting.join(uids)}").lines if uids else []
    known = {fields[2]: fields[0] for line in lines if len(fields := line.split(":")) > 2}
    return {uid: known.get(str(uid), f"user {uid}") for uid in uids}


def send_signal(shell: Shell, signal: str, processes: Iterable[Process], wait: float) -> None:
    shell.ask(signal_script(signal, processes, wait), 2 * wait + shell.silence)


def signal_script(signal: str, processes: Iterable[Process], wait: float) -> str:
    targets = [f"{process.pid}:{process.started}" for process in processes]
    return f"({_SCRIPTS.bash('kill.sh', signal, int(wait * 20), *targets)})\n"
