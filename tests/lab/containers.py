"""docker and podman on test hosts, with an image built from this machine's own programs."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.lab.cluster import HEAD_START, WORKER_START, Cluster
from tests.lab.hosts import PATH, UIDS, poll

REGISTRY = "gate:5000"
IMAGE = f"{REGISTRY}/lab/base:1"
_PROGRAMS = """bash sh env cat grep find date sleep readlink rm ln mkdir mktemp mv base64 timeout
sha256sum sed tee head tail cut tr touch uname hostname id ls df rsync python3 python3.11
setsid chmod sync""".split()  # noqa: SIM905


def build_root(folder):
    """A root file system with bash, Python and what they load. Ray's venv is mounted in."""
    programs = [shutil.which(name, path=PATH) for name in _PROGRAMS]
    modules = [*map(str, Path("/usr/lib").glob("python3*/lib-dynload/*.so"))]
    wanted = ("libstdc++", "libgcc_s", "libpthread", "librt", "libdl", "libutil", "libnss_files")
    cached = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    extras = [
        path for path in re.findall(r"=> (\S+)", cached) if Path(path).name.startswith(wanted)
    ]
    linked = subprocess.run(["ldd", *programs, *modules], capture_output=True, text=True).stdout
    for file in {*programs, *extras, *re.findall(r"(/\S+) \(0x", linked)}:
        (target := folder / file.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    for library in Path("/usr/lib").glob("python3.*"):
        shutil.copytree(
            library,
            folder / "usr/lib" / library.name,
            ignore=shutil.ignore_patterns("*.a", "test", "sitecustomize.py"),
        )
    shutil.copytree("/usr/lib/locale/C.utf8", folder / "usr/lib/locale/C.utf8")
    for name in ("tmp", "root", "etc", "bin"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "bin/sh").symlink_to("/usr/bin/sh")
    (folder / "etc/passwd").write_text("root:x:0:0::/root:/usr/bin/bash\n")
    archive = folder.with_suffix(".tar")
    subprocess.run(["tar", "-C", folder, "-cf", archive, "."], check=True)


def _own_cgroups(host):
    # dockerd would otherwise write to the real /opt.
    host.sh(
        "mount -t cgroup2 none /sys/fs/cgroup && mount -t tmpfs tmpfs /opt && mount "
        "--make-rshared /",
        user="root",
    )


def start_docker(host, more=""):
    _own_cgroups(host)
    options = (
        f"--bridge=none --iptables=false --data-root=/var/tmp/docker --insecure-registry={REGISTRY}"
    )
    host.start(f"exec dockerd {options} {more} >/tmp/dockerd.log 2>&1", user="root")
    poll(lambda: "Server Version" in host.sh("/usr/bin/docker info", check=False), "dockerd")
    # Debian's client, whatever else this machine has.
    host.sh("mount -t tmpfs tmpfs /usr/local/bin", user="root")


def allow_podman(host):
    """Rootless, as lab users have it."""
    _own_cgroups(host)
    host.sh("echo lab:200000:65536 | tee /etc/subuid /etc/subgid", user="root")
    folder = ".config/containers"
    host.write(
        "lab", f"{folder}/registries.conf", f'[[registry]]\nlocation="{REGISTRY}"\ninsecure=true\n'
    )
    host.write(
        "lab",
        f"{folder}/storage.conf",
        f'[storage]\ndriver="vfs"\ngraphroot="/var/tmp/podman"\nrunroot="/tmp/run-{UIDS["lab"]}"\n',
    )
    host.write(
        "lab",
        f"{folder}/containers.conf",
        '[containers]\ncgroups="disabled"\n[engine]\ncgroup_manager="cgroupfs"\nevents_logger="file"\n',
    )


def start_registry(host):
    config = (
        "version: 0.1\nstorage: {filesystem: {rootdirectory: /tmp/registry}}\nhttp: {addr: ':5000'}"
    )
    host.write("bob", "registry.yaml", config)
    host.start("exec docker-registry serve registry.yaml", user="bob")
    poll(lambda: host.sh("ss -Hltn sport = :5000"), "the registry")


def import_image(host, engine, archive):
    host.sh([engine, "import", "--change", f"ENV PATH={PATH}", archive, IMAGE])


def start_engine(host, engine):
    (start_docker if engine == "docker" else allow_podman)(host)


def cluster_in_containers(lab, archive, engine, ray, dashboard):
    """Two hosts that pull the image from a registry, with every kind of mount and command."""
    cluster = Cluster(lab, ray=None)
    start_registry(lab["gate"])
    for host in cluster.hosts:
        start_engine(host, engine)
    import_image(cluster.head, engine, archive)
    cluster.head.sh([engine, "push", IMAGE])
    lab.laptop.write("ada", "code/main.py", "one", 0o644)
    lab.laptop.write("ada", "vars.sh", f"source {ray}/bin/activate", 0o644)
    head_start = f"{HEAD_START} --include-dashboard={dashboard}"
    cluster.config |= {
        "docker": {
            "image": IMAGE,
            "container_name": "box",
            "use_podman": engine == "podman",
            "run_options": [f"-v {ray}:{ray}:ro"],
            "worker_run_options": ["--shm-size 200m", "-e WHO=$USER"],
        },
        "file_mounts": {"~/code": "code", "/etc/vars.sh": "vars.sh"},
        "cluster_synced_files": ["/made-on-head"],
        "initialization_commands": ["echo x >> on-the-host"],
        "setup_commands": ["mkdir /only-once"],
        "head_setup_commands": ["echo built > /made-on-head"],
        "head_start_ray_commands": [f"source /etc/vars.sh; ray stop; {head_start}"],
        "worker_start_ray_commands": [f"source /etc/vars.sh; {WORKER_START}"],
    }
    return cluster


def inside(host, engine, command):
    return host.sh([engine, "exec", "box", "bash", "-c", command])


def listed(host, engine):
    """name -> id, for all of a host's containers."""
    rows = host.sh([engine, "ps", "-a", "--format={{.Names}} {{.ID}}"]).splitlines()
    return dict(row.split() for row in rows)
