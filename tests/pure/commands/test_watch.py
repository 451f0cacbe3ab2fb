"""The restart budget, and the systemd unit."""

import itertools
import subprocess
import sys
from dataclasses import replace

import pytest

from sshcluster.base.events import Operator
from sshcluster.base.model import Finding, NodeReport, Outcome, Report, WatchPolicy
from sshcluster.cluster.notes.taken_down import TakenDown
from sshcluster.cluster.plan.repairs import RestartBudget
from sshcluster.cluster.reconcile.watching import Look
from sshcluster.cluster.run import Run
from sshcluster.commands import watch
from tests.observations import seen, working


def test_restarts_back_off_run_out_and_come_back():
    policy, budget, times = WatchPolicy(backoff=5, restarts=4, window=100), RestartBudget(), []
    for now in range(125):
        if budget.allows(policy, now):
            budget.spend(now)
            times.append(now)
    assert times == [0, 5, 15, 35, 100, 115]


def test_systemd_accepts_the_unit(tmp_path):
    (tmp_path / "my $lab 100%.yaml").write_text(
        "provider: {type: local, head_ip: a, worker_ips: []}"
    )
    argv = [sys.executable, "-m", "sshcluster", "watch", "my $lab 100%.yaml", "--print-unit"]
    unit = subprocess.check_output([*argv, '--on-event=echo "$X" \\ ;'], cwd=tmp_path, text=True)
    assert 'my $$lab 100%%.yaml" "--on-event=echo \\"$$X\\" \\\\ ;"\n' in unit
    (tmp_path / "watch.service").write_text(unit)
    done = subprocess.run(
        ["systemd-analyze", "--user", "verify", tmp_path / "watch.service"],
        capture_output=True,
        env={"XDG_RUNTIME_DIR": str(tmp_path), "HOME": str(tmp_path), "PATH": "/usr/bin:/bin"},
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


def test_a_repair_that_never_got_to_the_node_costs_no_restart_but_is_paused_after():
    policy = WatchPolicy(backoff=5, restarts=2)
    budget = RestartBudget()
    times = []
    for now in range(100):
        if budget.allows(policy, now):
            budget.spend(now)
            budget.refund()
            times.append(now)
    assert times == [0, 5, 15, 35, 75]


@pytest.mark.parametrize("worker", [seen(), working()], ids=["dead", "well"])
def test_watch_backs_off_from_repairs_that_fail_before_they_begin(read, monkeypatch, worker):
    settings = "watch: {interval: 1, backoff: 600}"
    spec = read(
        f"provider: {{type: local, head_ip: a, worker_ips: [b], sshcluster: {{{settings}}}}}"
    )
    spec = replace(spec, watch=replace(spec.watch, interval=0))
    rounds = itertools.count()
    repairs = []

    def look_at(_, node, *__):
        if not node.is_head:
            return Look(worker, TakenDown())
        return Look(working(True), TakenDown(cluster=next(rounds) > 200))

    def repair_with(spec, command):
        repairs.append(command)
        return Report(
            Outcome.FAILED,
            nodes=(NodeReport("b", "b", "worker"),),
            findings=(Finding("lock", "error", ("a",), "the cluster is locked", ""),),
        )

    def look_with(spec, command):
        return Run(spec, Operator(), ()).conclude(command)

    monkeypatch.setattr(watch, "look_at", look_at)
    watch.Watcher(spec, print, look_with, repair_with, reload=lambda: None).run()
    assert len(repairs) == 1
