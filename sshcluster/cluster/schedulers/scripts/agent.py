"""Stands in for sshd inside a scheduler's job: it runs shells, and leaves nothing behind.

All shells share one stream of lines, `CHANNEL VERB BASE64`; lines, because srun buffers by them.
The scheduler sees only the outer process. The inner one outlives even a SIGKILL of that, adopts
every orphan, and ends them all. It has to run on Python 3.6, which is all that RHEL 8 comes with.
"""

import argparse
import base64
import contextlib
import ctypes
import glob
import json
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from typing import Any

WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, *WARNINGS)
PR_SET_CHILD_SUBREAPER = 36
IDLE_SECONDS = 60  # for an operator to come and look at a Ray that did not start
SILENT_SECONDS = 600
# Grid Engine's variable is named after the site's resource.
GPU_GRANTS = ("SGE_HGR_gpu", "SGE_HGR_GPU", "SGE_HGR_gpu_card")
GPU_UUID = re.compile(r"(GPU|MIG|MIG-GPU)-[0-9a-f]{8}\S*")
GPU_NUMBER = re.compile(r"(?:gpu|cuda|card|nvidia|/dev/nvidia)?[-_:]?(\d+)", re.I)


def descendants() -> "dict[int, str]":
    parents = {}
    names = {}
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError), open(path, errors="replace") as file:
            name, _, rest = file.read().rpartition(") ")
            pid = int(name.split(" ")[0])
            parents[pid] = int(rest.split()[1])
            names[pid] = name.partition("(")[2]
    found = [os.getpid()]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return {pid: names[pid] for pid in found[1:]}


def ignore_warnings() -> None:
    """The scheduler's warning signals are for the user's command. Ray has to outlive them."""
    for number in WARNINGS:
        signal.signal(number, signal.SIG_IGN)


def reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def end_all() -> None:
    """Ends the job's processes. Raylets get SIGTERM first, so that Ray drops them at once."""
    patience = time.monotonic() + 2
    for pid in (pid for pid, name in descendants().items() if name == "raylet"):
        os.kill(pid, signal.SIGTERM)
    for left in iter(descendants, {}):
        if "raylet" not in left.values() or time.monotonic() > patience:
            for pid in left:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(0.05)
        reap()


def take_share(cpus: int, memory: int) -> None:
    """Ray would size its object store by the whole machine."""
    per_node, per_cpu = (int(os.environ.get(f"SLURM_MEM_PER_{x}") or 0) for x in ("NODE", "CPU"))
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    granted = memory or (per_node or per_cpu * cpus) << 20
    if granted:
        os.environ["SSHCLUSTER_MEMORY"] = str(granted)
    share = granted or machine * min(1, cpus / (os.cpu_count() or 1))
    store = min(max(0.3 * share, 80e6), 200e9)
    os.environ.setdefault("RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES", str(int(store)))


def gpus_in(*variables: str) -> "list[str]":
    """What the first of them that is set lists. A card that is granted twice is one card."""
    listed = next(filter(None, map(os.environ.get, variables)), "").replace("NoDevFiles", "")
    return list(dict.fromkeys(listed.replace(",", " ").split()))


