"""Checks on facts that the test hosts cannot be given."""

from dataclasses import replace

import pytest

from sshcluster.checks import disk, host, limits, signatures
from sshcluster.checks.subject import Subject
from sshcluster.errors import TransientError
from sshcluster.probes.disk import Disk
from sshcluster.probes.host import HostFacts
from sshcluster.probes.ray_environment import Environment, Machine

GB = 10**9
BIG = Machine(
    cores=256,
    allowed_cores=256,
    memory=1000 * GB,
    free_memory=900 * GB,
    shm=500 * GB,
    open_files=524288,
)
HOST = HostFacts("Linux", "", "", {}, None, (), (0, 1))


def node(flags=None, is_head=False, **machine):
    environment = Environment(
        "python", "3.12.1", "2.61.0", replace(BIG, **machine), flags=flags or {}
    )
    return Subject("pc", is_head, HOST, environment)


def adjusted(subject):
    return {each.name: each.value for each in limits.adjustments(subject)}


def verdicts(findings):
    return [(finding.severity, finding.check) for finding in findings]


def test_a_large_sound_machine_is_left_alone():
    subject = node(is_head=True, threads=4_000_000, cgroup_memory=2**63)
    assert adjusted(subject) == {}
    assert verdicts(limits.check_limits(subject, 1024)) == []


@pytest.mark.parametrize("is_head", [True, False])
@pytest.mark.parametrize(
    "machine",
    [
        {"threads": 400},
        {"threads": 4096},
        {"pids": (1000, 100)},
        {"address_space": 4 * GB},
        {"cgroup_memory": 8 * GB},
        {"cpu_quota": 2.5},
    ],
    ids=str,
)
def test_our_own_sizing_passes_our_own_checks(is_head, machine):
    subject = node(is_head=is_head, **machine)
    assert verdicts(limits.check_limits(subject, 256)) != []
    assert verdicts(limits.check_limits(replace(subject, added_flags=adjusted(subject)), 256)) == []


def test_what_the_user_set_is_never_adjusted():
    flags = {
        "--num-cpus": "256",
        "--object-store-memory": str(90 * GB),
        "--memory": "1",
        "--include-dashboard": "true",
    }
    assert adjusted(node(flags, is_head=True, threads=400, cgroup_memory=8 * GB)) == {}


def test_a_large_store_that_does_not_fit_in_shm():
    subject = node({"--object-store-memory": str(20 * GB)}, shm=GB)
    assert verdicts(limits.check_limits(subject, 1)) == [("error", "shm")]


def test_a_temp_dir_on_nfs():
    found = Disk("/home/ada/ray", 500 * GB, 1000 * GB, None, "nfs4", "", None, None)
    assert verdicts(disk.check_disk(node(), found)) == [("warning", "temp-dir-shared")]


@pytest.mark.parametrize(
    ("settings", "kills"),
    [
        ({"KillUserProcesses": "yes", "KillExcludeUsers": "root ada"}, False),
        ({"KillUserProcesses": "yes", "KillOnlyUsers": "bob"}, False),
        ({"KillOnlyUsers": "ada"}, True),
        ({"RemoveIPC": "yes", "linger": "True"}, False),
    ],
)
def test_whom_logind_kills(settings, kills):
    subject = node(logind={"user": "ada", "linger": "False", **settings})
    assert verdicts(host.check_logind(subject)) == [("error", "logind")] * kills


def test_an_unknown_failure_shows_what_matters_and_is_retried():
    output = [
        "Traceback (most recent call last):",
        '  File "x.py"',
        "    start()",
        "Exception: timed out",
    ]
    log = ["[1 I 2 2] all well", "[1 C 2 2] it broke", "[1 E 2 2] logging.cc:4:     @     0x7f"]
    error = signatures.explain(TransientError("start", "failed", "", output), {"raylet.out": log})
    assert isinstance(error, TransientError)
    assert error.output == ("Exception: timed out", "raylet.out: [1 C 2 2] it broke")


@pytest.mark.parametrize(
    ("said", "check"),
    [
        ("[symbolize_elf.inc : 1072] RAW: /proc/self/task/155/maps: errno=24", "open-files"),
        ("  what():  Resource temporarily unavailable", "threads"),
        ("INFO node.py:459 -- Failed to get node info Resource temporarily unavailable", "threads"),
    ],
)
def test_a_ray_that_is_too_starved_to_say_so_plainly_is_understood(said, check):
    error = signatures.explain(TransientError("start", "died", "", [said]), {})
    assert (error.check, error.output) == (check, (said,))
