"""What the probes read on a host, and whether the advice that follows from it works."""

import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import uv

from sshcluster import commands
from sshcluster.base import script_output
from sshcluster.base.scripts import Scripts
from sshcluster.cluster.checks import auth, host, installation
from sshcluster.cluster.checks.node_facts import NodeFacts
from sshcluster.cluster.facts.host import read_host
from sshcluster.cluster.facts.ray_environment import parse_environment, probe_command
from tests.lab.cluster import Cluster
from tests.lab.plant import as_root, fake_logind, fake_nvidia_smi, use_tls


def subject_of(output):
    return NodeFacts("pc", False, None, parse_environment(output.splitlines()))


def probed(lab_host):
    return subject_of(lab_host.sh(f"source .bashrc; {probe_command()} env/bin/ray"))


def write_wheel(folder, version):
    """Stands in for Ray's 70 MB. The installers are real."""
    info = f"ray-{version}.dist-info"
    with zipfile.ZipFile(folder / f"ray-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("ray/__init__.py", f'__version__ = "{version}"')
        metadata = f"Metadata-Version: 2.1\nName: ray\nVersion: {version}\nProvides-Extra: default"
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", f"ray/__init__.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n")


def test_the_fix_for_a_version_runs_with_uv_with_neither_and_with_pip(tmp_path):
    venv = tmp_path / "my env"
    subprocess.run([uv.find_uv_bin(), "venv", "-q", "--python", sys.executable, venv], check=True)
    (tmp_path / "uv").symlink_to(uv.find_uv_bin())
    (tmp_path / "uv.toml").write_text(f'no-index = true\nfind-links = ["{tmp_path}"]')
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "HOME": str(tmp_path)}

    def bash(script, path):
        argv, env = ["bash", "-c", script, venv / "bin/python"], {**offline, "PATH": path}
        return subprocess.check_output(argv, env=env, cwd=tmp_path, text=True)

    for version, path, installer in [
        ("2.10.0", f"{tmp_path}:{os.defpath}", "/uv pip install"),
        ("2.11.0", os.defpath, "-m ensurepip"),
        ("2.12.0", os.defpath, "python' -m pip install"),
    ]:
        write_wheel(tmp_path, version)
        node = subject_of(bash(f'{probe_command()} "$0"', path))
        node = replace(node, environment=replace(node.environment, ray_version="2.9.0"))
        head = replace(node, environment=replace(node.environment, ray_version=version))
        [finding] = installation.check_versions(node, head)
        assert installer in finding.fix.partition("&&")[0]
        bash(finding.fix, path)
        assert bash('"$0" -c "import ray; print(ray.__version__)"', path) == f"{version}\n"


def test_a_certificate_that_lacks_the_nodes_address(lab):
    cluster = Cluster(lab, workers=0)
    use_tls(cluster, ["head"])
    node = probed(cluster.head)
    assert list(auth.check_certificate(node, cluster.head.address)) == []
    [finding] = auth.check_certificate(node, "10.9.1.77")
    assert "lacks 10.9.1.77" in finding.message
    assert "Issue /home/lab/tls.crt again, with IP:10.9.1.77" in finding.fix


def test_mig_slices_and_amds_gpus_are_counted(lab):
    cluster = Cluster(lab, workers=0)
    listing = (
        "GPU 0: A100 (UUID: GPU-1)\n  MIG 3g.20gb     Device  0: (UUID: MIG-a)\n"
        "  MIG 3g.20gb     Device  1: (UUID: MIG-b)\nGPU 1: A100 (UUID: GPU-2)"
    )
    fake_nvidia_smi(cluster, "head", f"echo '{listing}'")
    as_root(
        cluster,
        "head",
        "mount -t tmpfs tmpfs /sys/class && mkdir -p /sys/class/kfd/kfd/topology/nodes/{0,1} && "
        "cd /sys/class/kfd/kfd/topology/nodes && echo simd_count 0 > 0/properties && "
        "printf 'cpu_cores_count 0\\nsimd_count 416\\n' > 1/properties",
    )
    machine = probed(cluster.head).machine
    assert (machine.gpus, machine.mig_devices, machine.amd_gpus) == (2, 3, 1)


def test_logind_is_read_on_the_host_and_podman_needs_lingering(lab):
    cluster = Cluster(lab, workers=0)
    fake_logind(cluster, "head", "KillUserProcesses=no")
    as_root(cluster, "head", "echo KillUserProcesses=yes > /etc/systemd/logind.conf")
    as_root(cluster, "head", "mount -t tmpfs tmpfs /var/lib && mkdir -p /var/lib/systemd/linger")

    def ask(script):
        return SimpleNamespace(output=cluster.head.sh(f"source .bashrc; {script}").encode())

    def fixes(engine):
        facts = read_host(SimpleNamespace(link=lambda: None, ask=ask), "head")
        return [
            each.fix for each in host.check_logind(NodeFacts("pc", 0, facts, None, engine=engine))
        ]

    assert fixes(None) == []
    assert fixes("podman") == ["Run `loginctl enable-linger lab` there."]
    as_root(cluster, "head", "touch /var/lib/systemd/linger/lab")
    assert fixes("podman") == []


def test_logs_are_collected_with_the_coreutils_of_rhel_7(tmp_path):
    for age, name in enumerate(["new one.log", "older\n.log", "oldest.log", "raylet.out"]):
        (tmp_path / name).write_text(f"start {age}")
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    refusing = 'TOOL() { [[ $1 != -z* ]] && command TOOL "$@"; }'
    no_z = "\n".join(refusing.replace("TOOL", tool) for tool in ("cut", "head", "tail"))
    script = f"{no_z}\n{Scripts(commands.__file__).bash('collect_logs.sh', tmp_path, 3, 3)}"
    values = [
        value for _, value in script_output.records(subprocess.check_output(["bash", "-c", script]))
    ]
    assert values == ["raylet.out", "t 3", "new one.log", "t 0", "older\n.log", "t 1"]
