"""A command in a scheduler's job cannot fill our memory, however slowly its output is read."""

import contextlib
import sys
import time

import pytest

from sshcluster.base.errors import HostError
from sshcluster.base.scripts import Scripts
from sshcluster.cluster import schedulers
from sshcluster.remote import agent_link
from sshcluster.remote.process import ProcessPipe
from sshcluster.remote.shell import Shell
from tests.lab.hosts import poll

LIMIT = 1 << 20
FLOOD = f"head -c {8 * LIMIT} /dev/zero"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setattr(agent_link, "_UNREAD_BYTES", LIMIT)
    argv = [sys.executable, "-I", str(Scripts(schedulers.__file__).path("agent.py")), "agent"]
    pipe = ProcessPipe([*argv, f"--temp={tmp_path}/temp", f"--folder={tmp_path}"])
    link = agent_link.AgentLink(pipe)
    assert link.is_ready(60)
    with contextlib.closing(Shell(lambda: link, 60, 60)) as shell:
        yield shell


def test_a_command_waits_for_its_reader_and_loses_nothing(shell, tmp_path, monkeypatch):
    monkeypatch.setattr(agent_link, "_PAUSE_SECONDS", 60)
    stream = shell.open(f"{FLOOD}; touch done")
    taken = 0
    while (data := stream.read()) is not None:
        assert taken > 6 * LIMIT or not (tmp_path / "done").exists()
        taken += len(data)
        time.sleep(0.003)  # a reader that is slower than the command
    assert taken == 8 * LIMIT


def test_a_reader_that_stops_is_told_so_and_holds_up_no_other(shell, tmp_path, monkeypatch):
    monkeypatch.setattr(agent_link, "_PAUSE_SECONDS", 0.2)
    stream = shell.open(f"{FLOOD}; touch done")
    poll((tmp_path / "done").exists, "the command to end")
    assert shell.run("echo beside", 60).lines == ["beside"]

    with pytest.raises(HostError, match="1 MB of a command's output were waiting to be read"):
        list(iter(stream.read, None))
