"""A lab of hosts on one bridge. The operator has a host of its own, like a laptop."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests.lab import cgroups
from tests.lab.janitor import Janitor, remove_cgroup

CACHE = Path(os.environ.get("SSHCLUSTER_TEST_CACHE", "/var/cache/sshcluster-tests"))
USERS = {
    "ada": "/bin/bash",  # the operator
    "lab": "/bin/bash",
    "DOM+lab": "/bin/bash",
    "bob": "/bin/bash",
    "tess": "/usr/bin/tcsh",
    "finn": "/usr/bin/fish",
    "zoe": "/usr/bin/zsh",
}
# `ulimit -u` counts a user's threads across all namespaces, so parallel runs get their own users.
_FIRST_UID = 41000 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
UIDS = {user: _FIRST_UID + index for index, user in enumerate(USERS)}
ADDRESSES = {
    "laptop": "10.9.0.2",
    "gate": "10.9.0.3",
    "head": "10.9.0.10",
    **{f"w{number}": f"10.9.0.{10 + number}" for number in range(1, 201)},
}
# For the largest benchmark. No host knows these by name.
MORE_ADDRESSES = {f"w{201 + n}": f"10.9.{1 + n // 200}.{1 + n % 200}" for n in range(800)}
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Ray's own settings for less work: no worker before a task needs one, and no statistics.
_THRIFTY_RAY = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
}
_SSHD = """\
HostKey {folder}/host_key
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM no
PidFile none
Subsystem sftp internal-sftp
"""


def poll(condition, what, seconds=60, pause=0.1):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)
    return value


def keygen(path, *options, passphrase=""):
    options = options or ("-t", "ed25519")
    subprocess.run(["ssh-keygen", "-q", *options, "-N", passphrase, "-f", path], check=True)


def hardware_address(address):
    return "02:00:" + ":".join(f"{int(number):02x}" for number in address.split("."))


def first_child(pid):
    return int(poll(Path(f"/proc/{pid}/task/{pid}/children").read_text, "a child").split()[0])


def _isolated(cgroup, *command, more=()):
    argv = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", *more, *command]
    argv = [*cgroups.joining(cgroup), *argv]
    process = subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": PATH}, cwd="/"
    )
    assert process.stdout.readline() == b"booted\n"
    return process, first_child(process.pid)


def _power_off(process):
    process.communicate()  # PID 1 ends with its stdin, and the kernel then kills the rest


class Host:
    def __init__(self, lab, name):
        self.lab, self.name, self.address = lab, name, (ADDRESSES | MORE_ADDRESSES)[name]
        self.folder = lab.folder / name
        self._init = self._sshd = None
        # The top of all cgroups, as the host sees them.
        self.cgroup = lab.cgroups[cgroups.UNIFIED] / name
        self._boots = 0
        self._at_boot = []
        self._write_etc()
        for user in USERS:
            self.write(user, ".ssh/authorized_keys", (lab.folder / "key.pub").read_text())
        keygen(self.folder / "host_key")
        self.boot()

    def _write_etc(self):
        hosts = "".join(f"{a} {name}\n" for name, a in ADDRESSES.items() if name != self.name)
        files = {
            # As Debian has it: a host's own name means loopback.
            "hosts": f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n{hosts}",
            "resolv.conf": "",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
            "machine-id": os.urandom(16).hex() + "\n",
            "profile": f"export PATH={PATH}\n",
            "passwd": "root:x:0:0::/home/root:/bin/bash\nsshd:x:101:65534::/run/sshd:/bin/false\n"
            + "".join(f"{u}:x:{UIDS[u]}:{UIDS[u]}::/home/{u}:{sh}\n" for u, sh in USERS.items()),
            "group": "root:x:0:\ndocker:x:40999:lab\n"
            + "".join(f"{user}:x:{uid}:\n" for user, uid in UIDS.items()),
            "shadow": "".join(f"{user}:*:1:::::\n" for user in USERS),
        }
        (self.folder / "etc").mkdir(parents=True)
        (self.folder / "home/root").mkdir(parents=True)
        for name, text in files.items():
            (self.folder / "etc" / name).write_text(text)

    def boot(self):
        script = Path(__file__).with_name("boot.sh").read_text()
        command = ["bash", "-c", script, "init", self.name, self.folder]
        (self.cgroup / "processes").mkdir(parents=True)
        self._init, self.pid = _isolated(self.cgroup, *command, more=["--uts", "--ipc", "--cgroup"])
        # A cgroup can hand controllers down only while it has no process of its own.
        for pid in (self._init.pid, self.pid):
            (self.cgroup / "processes/cgroup.procs").write_text(str(pid))
        self._boots += 1
        self.add_interface("eth0", f"{self.address}/21")
        # Ray finds its own address by a default route. Nothing is at the other end.
        self.sh("ip route add default via 10.9.0.1", user="root")
        for command in self._at_boot:
            self.sh(command, user="root")
        if self.name != "laptop":
            self.start_sshd()

    def attach(self, folder, place):
        """Shared storage, which is there again after a reboot."""
        self.at_boot(f"mkdir -p {place} && mount --bind {folder} {place}")

    def at_boot(self, command):
        """Run it now, and after each reboot."""
        self._at_boot.append(command)
        self.sh(command, user="root")

    def at_next_boot(self, command):
        """Ahead of all else, from the next reboot on."""
        self._at_boot.insert(0, command)

    def add_interface(self, name, address):
        port = f"{self.name}-{name[-1]}-{self._boots}"
        mac = hardware_address(address.partition("/")[0])
        self.lab.ip(f"link add {port} type veth peer name {name} address {mac} netns {self.pid}")
        self.lab.ip(f"link set {port} master switch up")
        self.sh(f"ip address add {address} dev {name} && ip link set {name} up", user="root")

    def start_sshd(self, settings=""):
        """sshd takes the first value that it reads, so `settings` overrule ours."""
        self.stop_sshd()
        config = self.folder / "sshd_config"
        lines = [settings, _SSHD.format(folder=self.folder)]
        if self.lab.variables:
            lines.append(f"SetEnv {' '.join(map('='.join, self.lab.variables.items()))}\n")
        config.write_text("\n".join(lines))
        self.sshd_log.write_text("")
        self._sshd = self.start(
            ["/usr/sbin/sshd", "-D", "-f", config, "-E", self.sshd_log], user="root"
        )
        poll(lambda: "listening" in self.sshd_log.read_text(), "sshd")

    @property
    def sshd_log(self):
        return self.folder / "sshd.log"

    def stop_sshd(self):
        if self._sshd and self._sshd.poll() is None:
            os.kill(first_child(self._sshd.pid), signal.SIGKILL)
            self._sshd.wait()

    def power_off(self):
        if self._init:
            _power_off(self._init)
            self._init = None
            if self._sshd:
                self._sshd.wait()
            for top in self.lab.cgroups.values():
                remove_cgroup(top / self.name)

    def reboot(self):
        self.power_off()
        self.boot()

    def argv(self, command, user="lab", env=None):
        uid = UIDS.get(user, 0)
        variables = {"PATH": PATH, "HOME": f"/home/{user}", "USER": user, "LANG": "C.UTF-8"}
        variables |= self.lab.variables
        return [
            *cgroups.joining(self.cgroup / "processes"),
            *(
                "nsenter",
                "-t",
                str(self.pid),
                "--net",
                "--pid",
                "--mount",
                "--uts",
                "--ipc",
                "--cgroup",
            ),
            *("setpriv", f"--reuid={uid}", f"--regid={uid}", "--init-groups"),
            # A suite that is started in the background would pass on its ignored SIGINT.
            *("env", "--default-signal", "-i", "-C", f"/home/{user}"),
            *(f"{name}={value}" for name, value in (variables | (env or {})).items()),
            *(["bash", "-c", command] if isinstance(command, str) else map(str, command)),
        ]

    def start(self, command, user="lab", env=None, **streams):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        } | streams
        return subprocess.Popen(self.argv(command, user, env), start_new_session=True, **streams)

    def sh(self, command, user="lab", env=None, check=True, timeout=180):
        # A file, unlike a pipe, is not held open by what the command leaves running.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            status = self.start(command, user, env, stdout=output, stderr=output).wait(timeout)
            output.seek(0)
            text = output.read()
        assert not (check and status), f"{self.name}: {command}: exit {status}\n{text}"
        return text

    def home(self, user="lab"):
        return self.folder / "home" / user

    def write(self, user, name, text, mode=0o600):
        path = self.home(user) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        while path != self.folder / "home":
            os.chown(path, UIDS.get(user, 0), UIDS.get(user, 0))
            path = path.parent

    def firewall(self, *rules):
        """Replace the rules for incoming packets."""
        chain = (
            "chain input { type filter hook input priority 0; iif lo accept; "
            + "".join(f"{r}; " for r in rules)
            + "}"
        )
        self.sh(["nft", f"flush ruleset; table inet lab {{ {chain}; }}"], user="root")

    def processes(self, user="lab"):
        """pid -> command line, for all of a user's living processes."""
        table = self.sh(
            f"ps -ww -u {UIDS.get(user, 0)} -o pid=,stat=,args=", user="root", check=False
        )
        rows = (line.split(None, 2) for line in table.splitlines())
        return {int(pid): args for pid, state, args in rows if state[0] != "Z"}

    def pids(self, name, user="lab"):
        return [
            int(pid)
            for pid in self.sh(
                ["pgrep", "-x", "-u", str(UIDS.get(user, 0)), name], user="root", check=False
            ).split()
        ]


