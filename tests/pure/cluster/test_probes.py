"""The probes read a machine that goes on changing, and may fail to run a helper."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster import facts
from sshcluster.cluster.facts.processes import Process, Snapshot, parse_snapshot, take_snapshot
from sshcluster.cluster.facts.raylet import python_of
from sshcluster.cluster.observe import usage
from sshcluster.cluster.schedulers.job_queue import JobQueue
from sshcluster.features.logs.files import list_sessions
from sshcluster.remote.shell import Result

CHURN = """
import socket
while True:
    for server in [socket.create_server(("127.0.0.1", 0)) for _ in range(100)]:
        server.close()
    for file in [open("/etc/passwd") for _ in range(100)]:
        file.close()
"""


class Here:
    """This machine in a node's place, with `prelude` to plant a fault."""

    def __init__(self, prelude=""):
        self.prelude = prelude

    def run(self, script, timeout=60):
        argv = ["bash", "-c", f"{self.prelude}\n{script}"]
        done = subprocess.run(argv, capture_output=True, timeout=timeout)
        return Result(done.returncode, done.stdout)

    ask = run


def own_ports(snapshot):
    own = [process for process in snapshot.processes if process.pid == os.getpid()]
    return {listener.port for listener in snapshot.listeners_of(own)}


@pytest.mark.long
def test_a_process_that_opens_and_closes_sockets_spoils_no_snapshot():
    with socket.create_server(("127.0.0.1", 0)) as server:
        churn = subprocess.Popen([sys.executable, "-c", CHURN])
        try:
            for _ in range(60):
                assert server.getsockname()[1] in own_ports(take_snapshot(Here()))
            assert churn.poll() is None
        finally:
            churn.kill()
            churn.wait()


@pytest.mark.parametrize("link", ["", "/dev/null", "/etc/passwd", "pipe:[1234567]", "/tmp/ab/123x"])
def test_a_socket_that_has_become_something_else_is_left_out(link):
    pid = os.getpid()
    output = Here().ask(Scripts(facts.__file__).bash("processes.sh"), 60).output
    before = parse_snapshot(output)
    assert parse_snapshot(output + f"/proc/{pid}/fd/999:{link}\0".encode()) == before
    assert parse_snapshot(output + f"/proc/{pid}/fd/999:socket:[7]\0".encode()) != before


def test_a_host_that_cannot_run_date_gets_an_error_of_its_own(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    pool = '{scheduler: {type: slurm, workers: 1, walltime: "1:00:00"}}'
    spec = read(f"provider: {{type: local, head_ip: a, sshcluster: {pool}}}")
    empty_queue = "squeue() { :; }; export -f squeue"
    assert JobQueue(spec, Here(empty_queue)).look().jobs == []
    host = Here(f"{empty_queue}; date() {{ return 1; }}; export -f date")
    with pytest.raises(HostError, match="process table could not be read"):
        take_snapshot(host)
    with pytest.raises(HostError, match="log folders could not be listed"):
        list_sessions(host, [])
    with pytest.raises(HostError, match="queue cannot be listed"):
        JobQueue(spec, host).look()


def measure(host, pid):
    node = SimpleNamespace(runtime=SimpleNamespace(current=lambda: host))
    ours = [Process(pid, "raylet", ("/v/ray/core/raylet", "--gcs-address=a:1"))]
    return usage._usage(node, usage._Sample(Snapshot(), Snapshot(), ours), ours, None)


def test_usage_outlasts_a_daemon_that_ends_while_it_is_measured():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as daemon:
        assert list(measure(Here(), daemon.pid).open_files) == ["cat"]
    # Its limits were still there to read, and its name no longer was.
    late = 'grep() { command grep "${@/#\\/proc\\/[0-9]*//proc/self/limits}"; }'
    assert measure(Here(late), daemon.pid).open_files == {}


def test_usage_that_cannot_be_read_is_an_error_of_that_host():
    with pytest.raises(HostError, match="use of memory could not be read"):
        measure(Here("grep() { return 1; }"), os.getpid())


@pytest.mark.parametrize("python", ["/env/bin/python", "/my env/bin/python"])
def test_the_raylets_python_may_have_a_blank_in_its_path(python):
    command = subprocess.list2cmdline([python, f"{python}/../setup_worker.py", "-s", "--node=x"])
    assert python_of(Process(1, argv=("raylet", f"--python_worker_command={command}"))) == python
