"""What training needs, short of torch and Tune. tests/long has the real runs."""

import re

from tests.lab.cluster import Cluster
from tests.lab.hosts import CACHE, poll

CLIENT = """
import gc, os, pyarrow.fs
fs, top = pyarrow.fs.FileSystem.from_uri(os.environ["SSHCLUSTER_STORAGE"])

def write(name, size):
    try:
        with fs.open_output_stream(f"{top}/{name}") as stream:
            stream.write(b"x" * size)
    except OSError as error:
        print(name, error.strerror)

fs.create_dir(f"{top}/run/lr=0.1,é 50%")
write("run/lr=0.1,é 50%/model", 3_000_000)
write("run/lr=0.1,é 50%/model", 30_000_000)
write("too-large", 30_000_000)
write("link/planted", 1)
fs.open_output_stream(f"{top}/abandoned").write(b"half")
gc.collect()
with fs.open_input_file(f"{top}/run/lr=0.1,é 50%/model") as file:
    print("read", file.size(), file.read_at(3, 2_999_999))
"""
REQUESTS = """
import http.client, os, socket, ssl
files, address = os.environ["SSHCLUSTER_TLS"], os.environ["SSHCLUSTER_STORAGE_URL"][8:]
login = {"Authorization": "Bearer " + os.environ["SSHCLUSTER_STORAGE_SECRET"]}
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.load_verify_locations(files + "/authority.pem")
silent = socket.create_connection(address.split(":"))

def send(*request):
    server = http.client.HTTPSConnection(address, timeout=20, context=context)
    server.request(*request)
    return server

def ask(*request):
    try:
        print(send(*request).getresponse().status, end=" ")
    except (ssl.SSLError, ConnectionError):
        print("refused", end=" ")

ask("PROPFIND", "/storage/run", None, login)
context.load_cert_chain(files + "/certificate.pem", files + "/key.pem")
ask("PROPFIND", "/storage/run", None, login)
ask("PROPFIND", "/storage/run")
ask("PUT", "/storage/stranger", b"x", {"Authorization": "Bearer guess"})
ask("GET", "/storage/link/.ssh/authorized_keys", None, login)
ask("GET", "/storage/%2e%2e/%2e%2e/%2e%2e/etc/passwd", None, login)
send("PUT", "/storage/cut", b"half", {**login, "Content-Length": "100"})
"""


def with_pyarrow(cluster):
    cluster.settings["hosts"] = {"*": {"env": {"PYTHONPATH": str(CACHE / "pyarrow")}}}
    return cluster


def variables_of_raylet(host):
    [pid] = host.pids("raylet")
    return dict(
        each.partition("=")[::2] for each in host.sh(f"cat /proc/{pid}/environ").split("\0")
    )


def rename_interface(host, name):
    rename = f"ip link set eth0 down && ip link set eth0 name {name} up"
    host.sh(f"{rename} && ip route add default via 10.9.0.1", "root")


def test_hosts_with_no_shared_disk_get_storage_interfaces_and_paths(lab):
    cluster = with_pyarrow(Cluster(lab, workers=2))
    head, w1, w2 = cluster.hosts
    rename_interface(w1, "enp5s0")
    w2.write("lab", ".nccl.conf", "NCCL_SOCKET_IFNAME=ib0\n")
    head.write("lab", ".bashrc", "export GLOO_SOCKET_IFNAME=mine")
    head.sh("mount -o remount,size=20m /var/tmp", "root")
    cluster.settings["storage"] = folder = "/var/tmp/my results"
    cluster.run("up")
    names = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "VLLM_HOST_IP")
    assert [list(map(variables_of_raylet(host).get, names)) for host in cluster.hosts] == [
        ["mine", "=enp5s0,eth0", head.address],
        ["enp5s0", "=enp5s0,eth0", w1.address],
        ["eth0", None, w2.address],
    ]
    assert head.sh("ss -Hltn sport = :8270").split()[3::5] == [f"{head.address}:8270"]

    def on_w1(command):
        return cluster.run("exec", "--hosts", "w1", command).json["results"][0]["stdout"]

    head.sh(f"ln -s ~ '{folder}/link'")
    w1.write("lab", "client.py", CLIENT)
    assert on_w1("python client.py").splitlines() == [
        "run/lr=0.1,é 50%/model No space left on device",
        "too-large No space left on device",
        "link/planted Forbidden",
        "read 3000000 b'x'",
    ]
    w1.write("lab", "requests_by_hand.py", REQUESTS)
    assert re.fullmatch("refused 207 401 401 403 40[034] ", on_w1("python requests_by_hand.py"))
    files = f"find '{folder}' -type f -printf '%P %s'"
    poll(lambda: head.sh(files) == "run/lr=0.1,é 50%/model 3000000", "only the whole file", 10)

    head.sh(f"chmod a-w '{folder}'")
    run = cluster.run("status", code=1)
    assert run.findings() == {"storage": ["head"]}
    assert "Allow TCP" not in run.stderr
    head.sh(f"chmod u+w '{folder}'")

    raylets = cluster.raylets()
    head.sh("pkill -STOP -f 'sshcluster-storag[e] '")
    assert cluster.run("status", code=1).findings() == {"storage": ["head"]}
    cluster.run("up", "--no-restart")
    assert cluster.raylets() == raylets

    w2.sh("tc qdisc add dev eth0 root tbf rate 80mbit burst 64kb latency 50ms", "root")
    run = cluster.run("test")
    rates = {(x["source"], x["target"]): x["bytes_per_second"] for x in run.json["links"]}
    assert len(rates) == 6
    assert rates["w2", "w1"] < 12e6
    assert "w2" in run.findings("warning")["slow-link"]
    assert run.json["tests"]["checkpoint"].startswith("written on 3 of 3")

    # Only objects take this way, so nothing but our proof can notice.
    w1.firewall(f"ip saddr {w2.address} drop")
    run = cluster.run("status", code=1)
    assert list(run.findings()) == ["between-workers"]
    assert re.search("(w1: w2|w2: w1) cannot connect to its raylet", run.stderr)

    secret = variables_of_raylet(head)["SSHCLUSTER_STORAGE_SECRET"]
    logs = lab.laptop.home("ada").glob(".local/state/sshcluster/logs/*/*")
    assert secret not in str([head.processes(), *(log.read_text() for log in logs)])
    cluster.run("down", "-y")
    cluster.assert_nothing_runs()
    assert head.sh(files) == "run/lr=0.1,é 50%/model 3000000"
