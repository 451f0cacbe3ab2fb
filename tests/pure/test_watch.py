"""The restart budget, and the systemd unit."""

import subprocess
import sys

from sshcluster.base.model import WatchPolicy
from sshcluster.cluster.plan.repairs import RestartBudget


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
