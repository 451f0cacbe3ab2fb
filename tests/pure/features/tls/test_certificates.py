"""What the cluster's authority vouches for, judged by openssl."""

import subprocess

from sshcluster.base.certificates import authority_key, issue
from sshcluster.features.tls.authority import files_of
from tests import node_scripts


def is_trusted(certificate, by, folder):
    (folder / "trusted.pem").write_text(by.authority)
    argv = ["openssl", "verify", "-verify_ip", "127.0.0.1", "-CAfile", "trusted.pem"]
    asked = subprocess.run(argv, input=certificate.encode(), cwd=folder, capture_output=True)
    return asked.returncode == 0


def test_a_node_trusts_those_of_its_own_cluster_alone(tmp_path):
    worker = issue("secret", "w1", ["127.0.0.1"]).certificate
    assert is_trusted(worker, issue("secret", "head"), tmp_path)
    assert not is_trusted(worker, issue("another secret", "head"), tmp_path)


def test_the_head_trusts_what_a_queued_job_makes_for_itself(tmp_path):
    files = files_of(issue("secret", "queue")) | {"authority-key.pem": authority_key("secret")}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    env = {"PATH": "/usr/bin:/bin", "SSHCLUSTER_TLS_RAY": "1"}
    env |= {"SSHCLUSTER_TLS": str(tmp_path), "SSHCLUSTER_TEMP": str(tmp_path / "job")}
    (tmp_path / "job").mkdir()
    script = node_scripts.text("issue_in_job.sh") + 'cat "$RAY_TLS_SERVER_CERT"'
    made = subprocess.check_output(["bash", "-c", script], env=env, text=True)
    assert is_trusted(made, issue("secret", "head"), tmp_path)
