"""Checks on facts that the test hosts cannot be given."""

from dataclasses import replace

import pytest

from sshcluster.base.errors import TransientError
from sshcluster.cluster.checks import auth, disk, host, limits, signatures
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.checks.preflight import check_node
from sshcluster.cluster.facts.host import HostFacts, Logind
from sshcluster.cluster.facts.ray_environment import Disk, Environment, Machine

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
    return NodeFacts("pc", is_head, HOST, environment)


def adjusted(subject):
    return {each.name: each.value for each in limits.adjustments(subject)}


def verdicts(findings):
    return [(finding.severity, finding.check) for finding in findings]


def test_a_large_healthy_machine_is_left_alone():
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


def test_the_hosts_own_store_size_is_what_is_checked():
    subject = node({"--object-store-memory": str(GB)}, cgroup_memory=8 * GB)
    subject = replace(subject, resources={"object_store_memory": 20 * GB})
    [finding] = limits.check_limits(subject, 1)
    assert (finding.check, finding.fix[:35]) == ("memory", "Set this host's object_store_memory")
    assert "--object-store-memory" not in adjusted(subject)


def test_a_temp_dir_on_nfs():
    found = Disk("/home/ada/ray", 500 * GB, 1000 * GB, None, "nfs4", "", None, None)
    assert verdicts(disk.check_disk(node(), found)) == [("warning", "temp-dir-shared")]


@pytest.mark.parametrize(
    ("engine", "logind", "fix"),
    [
        (None, Logind("ada", False, {"KillUserProcesses": "yes", "KillExcludeUsers": "ada"}), None),
        (None, Logind("ada", False, {"KillUserProcesses": "yes", "KillOnlyUsers": "bob"}), None),
        (None, Logind("ada", False, {"KillOnlyUsers": "ada"}), "KillExcludeUsers=ada"),
        (None, Logind("ada", True, {"RemoveIPC": "yes"}), None),
        ("docker", Logind("ada", False, {"KillUserProcesses": "yes"}), None),
        ("podman", Logind("ada", False, {}), "loginctl enable-linger ada"),
        ("podman", Logind("ada", True, {}), None),
        ("podman", Logind("root", False, {}), None),
        ("podman", None, None),
    ],
)
def test_whom_logind_kills(engine, logind, fix):
    subject = replace(node(), host=replace(HOST, logind=logind), engine=engine)
    found = [(each.severity, fix in each.fix) for each in host.check_logind(subject)]
    assert found == ([("error", True)] if fix else [])


def with_environment(subject, **fields):
    return replace(subject, environment=replace(subject.environment, **fields))


def with_ray(version, mode=None, is_head=True):
    """`mode` is RAY_AUTH_MODE, where Ray is started."""
    return with_environment(
        node(is_head=is_head),
        ray_version=version,
        knows_tokens=version != "2.9.0",
        resolved={"localhost": ["127.0.0.1"]},
        variables={"RAY_AUTH_MODE": mode} if mode else {},
    )


@pytest.mark.parametrize(
    ("version", "mode", "fix"),
    [
        ("2.9.0", None, "Upgrade Ray"),
        ("2.9.0", "token", "Upgrade Ray"),
        ("2.9.0", "disabled", "Upgrade Ray"),
        ("2.54.0", None, "Set `auth_mode: token`"),
        ("2.60.1", None, "Set `auth_mode: token`"),
        ("2.61.0", "disabled", "Set `auth_mode: token`"),
    ],
)
@pytest.mark.parametrize("is_head", [True, False])
def test_a_ray_that_checks_no_token_is_refused_unless_the_file_allows_it(
    version, mode, fix, is_head
):
    head = with_ray(version, mode)
    subject = with_ray(version, mode, is_head)
    found = list(check_node(subject, head, 1))
    assert verdicts(found) == [("error", "open-cluster")]
    assert found[0].fix.startswith(fix)
    assert verdicts(check_node(replace(subject, auth_mode="disabled"), head, 1)) == []


@pytest.mark.parametrize(("version", "mode"), [("2.54.0", "token"), ("2.61.0", None)])
def test_a_ray_that_checks_tokens_is_not_refused(version, mode):
    assert verdicts(check_node(with_ray(version, mode), None, 1)) == []


def test_an_old_worker_under_a_new_head_is_told_only_of_its_version():
    found = check_node(with_ray("2.9.0", is_head=False), with_ray("2.61.0"), 1)
    assert verdicts(found) == [("error", "ray-version")]


MIG = {"gpus": 1, "mig_devices": 3}
SLICES = {"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b,MIG-c"}


@pytest.mark.parametrize(
    ("machine", "stated", "variables", "fix"),
    [
        (MIG, 3, SLICES, None),
        (MIG, 0, {}, None),
        (MIG, None, SLICES, "Pass --num-gpus=3."),
        (MIG, None, {}, "Pass --num-gpus=3, with their UUIDs"),
        (MIG, 3, {}, "Pass --num-gpus=3, with their UUIDs"),
        ({"amd_gpus": 4}, 4, {"CUDA_VISIBLE_DEVICES": ""}, None),
        ({"amd_gpus": 4}, 8, {}, "Pass --num-gpus=4,"),
        ({"amd_gpus": 4}, 4, {"HIP_VISIBLE_DEVICES": "0"}, "Pass --num-gpus=1,"),
        ({"amd_gpus": 4, "gpu_error": "no driver"}, 4, {}, "Reboot or repair the driver, or waive"),
        ({"amd_gpus": 1, "gpus": 2}, 2, {}, None),
        ({}, 2, {}, "Pass --num-gpus=0, or waive"),
    ],
)
def test_the_advice_on_gpus(machine, stated, variables, fix):
    subject = node({} if stated is None else {"--num-gpus": str(stated)}, **machine)
    fixes = [each.fix for each in host.check_gpus(with_environment(subject, variables=variables))]
    assert [each[: len(fix or "")] for each in fixes] == ([fix] if fix else [])


@pytest.mark.parametrize(
    ("names", "address", "lacking"),
    [
        (None, "10.0.0.5", None),
        (["localhost", "127.0.0.1"], "10.0.0.5", "IP:10.0.0.5"),
        (["10.0.0.5", "127.0.0.1"], "10.0.0.5", None),
        (["FD00:0:0:0:0:0:0:5", "127.0.0.1"], "fd00::5", None),
        (["*.0.0.5", "127.0.0.1"], "10.0.0.5", "IP:10.0.0.5"),
        (["*.Lab.test", "127.0.0.1"], "pc4.lab.test", None),
        (["10.0.0.5", "127.0.0.1"], "pc4", "DNS:pc4"),
    ],
)
def test_the_names_that_a_certificate_needs(names, address, lacking):
    found = auth.check_certificate(with_environment(node(), certificate_names=names), address)
    assert [lacking in each.fix for each in found] == ([True] if lacking else [])


def test_a_certificate_without_loopback_is_only_a_warning():
    subject = with_environment(node(), certificate_names=["10.0.0.5"])
    assert verdicts(auth.check_certificate(subject, "10.0.0.5")) == [("warning", "tls")]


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
