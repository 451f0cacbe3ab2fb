"""One set of promises, kept by every kind of link."""

import contextlib
import ctypes
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sshcluster.base import quoting
from sshcluster.base.errors import HostError, LinkLostError
from sshcluster.base.model import Container, Login, SshOptions, Timeouts
from sshcluster.remote.connector import Connector
from sshcluster.remote.container import ContainerRuntime
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.shell import CommandTimeoutError, Shell
from tests.lab import containers
from tests.lab.hosts import Lab, poll

CHATTY = {
    ".bashrc": "echo welcome; echo news >&2",
    ".cshrc": "echo welcome",
    ".zshenv": "printf welcome",
    ".config/fish/config.fish": "echo welcome",
}
KINDS = [
    *(("paramiko", user) for user in ("lab", "tess", "finn", "zoe")),
    *(("openssh", user) for user in ("lab", "tess", "finn")),
    ("container", "lab"),
]


@contextlib.contextmanager
def on_network_of(host):
    """Moves this thread, and the threads and programs that it starts."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{host.pid}/ns/net") as theirs:
        assert setns(theirs.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(ours.fileno(), 0) == 0


@pytest.fixture(scope="module")
def host():
    lab = Lab(None)
    (lab.folder / "banner").write_text("Authorised use only\n")
    (lab.folder / "ssh_config").write_text(f"UserKnownHostsFile {lab.folder}/known_hosts\n")
    lab["w1"].start_sshd(f"Banner {lab.folder}/banner")
    yield lab["w1"]
    lab.close()


@pytest.fixture(scope="module", params=KINDS, ids="-".join)
def shell(request, host):
    (kind, user), folder = request.param, host.lab.folder
    for name, text in CHATTY.items():
        host.write(user, name, text)
    options = SshOptions("openssh" if kind == "openssh" else "paramiko", str(folder / "ssh_config"))
    connector = Connector(options, Timeouts(), None)

    def connect():
        with on_network_of(host.lab.laptop):
            return connector.connect(Login(host.address, user, key=str(folder / "key")))

    shell = outer = Shell(connect, silence=5, patience=60)
    if kind == "container":
        containers.start_docker(host)
        containers.import_image(host, "docker", request.getfixturevalue("image_archive"))
        box = Container("docker", "box", containers.IMAGE, (), False, False, False)
        runtime = ContainerRuntime(outer, box, "test", Timeouts())
        runtime.prepare((), True, print)
        shell = runtime.upcoming()
    yield shell
    outer.close()


# The login shell matters only to how a command begins.
once_a_link = pytest.mark.parametrize(
    "shell", [kind for kind in KINDS if kind[1] == "lab"], indirect=True, ids="-".join
)
# Scripts travel on stdin, so no link has a part in what these tests show.
once = pytest.mark.parametrize("shell", KINDS[:1], indirect=True, ids="-".join)


def is_running(host, command):
    return bool(host.sh(["pgrep", "-xf", command], user="root", check=False))


def test_status_and_both_streams_without_the_dotfiles_chatter(shell):
    lines = []
    result = shell.run("echo out; echo err >&2; printf last; exit 255", 30, lines.append)
    assert (result.status, result.output, lines) == (255, b"out\nerr\nlast", ["out", "err", "last"])


@once
@settings(max_examples=15)
@given(
    st.text("a '\"\\$`;&|<(*!#~%\n\r")
    | st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))
)
def test_any_text_survives_quoting(shell, text):
    assert shell.run(f"printf %s {quoting.quote(text)}", 30).output == text.encode()
    script = in_login_shell(f'printf "<%s|%s>" "$V" {quoting.quote(text)}', {"V": text})
    assert shell.run(script, 30).output.endswith(f"<{text}|{text}>".encode())


@once_a_link
def test_large_scripts_and_output(shell):
    assert shell.run(f"#{'x' * 200_000}\nhead -c 5000000 /dev/zero", 60).output == bytes(5_000_000)


@once_a_link
def test_more_probes_at_once_than_sshd_allows_sessions(shell):
    with ThreadPoolExecutor(30) as pool:
        said = pool.map(lambda n: shell.ask(f"sleep 0.1; echo {n}", 30).lines, range(30))
    assert list(said) == [[str(n)] for n in range(30)]


def test_a_command_gets_no_input_and_a_child_that_stays_does_not_hold_us(shell, host):
    seconds = f"9{time.time_ns()}"
    assert shell.run(f"cat; sleep {seconds} & echo done", 30).lines == ["done"]
    poll(lambda: is_running(host, f"sleep {seconds}"), "the child")
    shell.run("true", 30)
    assert is_running(host, f"sleep {seconds}")


def test_a_command_past_its_deadline_is_ended(shell, host):
    seconds = f"8{time.time_ns()}"
    with pytest.raises(CommandTimeoutError) as caught:
        shell.run(in_login_shell(f"echo began; sleep {seconds}", {}), 2)
    assert caught.value.output[-1] == "began"
    poll(lambda: not is_running(host, f"sleep {seconds}"), "the command to end")


@once
def test_login_files_that_hang_are_told_from_a_slow_command(shell, monkeypatch):
    monkeypatch.setattr(shell, "patience", 3)
    assert shell.run(in_login_shell("sleep 4; echo slow", {}), 60).lines[-1] == "slow"
    shell.run("echo 'sleep 900' > ~/.bash_profile", 30)
    try:
        with pytest.raises(HostError, match="its login files hang"):
            shell.run(in_login_shell("true", {}), 600)
    finally:
        shell.run("rm ~/.bash_profile", 30)


@pytest.mark.parametrize(
    "shell",
    [
        ("paramiko", "lab"),
        *(pytest.param((kind, "lab"), marks=pytest.mark.long) for kind in ("openssh", "container")),
    ],
    indirect=True,
    ids="-".join,
)
def test_a_dropped_link_is_told_from_a_quiet_command_and_mended(shell, host):
    def cut(line):
        host.firewall("drop")
        heard.append(line)

    heard = []
    with pytest.raises(LinkLostError):
        shell.run("sleep 7; echo still here; sleep 1000", 60, cut)
    host.firewall()
    assert heard == ["still here"]
    assert shell.run("echo back", 30).lines == ["back"]

    host.firewall("drop")  # before a command begins, where login files are the other suspect
    with pytest.raises(LinkLostError):
        shell.run("true", 60)
    host.firewall()


@once_a_link
def test_a_probe_that_dies_does_not_end_the_command_beside_it(shell):
    def probe(line):
        if line == "begun":
            with pytest.raises(LinkLostError):
                shell.ask("kill -KILL $watchdog $$")
            shell.ask(f"touch {flag}")

    flag = f"/tmp/{secrets.token_hex(8)}"
    wait = f"echo begun; until rm {flag} 2>/dev/null; do sleep 0.1; done; echo ended"
    assert shell.run(wait, 60, probe).lines == ["begun", "ended"]
