"""The order of the queue, and a job's command on its node."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sshcluster.features.jobs.dispatcher.disk import JobFolder
from sshcluster.features.jobs.dispatcher.order import Needs, Offer, may_ask
from sshcluster.features.jobs.dispatcher.rank import JobRank
from sshcluster.features.jobs.dispatcher.ranks_output import RanksOutput
from sshcluster.features.jobs.project.request import Settings, make_request
from tests.pure.commands.test_work import make
from tests.pure.features.jobs.dispatching import run_job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes are Linux")
OFFERS = [Offer("a", {"GPU": 4, "CPU": 8}), Offer("b", {"GPU": 1, "CPU": 8})]
SMALL = Needs({"GPU": 1})


@pytest.mark.parametrize(
    ("waiting", "asking"),
    [
        ([SMALL, SMALL], [0]),
        ([Needs({"GPU": 4}), SMALL], [0]),
        ([SMALL, Needs({"CPU": 1}), Needs({"CPU": 1})], [0, 1]),
        ([Needs({"GPU": 4}), Needs({"GPU": 1}, addresses=["b"])], [0, 1]),
        ([Needs({"GPU": 1}, addresses=["away"]), Needs({"GPU": 2}, nodes=2), SMALL], [2]),
    ],
)
def test_no_job_passes_one_that_wants_the_same(waiting, asking):
    assert list(may_ask(dict(enumerate(waiting)), OFFERS)) == asking


def run(tmp_path, monkeypatch, command, **how):
    make(tmp_path, {"p/pyproject.toml": ""})
    monkeypatch.chdir(tmp_path / "p")
    request = make_request(None, ["bash", "-c", command], None, Settings())
    return run_job(tmp_path, request, **how)


@pytest.mark.parametrize(("is_alive", "code"), [(True, 3), (False, None)])
def test_a_failure_under_a_dead_raylet_is_not_the_jobs_own(tmp_path, monkeypatch, is_alive, code):
    record = JobFolder(run(tmp_path, monkeypatch, "exit 3", is_ray_alive=lambda: is_alive)).record()
    assert (record.attempts, record.is_waiting, record.exit_code) == (1, False, code)


def test_a_sites_limit_on_idle_shells_ends_no_job(tmp_path, monkeypatch):
    monkeypatch.setenv("TMOUT", "0.05")
    assert JobFolder(run(tmp_path, monkeypatch, "sleep 0.4")).record().exit_code == 0


def test_a_process_that_has_left_the_group_ends_with_the_job(tmp_path, monkeypatch):
    command = "setsid sleep 1000 & echo $! >pid; until grep -q sleep /proc/$!/comm; do :; done"
    pid = (run(tmp_path, monkeypatch, command) / "work/pid").read_text().strip()
    stat = Path(f"/proc/{pid}/stat")
    assert not stat.exists() or stat.read_text().split()[2] == "Z"


@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from([b"x", b"y\n", b"\xff\nz"]))))
def test_the_lines_of_two_ranks_are_marked_and_never_mixed(tmp_path_factory, pieces):
    (log := tmp_path_factory.mktemp("job") / "log").touch()
    output = RanksOutput(log, 2)
    pieces = [*pieces, (0, b"\n"), (1, b"\n")]
    for rank, data in pieces:
        output.add(rank, data)
    lines = log.read_bytes().splitlines(keepends=True)
    for rank in 0, 1:
        own = (line[9:] for line in lines if line.startswith(b"[rank %d] " % rank))
        assert b"".join(own) == b"".join(data for whose, data in pieces if whose == rank)


def test_a_rank_gets_rank_0s_files_but_keeps_its_own(tmp_path):
    make(tmp_path, {"work/log": "its own"})
    rank = JobRank("job", str(tmp_path))
    assert rank.wanted_of({"work/log": 9, "work/model": 9}) == ["work/model"]
    make(tmp_path, {"work/model": ""})
    os.utime(tmp_path / "work/model", (9, 9))
    assert rank.wanted_of({"work/log": 9, "work/model": 9}) == []
    assert rank.wanted_of({"work/log": 20, "work/model": 20}) == ["work/model"]
