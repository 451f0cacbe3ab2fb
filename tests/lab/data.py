"""Data on the laptop and on hosts, and what a job sees of it."""

import hashlib
import os

from tests.lab.hosts import UIDS
from tests.lab.indexes import answers, on_every_node

STORE = ".local/share/sshcluster/data"
# Its line has what the command, on its own node, and a task on each node have read.
READ = """
import hashlib, os, sys
def digests(top):
    files = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
    return {
        os.path.relpath(file, top): hashlib.sha256(open(file, "rb").read()).hexdigest()
        for file in files
    }
tops, own = sys.argv[1:], [digests(top) for top in sys.argv[1:]]
full = [os.path.abspath(top) for top in tops]
""" + on_every_node("[[digests(top) for top in each] for each in (tops, full)] + [own]")


def fill(host, user, folder, files):
    """Each value is a file's text, or its number of random bytes."""
    for name, content in files.items():
        (path := host.home(user) / folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(content) if isinstance(content, int) else content.encode())
    host.sh(["chown", "-hR", str(UIDS[user]), f"/home/{user}/{folder.split('/')[0]}"], "root")
    return digests(host.home(user) / folder)


def digests(top):
    files = (path for path in top.rglob("*") if path.is_file())
    return {str(p.relative_to(top)): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}


def versions(host):
    """What each whole version in its store holds."""
    return [digests(top) for top in sorted(host.home().glob(f"{STORE}/data-*/files/*"))]


def assert_read(output, hosts, *wanted):
    assert answers(output) == dict.fromkeys(hosts, [list(wanted)] * 3)


def limit_rate(hosts, rate):
    for host in hosts:
        host.sh(f"tc qdisc replace dev eth0 root tbf rate {rate} burst 256kb latency 50ms", "root")
