"""Faults to plant on a head and two workers, and what `verify` has to say about each."""

import glob
from collections.abc import Callable
from dataclasses import dataclass

from tests.lab.cluster import BARE_RAY, OLD_RAY
from tests.lab.hosts import ADDRESSES, CACHE
from tests.lab.plant import (
    add_flags,
    add_rule,
    as_root,
    confine,
    export,
    fake_logind,
    fake_nvidia_smi,
    hold_port,
    limit,
    use_tls,
)


@dataclass(frozen=True)
class Fault:
    name: str
    severity: str
    check: str
    hosts: tuple[str, ...]
    says: str
    plant: Callable
    stand_in: bool  # for hardware or logind, so plain Ray cannot be tried against it
    on_any_worker: bool  # `plant` takes a worker's name, and troubles no other host


FAULTS: list[Fault] = []


def fault(severity, check, hosts, says, stand_in=False, on_any_worker=False):
    def register(plant):
        about = (severity, check, tuple(hosts.split()), says)
        FAULTS.append(Fault(plant.__name__, *about, plant, stand_in, on_any_worker))
        return plant

    return register


def worker_fault(severity, check, says, stand_in=False):
    return fault(severity, check, "w1", says, stand_in, on_any_worker=True)


def assert_named(cluster, planted):
    """`verify` finds these (fault, hosts) pairs and nothing else, and shows no secret."""
    code = 1 if any(fault.severity == "error" for fault, _ in planted) else 0
    run = cluster.run("verify", code=code)

    said = {}
    for finding in run.json["findings"]:
        for host in finding["hosts"]:
            texts = said.setdefault((finding["severity"], finding["check"], host), [])
            texts += [finding["message"], finding["fix"]]
    assert set(said) == {(f.severity, f.check, host) for f, hosts in planted for host in hosts}
    for fault, hosts in planted:
        assert fault.says in "\n".join(said[fault.severity, fault.check, hosts[0]])
        assert fault.says in run.stderr
    logs = cluster.lab.laptop.sh("cat .local/state/*/logs/*/*", "ada")
    assert "secret" not in run.stderr + logs


# Environment


@worker_fault("error", "environment", "the environment does not activate")
def venv_is_gone(cluster, name="w1"):
    (cluster.lab[name].home() / "env").unlink()


@worker_fault("error", "ray-missing", "`ray` is not in the environment that was activated")
def venv_without_ray(cluster, name="w1"):
    cluster.lab[name].sh("rm env; mkdir -p env/bin; echo 'PATH=~/env/bin:$PATH' > env/bin/activate")


@worker_fault("error", "ray-version", "Ray is 2.9.0 here")
def another_ray(cluster, name="w1"):
    cluster.install(cluster.lab[name], OLD_RAY)


@worker_fault("error", "python-version", "Ray wants the same patch level")
def another_python(cluster, name="w1"):
    path = f"PATH={CACHE}/conda/envs/work/bin:$PATH"
    cluster.lab[name].sh(f"rm env; mkdir -p env/bin; echo '{path}' > env/bin/activate")


@fault("error", "dashboard", "head", "its packages are not installed")
def dashboard_without_its_packages(cluster):
    cluster.install(cluster.head, BARE_RAY)
    add_flags(cluster, "head", "--include-dashboard=true")


@worker_fault("error", "ray-flag", "Did you mean --num-gpus?")
def misspelt_flag(cluster, name="w1"):
    add_flags(cluster, name, "--num-gpu=1")


@fault("error", "ulimit", "head", "a `ulimit` before `ray start` is refused")
def core_limit_is_hard(cluster):
    limit(cluster, "head", "--core=0:0")
    commands = cluster.config["head_start_ray_commands"]
    commands[-1] = f"ulimit -c unlimited && {commands[-1]}"


# Network


@worker_fault("error", "head-address", "--address=head:6379 is not an address of the head")
def heads_name_is_loopback_on_a_worker(cluster, name="w1"):
    as_root(cluster, name, "sed -i 's/.* head$/127.0.1.1 head/' /etc/hosts")
    add_flags(cluster, name, "--address=head:6379")


@fault("error", "head-reachable", "w1 w2", "that address means this worker itself")
def head_is_on_loopback(cluster):
    add_flags(cluster, "head", "--node-ip-address=127.0.1.1")


@worker_fault("error", "node-address", "10.9.0.77, which this host does not have")
def address_of_another_host(cluster, name="w1"):
    add_flags(cluster, name, "--node-ip-address=10.9.0.77")


@worker_fault("error", "raylet-ports", "the head cannot connect back to its raylet")
def wrong_interface(cluster, name="w1"):
    cluster.lab[name].add_interface("eth1", "172.17.0.1/16")
    add_flags(cluster, name, "--node-ip-address=172.17.0.1")


@worker_fault("warning", "localhost", "`localhost` does not resolve")
def no_localhost(cluster, name="w1"):
    as_root(cluster, name, "sed -i /localhost/d /etc/hosts")


