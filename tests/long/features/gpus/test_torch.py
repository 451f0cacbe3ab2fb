"""torch for the cards, on hosts. The torch is made up: it notes which cards it was run on."""

import shutil

import tomli

from tests.lab.cluster import Cluster
from tests.lab.gpus import HostCards, uuid
from tests.lab.hosts import CACHE, poll
from tests.lab.indexes import Indexes, bare_cluster, write_wheel
from tests.pure.features.environment.made_up import Index

TORCH = b"""
import os, types
__version__ = "2.12.0"
version = types.SimpleNamespace(cuda="13.0")

def arange(count, device):
    card = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[int(device[5:] or 0)]
    with open(os.path.expanduser("~/computed"), "a") as log:
        print(card, file=log)
    if os.path.exists(os.path.expanduser("~/no-kernel")):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    return types.SimpleNamespace(sum=lambda: sum(range(count)))
"""


def test_each_card_computes_once_and_an_impossible_pin_leaves_the_cluster_running(lab):
    Indexes(lab)
    wheels = lab.laptop.home("ada") / "wheels"
    for version in "2.12.0+cu130", "2.12.0+cu126":
        write_wheel(wheels, "torch", {"torch/__init__.py": TORCH}, version=version)
    cluster = bare_cluster(lab, 1, packages=["-f wheels", "torch"])
    worker = lab["w1"]
    cards = HostCards(worker)
    cards.start_stranger(card=1)
    computed = worker.home() / "computed"

    worker.write("lab", "no-kernel", "")
    run = cluster.run("up", code=1)
    assert run.findings()["gpus"] == ["w1", "w1"]
    assert "torch 2.12.0+cu126 is taken, since torch 2.12.0+cu130 needs driver 580" in run.stderr
    assert "no kernel image" in run.stderr
    assert cluster.raylets() == {"head": [], "w1": []}
    worker.sh("rm no-kernel computed")
    for _ in range(2):
        assert cluster.run("up", "-y").by_host("gpus") == {"head": 0, "w1": 2}
        assert computed.read_text().split() == [uuid(0), uuid(2)]

    before = cluster.raylets()
    cluster.settings["environment"]["packages"][1] = "torch==2.12.0+cu130"
    run = cluster.run("up", "-y", code=1)
    assert "needs driver 580 or later, and w1 has driver 570" in run.stderr
    assert "`torch>=1.13,<2.11` would run" in run.stderr
    assert set(run.by_host("bytes_sent").values()) == {0}
    assert cluster.raylets() == before


SERVER = """
import http.server, ssl, sys
server = http.server.ThreadingHTTPServer(("", 443), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/home/root/site.crt", "/home/root/site.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""
MAKE_CERTIFICATE = """
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.crt &&
openssl req -x509 $key -subj /CN=site -keyout site.key -out site.crt -CA ca.crt -CAkey ca.key \\
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:pypi.org,DNS:download.pytorch.org
"""


def serve_public_indexes(lab):
    """Inside the lab, the gate answers to the names of PyPI and of PyTorch's index."""
    gate = Indexes(lab).host
    site = gate.home("root") / "site"
    for name, version, *needs in (
        ("simple/torch", "2.12.0", "nvidia-cuda-runtime==13.0"),
        ("simple/torch", "2.10.0", "nvidia-cuda-runtime-cu12==12.8"),
        ("simple/nvidia-cuda-runtime", "13.0"),
        ("simple/nvidia-cuda-runtime-cu12", "12.8"),
        ("whl/cu128/torch", "2.10.0+cu128"),
        ("whl/cu126/torch", "2.12.0+cu126"),
        ("whl/cpu/torch", "2.12.0+cpu"),
    ):
        folder, _, package = name.rpartition("/")
        Index(site / folder).wheel(package, version, *needs)
    for path in (CACHE / "indexes/simple").iterdir():
        (site / "simple" / path.name).symlink_to(path)
    gate.sh(MAKE_CERTIFICATE, "root")
    gate.start(["env", "-C", "site", "/usr/bin/python3", "-c", SERVER], "root")
    poll(lambda: gate.sh("ss -Hltn sport = :443"), "the server")
    lab.laptop.write("ada", "ca.crt", (gate.home("root") / "ca.crt").read_text())
    lab.laptop.write("ada", ".config/pip/pip.conf", "[global]\ncert = /home/ada/ca.crt\n")
    lab.laptop.sh(f"echo {gate.address} pypi.org download.pytorch.org >>/etc/hosts", "root")
    return site


def test_pytorchs_own_index_gives_the_cpu_build_and_that_for_an_older_driver(lab):
    site = serve_public_indexes(lab)
    cluster = bare_cluster(lab, 0, packages=["torch"])
    lock = lab.laptop.home("ada") / "pylock.cluster.toml"

    def locked():
        cluster.run("verify")
        packages = tomli.loads(lock.read_text())["packages"]
        return [
            each["version"] for each in packages if each["name"].startswith(("torch", "nvidia"))
        ]

    assert locked() == ["2.12.0+cpu"]
    HostCards(cluster.head)
    assert locked() == ["2.12.0+cu126"]
    lock.unlink()
    shutil.rmtree(site / "whl")
    shutil.rmtree(lab.laptop.home("ada") / ".cache/uv")
    assert locked() == ["12.8", "2.10.0"]


# It refuses what NCCL refuses.
TORCH_FOR_TEST = {
    "__init__.py": """
import types
cuda = types.SimpleNamespace(get_device_name=lambda: "NVIDIA A100")

class Numbers:
    def __eq__(self, other): return self
    def all(self): return True

def arange(count, device): return types.SimpleNamespace(sum=lambda: sum(range(count)))
def full(shape, value, device): return Numbers()
""",
    "distributed.py": """
import os

def init_process_group(backend, **_):
    if backend == "nccl" and "MIG-" in os.environ["CUDA_VISIBLE_DEVICES"]:
        raise RuntimeError("Duplicate GPU detected")

def all_reduce(numbers): pass
""",
}


def test_mig_slices_compute_but_are_no_ranks_of_nccl(lab):
    cluster = Cluster(lab, workers=0)
    for name, text in TORCH_FOR_TEST.items():
        cluster.head.write("lab", f"made-up/torch/{name}", text)
    variables = {"CUDA_VISIBLE_DEVICES": "MIG-1,GPU-2,MIG-3", "PYTHONPATH": "/home/lab/made-up"}
    cluster.settings["hosts"] = {"head": {"gpus": 3, "env": variables}}
    cluster.run("up")
    tests = cluster.run("test").json["tests"]
    assert "on 3 GPUs" in tests["gpu"]
    assert tests["mig"].startswith("2 slices left out")
    assert "over 1 rank " in tests["nccl"]