def count_nvidia_gpus() -> int:
    try:
        listed = subprocess.check_output(
            ["nvidia-smi", "-L"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=30
        )
    except (OSError, subprocess.SubprocessError):
        return 0
    return sum(line.startswith(b"GPU ") for line in listed.splitlines())


def cards_named(names: "list[str]") -> "list[str]":
    """Grid Engine's names as CUDA takes them; none, if they do not tell which cards they are."""
    if all(map(GPU_UUID.fullmatch, names)):
        return names
    # Some sites hide the other cards from a job, and CUDA then counts the rest from 0.
    if count_nvidia_gpus() == len(names):
        return [str(number) for number in range(len(names))]
    matches = [GPU_NUMBER.fullmatch(name) for name in names]
    return [str(int(match[1])) for match in matches if match] if all(matches) else []


def take_granted_gpus() -> None:
    """Grid Engine only names a job's GPUs. Left to itself, Ray would count from card 0."""
    names = gpus_in(*GPU_GRANTS)
    if not names:
        return
    is_amd = os.path.exists("/dev/kfd") and not os.path.exists("/proc/driver/nvidia")
    variable = "ROCR_VISIBLE_DEVICES" if is_amd else "CUDA_VISIBLE_DEVICES"
    cards = cards_named(names)
    chosen = gpus_in(variable)
    # The site or the job's script knows best what a label such as "gpu1" means, and may have
    # looked up UUIDs. Other numbers than the granted ones were inherited, as with `qsub -V`.
    are_labels = not all(name.isdigit() or GPU_UUID.fullmatch(name) for name in names)
    are_looked_up = names[0].isdigit() and all(map(GPU_UUID.fullmatch, chosen))
    is_translated = are_labels or are_looked_up
    if chosen and len(chosen) <= len(names) and (is_translated or set(chosen) <= set(cards)):
        cards = chosen
    if not cards:
        sys.exit(
            f"Grid Engine granted the GPUs {' '.join(names)}, which are not numbers of cards. "
            f"Set {variable} to those cards in the job"
        )
    os.environ[variable] = ",".join(cards)
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # or CUDA counts from the fastest


def name_amd_gpus() -> None:
    """SLURM sets ROCR's variable, and often CUDA's. From 2.45, Ray wants HIP's, and no other."""
    ids = os.environ.get("ROCR_VISIBLE_DEVICES")
    if not ids or "HIP_VISIBLE_DEVICES" in os.environ or os.path.exists("/proc/driver/nvidia"):
        return
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if any(glob.glob(f"{folder}/ray-2.4[567].*") for folder in sys.path):
        del os.environ["ROCR_VISIBLE_DEVICES"]  # only these refuse it; earlier ones need it
    else:  # HIP counts among those that ROCR lets it see
        ids = ",".join(map(str, range(len(ids.split(",")))))
    os.environ["HIP_VISIBLE_DEVICES"] = ids


def save_environment(path: str) -> None:
    """As shell, which leaves alone the variables that $SSHCLUSTER_KEPT names."""
    with open(path, "w", errors="surrogateescape") as file:
        for name, value in os.environ.items():
            if name.isidentifier() and name not in ("SHELLOPTS", "BASHOPTS", "UID"):
                kept = f'[[ $SSHCLUSTER_KEPT == *" {name} "* ]]'
                file.write(f"{kept} || export {name}={shlex.quote(value)}\n")
        file.write(f"cd {shlex.quote(os.getcwd())}\n")


def listen(address: str = "", family: int = socket.AF_INET) -> socket.socket:
    server = socket.socket(family)
    server.bind((address, 0))
    server.listen()
    return server


def about() -> "dict[str, Any]":
    listed = gpus_in("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
    gpus = os.environ.get("SLURM_GPUS_ON_NODE") or len(listed)
    servers = [listen() for _ in range(4)]
    return {"gpus": int(gpus), "free_ports": [server.getsockname()[1] for server in servers]}


class Shells:
    def __init__(self, source: Any, sink: Any) -> None:
        """`source` is a file with no buffer, which `select` could not see into."""
        self.source = source
        self.sink = sink
        self.files: dict[tuple[str, str], Any] = {}  # by channel, and `in`, `out` or `err`
        self.unwritten: dict[str, list[bytes]] = {}  # an empty piece ends the input
        self.partial = b""

    def send(self, channel: str, verb: str, data: bytes = b"") -> None:
        self.sink.write(f"\n{channel} {verb} ".encode() + base64.b64encode(data) + b"\n")
        self.sink.flush()

    def serve(self, notices: int, patience: "float | None") -> None:
        """Until either the operator or the outer process is gone."""
        self.send("0", "ready", json.dumps(about()).encode())
        while True:
            outputs = {file: key for key, file in self.files.items() if key[1] != "in"}
            inputs = {self.files[c, "in"]: c for c, pieces in self.unwritten.items() if pieces}
            readable, writable, _ = select.select(
                [self.source, notices, *outputs], list(inputs), [], patience
            )
            for file in writable:
                self.write(inputs[file])
            for file in readable:
                if file in outputs:
                    self.read(*outputs[file])
            if notices in readable:
                number = os.read(notices, 1)
                if not number:
                    return
                self.send("0", "signal", number)
            if not (readable or writable) or (self.source in readable and not self.obey()):
                return
            reap()

    def obey(self) -> bool:
        data = self.source.read(1 << 16)
        *lines, self.partial = (self.partial + data).split(b"\n")
        for channel, verb, payload in (line.decode().split(" ") for line in lines):
            if verb == "spawn":
                self.spawn(channel, json.loads(base64.b64decode(payload)))
            elif verb == "close":
                self.close(channel, "in", "out", "err")
            elif channel in self.unwritten:
                self.unwritten[channel].append(base64.b64decode(payload))
        return bool(data)

    def spawn(self, channel: str, argv: "list[str]") -> None:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            shell = subprocess.Popen(
                argv, bufsize=0, start_new_session=True, preexec_fn=ignore_warnings, **pipes
            )
        except OSError as error:
            self.send(channel, "err", f"bash cannot be started: {error}; see `ulimit -a`".encode())
            self.send(channel, "gone")
            return
        for name, file in (("in", shell.stdin), ("out", shell.stdout), ("err", shell.stderr)):
            self.files[channel, name] = file
        os.set_blocking(self.files[channel, "in"].fileno(), False)
        self.unwritten[channel] = []

    def write(self, channel: str) -> None:
        piece = self.unwritten[channel].pop(0)
        try:
            rest = piece[self.files[channel, "in"].write(piece) or 0 :]
        except OSError:
            piece = rest = b""
        if rest:
            self.unwritten[channel].insert(0, rest)
        elif piece:
            self.send("0", "taken", channel.encode())  # the sender waits for these
        else:
            self.close(channel, "in")

    def read(self, channel: str, name: str) -> None:
        data = self.files[channel, name].read(1 << 15)
        if data:
            self.send(channel, name, data)
            return
        self.close(channel, name)
        if not any((channel, each) in self.files for each in ("out", "err")):
            self.send(channel, "gone")

    def close(self, channel: str, *names: str) -> None:
        for name in names:
            if (channel, name) in self.files:
                self.files.pop((channel, name)).close()
        if "in" in names:
            self.unwritten.pop(channel, None)


def admit(caller: socket.socket, door: str) -> None:
    """Only whoever can read the door's file has a certificate that is let in."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(door)
    context.load_cert_chain(door)
    caller.settimeout(10)
    caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    secure = context.wrap_socket(caller, server_side=True)
    secure.settimeout(None)
    Shells(secure.makefile("rb", 0), secure.makefile("wb")).serve(os.pipe()[0], SILENT_SECONDS)


def publish_address(options: argparse.Namespace, began: float) -> socket.socket:
    """Writes our address and our credential to a file that only this user reads."""
    family = socket.AF_INET6 if ":" in options.head else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((options.head, 9))  # sends nothing
        server = listen(probe.getsockname()[0], family)
    fields = [*server.getsockname()[:2], "-", "-", int(began + options.seconds), int(began)]
    with open(os.path.join(os.path.dirname(options.address_file), "agent.pem")) as file:
        credential = file.read()
    with open(os.open(options.address_file + "~", os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(" ".join(map(str, fields)) + "\n" + credential)
    os.rename(options.address_file + "~", options.address_file)
    return server


def work_for_pool(options: argparse.Namespace, notices: int) -> int:
    """Start Ray unasked, since the operator may be away, and stay for as long as it runs."""
    began = time.time()
    start = subprocess.Popen(
        ["bash", options.start], stdin=subprocess.DEVNULL, preexec_fn=ignore_warnings
    )
    while start.poll() is None:
        if select.select([notices], [], [], 0.2)[0] and is_ending(notices):
            return 0
    for log in glob.glob(f"{options.temp}/ray/*latest/logs/raylet.err") if start.returncode else ():
        subprocess.call(["head", "-n", "5", log])
    server = publish_address(options, began)
    needed = time.monotonic()
    has_started = False
    callers: set[int] = set()
    while time.monotonic() < needed + IDLE_SECONDS:
        reap()
        running = descendants()
        callers &= running.keys()
        if "raylet" in running.values() and not has_started:
            has_started = True
            open(options.address_file.rpartition(".")[0] + ".started", "w").close()
        if "raylet" in running.values() or callers:
            needed = time.monotonic()
        readable = select.select([server.fileno(), notices], [], [], 5)[0]
        if notices in readable and is_ending(notices):
            return 0
        if server.fileno() in readable:
            with server.accept()[0] as caller:
                pid = os.fork()
                if not pid:
                    try:
                        admit(caller, options.address_file)
                    finally:
                        os._exit(0)
            callers.add(pid)
    return 1


def is_ending(notices: int) -> bool:
    return os.read(notices, 1) not in [bytes([number]) for number in WARNINGS]


def main() -> int:
    parser = argparse.ArgumentParser()
    for name in ("name", "--temp", "--folder", "--start", "--head"):
        parser.add_argument(name)
    parser.add_argument("--door", dest="address_file")
    for name in ("--cpus", "--memory", "--seconds"):
        parser.add_argument(name, type=int, default=0)
    options = parser.parse_args()
    notices, to_inner = os.pipe()
    for number in SIGNALS:
        signal.signal(number, lambda number, _: os.write(to_inner, bytes([number])))
    inner = os.fork()
    if inner:
        return int(os.waitpid(inner, 0)[1] != 0)
    for number in SIGNALS:
        # Only a scheduler that signals every process finds this one; nobody need pass that on.
        signal.signal(number, lambda number, _: open(f"{options.temp}/heard-{number}", "w").close())
    os.close(to_inner)
    os.setsid()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.chdir(os.path.expanduser(options.folder))
    take_share(options.cpus, options.memory)
    take_granted_gpus()
    name_amd_gpus()
    os.makedirs(options.temp, 0o700)
    os.environ.update(RAY_TMPDIR=options.temp, SSHCLUSTER_TEMP=options.temp)
    try:
        if options.address_file:
            return work_for_pool(options, notices)
        save_environment(f"{options.temp}/environment")
        Shells(os.fdopen(0, "rb", 0), os.fdopen(1, "wb")).serve(notices, None)
        return 0
    finally:
        end_all()
        shutil.rmtree(options.temp, ignore_errors=True)


sys.exit(main())