@fault("error", "head-port", "head", "port 6379 is held by a process of bob")
def heads_port_is_held(cluster):
    hold_port(cluster, "head", 6379)


@worker_fault("error", "port-held", "port 7001 is held by python3 (pid")
def raylets_port_is_held(cluster, name="w1"):
    add_flags(cluster, name, "--node-manager-port=7001")
    hold_port(cluster, name, 7001, "lab")


@fault("warning", "port-held", "head", "the service behind --dashboard-port will be missing")
def dashboards_port_is_held(cluster):
    add_flags(cluster, "head", "--include-dashboard=true")
    hold_port(cluster, "head", 8265)


@worker_fault("error", "port-overlap", "collides with the worker ports, 10002-19999")
def port_inside_the_worker_range(cluster, name="w1"):
    add_flags(cluster, name, "--object-manager-port=12345")


@worker_fault("warning", "port-range", "2 worker ports are free, and 8 CPUs need 8")
def narrow_worker_range(cluster, name="w1"):
    add_flags(cluster, name, "--num-cpus=8 --min-worker-port=20000 --max-worker-port=20001")


@worker_fault("error", "head-reachable", "port 6379 (no answer)")
def firewall_before_the_gcs(cluster, name="w1"):
    add_rule(cluster.head, f"ip saddr {ADDRESSES[name]} tcp dport 6379 drop")


@worker_fault("error", "raylet-ports", "it cannot connect to the head's raylet")
def head_lets_in_only_the_gcs(cluster, name="w1"):
    add_rule(cluster.head, f"ip saddr {ADDRESSES[name]} tcp flags == syn tcp dport != 6379 reject")


@worker_fault("error", "raylet-ports", "the head cannot connect back to its raylet")
def worker_lets_in_only_ssh(cluster, name="w1"):
    cluster.lab[name].firewall("tcp flags == syn tcp dport != 22 drop")


@worker_fault("error", "worker-ports", "its worker ports (10002-19999)")
def firewall_on_the_worker_range(cluster, name="w1"):
    cluster.lab[name].firewall("tcp dport 10002-19999 reject with tcp reset")


@worker_fault("error", "between-workers", " cannot connect to its raylet")
def firewall_between_workers(cluster, name="w1"):
    others = f"{cluster.head.address}, {cluster.lab.laptop.address}"
    cluster.lab[name].firewall(f"ip saddr != {{ {others} }} tcp flags == syn drop")


@worker_fault("warning", "proxy", "http_proxy is set")
def proxy_for_http(cluster, name="w1"):
    export(cluster, name, http_proxy="http://lab:secret@10.9.0.3:3128")


@worker_fault("error", "proxy", "sends Ray's own traffic to https_proxy")
def proxy_for_grpc(cluster, name="w1"):
    export(cluster, name, https_proxy="http://10.9.0.3:3128", RAY_grpc_enable_http_proxy=1)


@worker_fault("warning", "clock", "s ahead of the head's")
def clock_is_ahead(cluster, name="w1"):
    [library] = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")
    cluster.lab[name].start_sshd(f"SetEnv LD_PRELOAD={library} FAKETIME=+90")


# Limits


@worker_fault("error", "address-space", "Pass --object-store-memory=1229000000")
def store_over_ulimit_v(cluster, name="w1"):
    limit(cluster, name, "--as=4096000000")
    add_flags(cluster, name, "--object-store-memory=2200000000")


@worker_fault("error", "memory", "or job allows 600 MB of memory, and the object store is 2.0 GB")
def store_over_the_cgroups_memory(cluster, name="w1"):
    confine(cluster, name, "memory", "memory.limit_in_bytes", 600_000_000, "memory.max")
    add_flags(cluster, name, "--object-store-memory=2000000000")


# The limit counts the user's threads on all test hosts, so this one needs a small lab.
@fault("error", "threads", "w1", "`ulimit -u` of 400 leaves Ray")
def cpus_over_ulimit_u(cluster):
    limit(cluster, "w1", "--nproc=400")
    add_flags(cluster, "w1", "--num-cpus=256")


@worker_fault("error", "threads", "its cgroup's pids.max of 70")
def cpus_over_pids_max(cluster, name="w1"):
    confine(cluster, name, "pids", "pids.max", 70)


@worker_fault("warning", "cpus", "Pass --num-cpus=1")
def cpus_over_the_cpuset(cluster, name="w1"):
    as_root(cluster, name, "taskset -cp 0 $(pgrep -o sshd)")
    add_flags(cluster, name, "--num-cpus=2")


@worker_fault("warning", "cpus", "Pass --num-cpus=1")
def cpus_over_the_quota(cluster, name="w1"):
    confine(cluster, name, "cpu", "cpu.cfs_quota_us", 100_000, "cpu.max")
    add_flags(cluster, name, "--num-cpus=2")


@worker_fault("error", "open-files", "`ulimit -n` is 40")
def hardly_any_open_files(cluster, name="w1"):
    limit(cluster, name, "--nofile=40")


