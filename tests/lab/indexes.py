"""Hosts with nothing on them, and package indexes that only the laptop can reach."""

import functools
import json
import os
import shlex
import subprocess
import zipfile
from pathlib import Path

from tests.lab.cluster import HEAD_START, WORKER_START, Cluster, Run
from tests.lab.hosts import CACHE, poll

PASSWORD = "hunter2-of-the-index"
OPEN_INDEX = "http://gate:8000/simple"
PRIVATE_INDEX = f"http://ada:{PASSWORD}@gate:8001/simple"
ENVIRONMENTS = ".local/share/sshcluster/environments"
# All of it is in the smallest Debian, but for procps, which the lab itself uses.
_BASE_SYSTEM = "bash dash coreutils grep findutils util-linux mount libc-bin hostname procps"
_SERVER = """
import base64, functools, http.server, sys, threading
folder, login = sys.argv[1], "Basic " + base64.b64encode(sys.argv[2].encode()).decode()

class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def send_head(self):
        if self.server.server_port == 8001 and self.headers["Authorization"] != login:
            return self.send_error(401)
        return super().send_head()

    def copyfile(self, source, _):
        self.connection.sendfile(source)

http.server.ThreadingHTTPServer.request_queue_size = 500
handler = functools.partial(Handler, directory=folder)
for port in 8001, 8000:
    server = http.server.ThreadingHTTPServer(("", port), handler)
    threading.Thread(target=server.serve_forever).start()
print("serving", file=sys.stderr)
"""


@functools.cache
def _base_programs():
    listed = subprocess.check_output(["dpkg", "-L", *_BASE_SYSTEM.split()], text=True).split()
    return {"ip", "sh", *(Path(path).name for path in listed if "bin/" in path)}


def make_bare(host):
    """No Python, and no tar, gzip, sed or rsync either."""
    others = sorted(set(os.listdir("/usr/bin")) - _base_programs())
    script = """
    mkdir /run/bin /run/bin-work && mount -t tmpfs none /usr/local &&
    mount -t overlay -o lowerdir=/usr/bin,upperdir=/run/bin,workdir=/run/bin-work none /usr/bin &&
    cd /usr/bin && rm -rf -- "$@" && ! type python3 python tar"""
    host.sh(["bash", "-c", script, "bare", *others], user="root")


class Indexes:
    def __init__(self, lab, folder=CACHE / "indexes"):
        self.host, self._log = lab["gate"], lab.folder / "requests"
        with self._log.open("w") as log:
            argv = ["/usr/bin/python3", "-Ic", _SERVER, folder, f"ada:{PASSWORD}"]
            self.host.start(argv, stderr=log)
        poll(lambda: "serving" in self._log.read_text(), "the indexes")
        self.host.firewall(f"ip saddr != {lab.laptop.address} reject")
        self.use(lab.laptop, "ada")

    def use(self, host, user):
        host.write(user, ".config/pip/pip.conf", f"[global]\nindex-url = {OPEN_INDEX}\n")
        host.write(user, ".condarc", "channel_alias: http://gate:8000\n")

    @property
    def requests(self):
        return self._log.read_text().count("HTTP/1.1")


def bare_cluster(lab, workers, **environment):
    cluster = Cluster(lab, workers, ray=None)
    cluster.config["head_start_ray_commands"] = [HEAD_START]
    cluster.config["worker_start_ray_commands"] = [WORKER_START]
    cluster.settings["environment"] = environment
    for host in cluster.hosts:
        make_bare(host)
    return cluster


def environments(host, user="lab"):
    return sorted(path.name for path in (host.home(user) / ENVIRONMENTS).glob("py3*"))


def python_of_raylet(host):
    [pid] = host.pids("raylet")
    return host.sh(f"readlink /proc/{pid}/exe").partition("/lib/")[0] + "/bin/python"


def judge(cluster):
    return cluster.assert_whole(python=f"{shlex.quote(python_of_raylet(cluster.head))} -E")


def pretend(host, cpu="x86_64", libc="glibc 2.36"):
    """A stand-in for another kind of host, as far as the look at it goes."""
    uname = f'#!/bin/sh\n[ "$1" = -m ] && echo {cpu} || /usr/bin/uname "$@"\n'
    for name, text in {"uname": uname, "getconf": f"#!/bin/sh\necho {libc}\n"}.items():
        host.write("root", name, text, 0o755)
        host.sh(f"mkdir -p /usr/local/bin && cp {name} /usr/local/bin", "root")


def write_wheel(folder, name, files, tag="py3-none-any", version="1.0"):
    """`files` maps each path to its bytes, or to an iterable of them."""
    folder.mkdir(parents=True, exist_ok=True)
    info, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-{tag}.whl"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode(),
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"]).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        for each, content in files.items():
            with wheel.open(each, "w", force_zip64=True) as file:
                file.writelines([content] if isinstance(content, bytes) else content)
    return path


def received(host):
    """Bytes that have come in over its network."""
    return json.loads(host.sh("ip -s -j link show eth0"))[0]["stats64"]["rx"]["bytes"]


def sent(host):
    return json.loads(host.sh("ip -s -j link show eth0"))[0]["stats64"]["tx"]["bytes"]


def on_every_node(expression):
    """A script that prints the expression's value on each node, by host."""
    return f"""
import json, socket, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
ray.init(logging_level="error")
task = ray.remote(num_cpus=0)(lambda: (socket.gethostname(), {expression}))
alive = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
answers = ray.get([task.options(scheduling_strategy=On(n, False)).remote() for n in alive])
print("answers", json.dumps(dict(answers)))
"""


def answers(output):
    return json.loads(output.partition("answers ")[2].splitlines()[0])


def in_project(lab, *arguments, code=0, env=None):
    """sshcluster, as it is typed in ~/project."""
    argv = ["env", "-C", "project", lab.product / "bin/sshcluster", *arguments]
    return Run(lab.laptop, argv, "ada", env).finish(code)