class Lab:
    def __init__(self, product, thrifty=True):
        """Unless it is `thrifty`, Ray and Python run with their defaults."""
        self.product = product
        (CACHE / "labs").mkdir(exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(dir=CACHE / "labs"))
        self.folder.chmod(0o755)
        self.cgroups = cgroups.of_lab(self.folder.name)
        self._janitor = Janitor(self.folder, self.cgroups.values())
        self.variables = {}
        if thrifty:
            site = shutil.copytree(Path(__file__).with_name("site"), self.folder / "site")
            self.variables = {"PYTHONPATH": str(site), **_THRIFTY_RAY}
        keygen(self.folder / "key")
        self.hosts = {}
        (hub := self.cgroups[cgroups.UNIFIED] / "hub").mkdir(parents=True)
        self._hub, self._hub_pid = _isolated(hub, "bash", "-c", "echo booted; read -r _")
        self.ip("link add switch type bridge")
        self.ip("link set switch up")
        self.laptop = self["laptop"]
        self.laptop.write("ada", ".ssh/id_ed25519", (self.folder / "key").read_text())

    def __getitem__(self, name):
        """A host, booted on first use."""
        if name not in self.hosts:
            self.hosts[name] = Host(self, name)
        return self.hosts[name]

    def small_disk(self, name, size):
        """The folder disk-NAME, which outlasts a reboot. Make it before the hosts that use it."""
        (folder := self.folder / f"disk-{name}").mkdir()
        options = f"size={size},uid={UIDS['lab']},mode=755"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", folder], check=True)

    @contextlib.contextmanager
    def capture(self):
        """Gives the file that has every packet on the bridge, once the block has ended."""
        file = self.folder / "capture"
        dump = ["tcpdump", "-i", "switch", "-B", "300000", "-Z", "root", "-w", file]
        argv = ["nsenter", "-t", str(self._hub_pid), "--net", *dump]
        with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert "listening" in process.stderr.readline()
                yield file
            finally:
                process.terminate()
            assert "\n0 packets dropped by kernel" in process.stderr.read()

    def ip(self, command):
        subprocess.run(
            ["nsenter", "-t", str(self._hub_pid), "--net", "ip", *command.split()], check=True
        )

    def close(self):
        for host in self.hosts.values():
            host.power_off()
        _power_off(self._hub)
        self._janitor.clean_up()
