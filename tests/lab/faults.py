"""Faults to plant on a head and two workers, and what `verify` has to say about each."""

import glob
from collections.abc import Callable
from dataclasses import dataclass

from tests.lab.cluster import BARE_RAY, OLD_RAY
from tests.lab.hosts import ADDRESSES, CACHE
from tests.lab.plant import (
    add_flags,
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


FAULTS: list[Fault] = []


def fault(severity, check, hosts, says, stand_in=False):
    def register(plant):
        FAULTS.append(
            Fault(plant.__name__, severity, check, tuple(hosts.split()), says, plant, stand_in)
        )
        return plant

    return register


# Environment


@fault("error", "environment", "w1", "the environment does not activate")
def venv_is_gone(cluster):
    (cluster.lab["w1"].home() / "env").unlink()


@fault("error", "ray-missing", "w1", "`ray` is not in the environment that was activated")
def venv_without_ray(cluster):
    cluster.lab["w1"].sh("rm env; mkdir -p env/bin; echo 'PATH=~/env/bin:$PATH' > env/bin/activate")


@fault("error", "ray-version", "w1", "Ray is 2.9.0 here")
def another_ray(cluster):
    cluster.install(cluster.lab["w1"], OLD_RAY)


@fault("error", "python-version", "w1", "Ray wants the same patch level")
def another_python(cluster):
    path = f"PATH={CACHE}/conda/envs/work/bin:$PATH"
    cluster.lab["w1"].sh(f"rm env; mkdir -p env/bin; echo '{path}' > env/bin/activate")


@fault("error", "dashboard", "head", "its packages are not installed")
def dashboard_without_its_packages(cluster):
    cluster.install(cluster.head, BARE_RAY)
    add_flags(cluster, "head", "--include-dashboard=true")


@fault("error", "ray-flag", "w1", "Did you mean --num-gpus?")
def misspelt_flag(cluster):
    add_flags(cluster, "w1", "--num-gpu=1")


@fault("error", "ulimit", "head", "a `ulimit` before `ray start` is refused")
def core_limit_is_hard(cluster):
    limit(cluster, "head", "--core=0:0")
    commands = cluster.config["head_start_ray_commands"]
    commands[-1] = f"ulimit -c unlimited && {commands[-1]}"


# Network


@fault("error", "head-address", "w1", "--address=head:6379 is not an address of the head")
def heads_name_is_loopback_on_a_worker(cluster):
    as_root(cluster, "w1", "sed -i 's/.* head$/127.0.1.1 head/' /etc/hosts")
    add_flags(cluster, "w1", "--address=head:6379")


@fault("error", "head-reachable", "w1 w2", "that address means this worker itself")
def head_is_on_loopback(cluster):
    add_flags(cluster, "head", "--node-ip-address=127.0.1.1")


@fault("error", "node-address", "w1", "10.9.0.77, which this host does not have")
def address_of_another_host(cluster):
    add_flags(cluster, "w1", "--node-ip-address=10.9.0.77")


@fault("error", "raylet-ports", "w1", "the head cannot connect back to its raylet")
def wrong_interface(cluster):
    cluster.lab["w1"].add_interface("eth1", "172.17.0.1/16")
    add_flags(cluster, "w1", "--node-ip-address=172.17.0.1")


@fault("warning", "localhost", "w1", "`localhost` does not resolve")
def no_localhost(cluster):
    as_root(cluster, "w1", "sed -i /localhost/d /etc/hosts")


@fault("error", "head-port", "head", "port 6379 is held by a process of bob")
def heads_port_is_held(cluster):
    hold_port(cluster, "head", 6379)


@fault("error", "port-held", "w1", "port 7001 is held by python3 (pid")
def raylets_port_is_held(cluster):
    add_flags(cluster, "w1", "--node-manager-port=7001")
    hold_port(cluster, "w1", 7001, "lab")


@fault("warning", "port-held", "head", "the service behind --dashboard-port will be missing")
def dashboards_port_is_held(cluster):
    add_flags(cluster, "head", "--include-dashboard=true")
    hold_port(cluster, "head", 8265)


@fault("error", "port-overlap", "w1", "collides with the worker ports, 10002-19999")
def port_inside_the_worker_range(cluster):
    add_flags(cluster, "w1", "--object-manager-port=12345")


@fault("warning", "port-range", "w1", "2 worker ports are free, and 8 CPUs need 8")
def narrow_worker_range(cluster):
    add_flags(cluster, "w1", "--num-cpus=8 --min-worker-port=20000 --max-worker-port=20001")


@fault("error", "head-reachable", "w1", "port 6379 (no answer)")
def firewall_before_the_gcs(cluster):
    cluster.head.firewall(f"ip saddr {ADDRESSES['w1']} tcp dport 6379 drop")


@fault("error", "raylet-ports", "w1", "it cannot connect to the head's raylet")
def head_lets_in_only_the_gcs(cluster):
    cluster.head.firewall(f"ip saddr {ADDRESSES['w1']} tcp flags == syn tcp dport != 6379 reject")


@fault("error", "raylet-ports", "w1", "the head cannot connect back to its raylet")
def worker_lets_in_only_ssh(cluster):
    cluster.lab["w1"].firewall("tcp flags == syn tcp dport != 22 drop")


@fault("error", "worker-ports", "w1", "its worker ports (10002-19999)")
def firewall_on_the_worker_range(cluster):
    cluster.lab["w1"].firewall("tcp dport 10002-19999 reject with tcp reset")


@fault("error", "between-workers", "w1", "another worker cannot connect to its raylet")
def firewall_between_workers(cluster):
    cluster.lab["w1"].firewall(f"ip saddr {ADDRESSES['w2']} tcp flags == syn drop")


@fault("warning", "proxy", "w1", "http_proxy is set")
def proxy_for_http(cluster):
    export(cluster, "w1", http_proxy="http://lab:secret@10.9.0.3:3128")


@fault("error", "proxy", "w1", "sends Ray's own traffic to https_proxy")
def proxy_for_grpc(cluster):
    export(cluster, "w1", https_proxy="http://10.9.0.3:3128", RAY_grpc_enable_http_proxy=1)


@fault("warning", "clock", "w1", "s ahead of the head's")
def clock_is_ahead(cluster):
    [library] = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")
    cluster.lab["w1"].start_sshd(f"SetEnv LD_PRELOAD={library} FAKETIME=+90")


# Limits


@fault("error", "address-space", "w1", "Pass --object-store-memory=1229000000")
def store_over_ulimit_v(cluster):
    limit(cluster, "w1", "--as=4096000000")
    add_flags(cluster, "w1", "--object-store-memory=2200000000")


@fault("error", "memory", "w1", "or job allows 600 MB of memory, and the object store is 2.0 GB")
def store_over_the_cgroups_memory(cluster):
    confine(cluster, "w1", "memory", "memory.limit_in_bytes", 600_000_000, "memory.max")
    add_flags(cluster, "w1", "--object-store-memory=2000000000")


@fault("error", "threads", "w1", "`ulimit -u` of 400 leaves Ray")
def cpus_over_ulimit_u(cluster):
    limit(cluster, "w1", "--nproc=400")
    add_flags(cluster, "w1", "--num-cpus=256")


@fault("error", "threads", "w1", "its cgroup's pids.max of 70")
def cpus_over_pids_max(cluster):
    confine(cluster, "w1", "pids", "pids.max", 70)


@fault("warning", "cpus", "w1", "Pass --num-cpus=1")
def cpus_over_the_cpuset(cluster):
    as_root(cluster, "w1", "taskset -cp 0 $(pgrep -o sshd)")
    add_flags(cluster, "w1", "--num-cpus=2")


@fault("warning", "cpus", "w1", "Pass --num-cpus=1")
def cpus_over_the_quota(cluster):
    confine(cluster, "w1", "cpu", "cpu.cfs_quota_us", 100_000, "cpu.max")
    add_flags(cluster, "w1", "--num-cpus=2")


@fault("error", "open-files", "w1", "`ulimit -n` is 40")
def hardly_any_open_files(cluster):
    limit(cluster, "w1", "--nofile=40")


@fault("warning", "open-files", "head", "a cluster of 258 CPUs needs about 1288")
def open_files_too_few_for_the_cluster(cluster):
    limit(cluster, "head", "--nofile=1024")
    add_flags(cluster, "w1", "--num-cpus=256")


# Disk


@fault("error", "disk-space", "w1", "has 0 bytes free")
def disk_is_full(cluster):
    as_root(
        cluster, "w1", "mount -t tmpfs -o size=1m tmpfs /tmp; head -c 2M /dev/zero > /tmp/big; true"
    )


@fault("error", "disk-space", "w1", "inodes free")
def inodes_are_used_up(cluster):
    as_root(cluster, "w1", "mount -t tmpfs -o nr_inodes=4 tmpfs /tmp")


@fault("warning", "disk-space", "w1", "to spill objects")
def disk_is_small(cluster):
    as_root(cluster, "w1", "mount -t tmpfs -o size=200m tmpfs /tmp")


@fault("error", "temp-dir", "w1", "/tmp/ray cannot be written; it belongs to bob")
def temp_dir_of_another_user(cluster):
    cluster.lab["w1"].sh("mkdir /tmp/ray", user="bob")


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


@fault("warning", "shm", "w1", "/dev/shm has 67 MB, and the object store is 80 MB")
def shm_is_small(cluster):
    as_root(cluster, "w1", "mount -o remount,size=64m /dev/shm")


@fault("error", "shm", "w1", "/dev/shm has 67 MB, and the object store is 10.1 GB")
def shm_is_far_too_small(cluster):
    shm_is_small(cluster)
    add_flags(cluster, "w1", "--object-store-memory=10100000000")


# Host


@fault("warning", "gpus", "w1", "Driver/library version mismatch", stand_in=True)
def nvidia_smi_fails(cluster):
    fake_nvidia_smi(
        cluster, "w1", "echo Failed to initialize NVML: Driver/library version mismatch; exit 18"
    )


@fault("warning", "gpus", "w1", "told of 4 GPUs, but nvidia-smi lists 1", stand_in=True)
def fewer_gpus_than_stated(cluster):
    fake_nvidia_smi(cluster, "w1", "echo 'GPU 0: Card (UUID: GPU-1)'")
    add_flags(cluster, "w1", "--num-gpus=4")


@fault("error", "gpus", "w1", "CUDA_VISIBLE_DEVICES lists 1")
def more_gpus_than_are_visible(cluster):
    export(cluster, "w1", CUDA_VISIBLE_DEVICES=0)
    add_flags(cluster, "w1", "--num-gpus=2")


@fault("error", "logind", "w1", "KillExcludeUsers=lab", stand_in=True)
def logind_kills(cluster):
    fake_logind(cluster, "w1", "KillUserProcesses=yes")


@fault("warning", "logind", "w1", "loginctl enable-linger lab", stand_in=True)
def logind_removes_ipc(cluster):
    fake_logind(cluster, "w1", "RemoveIPC=yes")


# Auth


@fault("error", "token", "w1", "a token that is not the head's")
def another_token(cluster):
    export(cluster, "head", RAY_AUTH_TOKEN="first-secret")
    export(cluster, "w1", RAY_AUTH_TOKEN="second-secret")
    export(cluster, "w2", RAY_AUTH_TOKEN="first-secret")


@fault("error", "auth-mode", "w1", "its auth mode is disabled, and the head's is token")
def another_auth_mode(cluster):
    export(cluster, "w1", RAY_AUTH_MODE="disabled")


@fault("error", "tls", "w1", "TLS is on here and off on the head")
def tls_on_one_node(cluster):
    use_tls(cluster, ["w1"])


@fault("error", "tls", "w1", "RAY_TLS_SERVER_KEY (/home/lab/tls.key) cannot be read")
def tls_key_is_missing(cluster):
    use_tls(cluster, cluster.names)
    (cluster.lab["w1"].home() / "tls.key").unlink()


@fault("error", "tls", "head w1 w2", "expired on")
def tls_certificate_has_expired(cluster):
    use_tls(cluster, cluster.names, days_left=-1)