@fault("warning", "open-files", "head", "a cluster of 258 CPUs needs about 1288")
def open_files_too_few_for_the_cluster(cluster):
    limit(cluster, "head", "--nofile=1024")
    add_flags(cluster, "w1", "--num-cpus=256")


# Disk


@worker_fault("error", "disk-space", "has 0 bytes free")
def disk_is_full(cluster, name="w1"):
    as_root(
        cluster, name, "mount -t tmpfs -o size=1m tmpfs /tmp; head -c 2M /dev/zero > /tmp/big; true"
    )


@worker_fault("error", "disk-space", "inodes free")
def inodes_are_used_up(cluster, name="w1"):
    as_root(cluster, name, "mount -t tmpfs -o nr_inodes=4 tmpfs /tmp")


@worker_fault("warning", "disk-space", "to spill objects")
def disk_is_small(cluster, name="w1"):
    as_root(cluster, name, "mount -t tmpfs -o size=200m tmpfs /tmp")


@worker_fault("error", "temp-dir", "/tmp/ray cannot be written; it belongs to bob")
def temp_dir_of_another_user(cluster, name="w1"):
    cluster.lab[name].sh("mkdir /tmp/ray", user="bob")


@fault("error", "temp-dir", "head w1 w2", "~/ray is not an absolute path")
def temp_dir_with_a_tilde(cluster):
    add_flags(cluster, "head", "--temp-dir=~/ray")


@fault("error", "temp-dir-length", "head w1 w2", "Pass a --temp-dir of at most 43 bytes")
def temp_dir_is_too_long(cluster):
    add_flags(cluster, "head", f"--temp-dir=/tmp/{'x' * 50}")


@fault("warning", "temp-dir-shared", "w1 w2", "is shared with another node")
def temp_dir_is_shared(cluster):
    (shared := cluster.lab.folder / "shared").mkdir()
    shared.chmod(0o1777)
    for name in ("w1", "w2"):
        as_root(cluster, name, f"mkdir /tmp/ray && mount --bind {shared} /tmp/ray")


@worker_fault("warning", "shm", "/dev/shm has 67 MB, and the object store is 80 MB")
def shm_is_small(cluster, name="w1"):
    as_root(cluster, name, "mount -o remount,size=64m /dev/shm")


@worker_fault("error", "shm", "/dev/shm has 67 MB, and the object store is 10.1 GB")
def shm_is_far_too_small(cluster, name="w1"):
    shm_is_small(cluster, name)
    add_flags(cluster, name, "--object-store-memory=10100000000")


# Host


@worker_fault("warning", "gpus", "Driver/library version mismatch", stand_in=True)
def nvidia_smi_fails(cluster, name="w1"):
    fake_nvidia_smi(
        cluster, name, "echo Failed to initialize NVML: Driver/library version mismatch; exit 18"
    )


@worker_fault("warning", "gpus", "told of 4 GPUs, but nvidia-smi lists 1", stand_in=True)
def fewer_gpus_than_stated(cluster, name="w1"):
    fake_nvidia_smi(cluster, name, "echo 'GPU 0: Card (UUID: GPU-1)'")
    add_flags(cluster, name, "--num-gpus=4")


@worker_fault("error", "gpus", "CUDA_VISIBLE_DEVICES lists 1")
def more_gpus_than_are_visible(cluster, name="w1"):
    export(cluster, name, CUDA_VISIBLE_DEVICES=0)
    add_flags(cluster, name, "--num-gpus=2")


@worker_fault("error", "logind", "KillExcludeUsers=lab", stand_in=True)
def logind_kills(cluster, name="w1"):
    fake_logind(cluster, name, "KillUserProcesses=yes")


@worker_fault("warning", "logind", "loginctl enable-linger lab", stand_in=True)
def logind_removes_ipc(cluster, name="w1"):
    fake_logind(cluster, name, "RemoveIPC=yes")


# Auth


@fault("error", "token", "w1", "a token that is not the head's")
def another_token(cluster):
    export(cluster, "head", RAY_AUTH_TOKEN="first-secret")
    export(cluster, "w1", RAY_AUTH_TOKEN="second-secret")
    export(cluster, "w2", RAY_AUTH_TOKEN="first-secret")


@worker_fault("error", "auth-mode", "its auth mode is disabled, and the head's is token")
def another_auth_mode(cluster, name="w1"):
    export(cluster, name, RAY_AUTH_MODE="disabled")


@worker_fault("error", "tls", "TLS is on here and off on the head")
def tls_on_one_node(cluster, name="w1"):
    use_tls(cluster, [name])


@fault("error", "tls", "w1", "RAY_TLS_SERVER_KEY (/home/lab/tls.key) cannot be read")
def tls_key_is_missing(cluster):
    use_tls(cluster, cluster.names)
    (cluster.lab["w1"].home() / "tls.key").unlink()


@fault("error", "tls", "head w1 w2", "expired on")
def tls_certificate_has_expired(cluster):
    use_tls(cluster, cluster.names, days_left=-1)
