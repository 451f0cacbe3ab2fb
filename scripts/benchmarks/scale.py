"""Many hosts, and a slow link."""

import re
import shlex

from scripts.benchmarks.timing import measure, quietly, ratios
from tests.lab.cluster import ACTIVATE, Cluster
from tests.lab.hosts import ADDRESSES, PATH, hardware_address, poll

# This kernel need not have netem, so a relay in front of each sshd holds the bytes back. It also
# counts round trips: each time that the client speaks after the server has.
RELAY = """
import asyncio, contextlib

async def carry(reader, writer, speakers, name):
    later = asyncio.get_running_loop().call_later
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            speakers.append(name)
            later(0.025, writer.write, data)
    later(0.026, writer.close)

async def serve(reader, writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", 22)
    said = []
    await asyncio.gather(carry(reader, far_writer, said, "c"), carry(far_reader, writer, said, "s"))
    print("".join(said).count("sc"), file=open("trips", "a"), flush=True)

async def main():
    await (await asyncio.start_server(serve, port=2222)).serve_forever()

asyncio.run(main())
"""


def big(lab, count):
    """The kernel's table of learnt neighbours is shared by all namespaces, and holds only 1024."""
    cluster = Cluster(lab, workers=count - 1, file=f"{count}.yaml")
    lines = [
        f"neigh replace {a} lladdr {hardware_address(a)} dev eth0 nud permanent"
        for a in ADDRESSES.values()
    ]
    (lab.folder / "neighbours").write_text("\n".join(lines))
    for host in (*cluster.hosts, lab.laptop, lab["gate"]):
        host.sh(["ip", "-batch", lab.folder / "neighbours"], "root")
    return cluster


def limited(cluster, words, figures, code=0):
    """Under `ulimit -n 1024`; notes the peak memory and the lines printed."""

    def work():
        cluster.write()
        command, *rest = words
        line = shlex.join(["time", "-qf", "peak %M", "sshcluster", command, cluster.file, *rest])
        env = {"PATH": f"{cluster.lab.product}/bin:{PATH}"}
        said = cluster.lab.laptop.sh(
            f"ulimit -n 1024; env {line}; echo exit $?", "ada", env, timeout=600
        )
        assert said.endswith(f"exit {code}\n"), said
        figures[cluster.file, command] = (
            int(re.search(r"peak (\d+)", said)[1]) // 1000,
            said.count("\n") - 2,
        )

    return work


def test_two_hundred_hosts(lab):
    large, small, figures = big(lab, 200), Cluster(lab, workers=19, file="20.yaml"), {}
    commands = {"verify": ["verify"], "down": ["down", "-y"], "exec": ["exec", "-A", "uname"]}
    contenders = {
        f"{name}_{count}": limited(cluster, words, figures)
        for name, words in commands.items()
        for count, cluster in ((20, small), (200, large))
    }
    contenders["exec_200"]()  # learns the host keys
    for route, hosts in (("direct", {}), ("through a jump host", {"*": {"jump": "bob@gate"}})):
        large.settings["hosts"] = small.settings["hosts"] = hosts
        print(f"\n{route}", end="")
        ratios(measure(**contenders), *((f"{name}_200", f"{name}_20") for name in commands))
        print("\n(MB, lines):", figures, end="")
    large.settings["hosts"] = {}

    line = f"bash --login -i -c {shlex.quote(f'{ACTIVATE} && uname')} 2>/dev/null"
    clush = ["clush", "-Sb", "-l", "lab", "-w", "head,w[1-199]", line]
    medians = measure(exec=contenders["exec_200"], clush=lambda: lab.laptop.sh(clush, "ada"))
    ratios(medians, ("exec", "clush"))
    for dead in (1, 10):
        for host in large.hosts[-dead:]:
            host.firewall("drop")
        measure(1, **{f"exec_with_{dead}_dead": limited(large, commands["exec"], {}, 1)})


def test_twenty_real_workers(lab):
    cluster = Cluster(lab, workers=20)
    run = cluster.run("up", seconds=600)
    cluster.assert_whole()
    print("attempts:", sorted(run.by_host("attempts").values()))


def test_a_link_with_50_ms_of_delay(lab):
    near, far = Cluster(lab, workers=3), Cluster(lab, workers=3, file="far.yaml")
    far.config["auth"]["ssh_port"] = 2222
    for host in far.hosts:
        host.start_sshd("LogLevel VERBOSE")
        host.start(["python3", "-c", RELAY], "bob")
        poll(lambda host=host: host.sh("ss -Hltn sport = :2222"), "the relay")
    worker, trips = far.hosts[1], far.hosts[1].home("bob") / "trips"
    commands = [("verify",), ("up", "-y"), ("status",), ("exec", "-A", "true"), ("down", "-y")]
    for words in commands:
        before = worker.sshd_log.read_text()
        trips.unlink(missing_ok=True)
        quietly(far, *words)()
        count = poll(lambda: trips.exists() and trips.read_text().split(), "the relay's count")
        news = worker.sshd_log.read_text().removeprefix(before)
        logins, shells = news.count("Accepted publickey"), news.count("Starting session")
        print(f"\n{words[0]} on a worker: {logins=} {shells=} round trips={count}", end="")
    links = (("near", near), ("far", far))
    measure(**{f"{w[0]}_{name}": quietly(c, *w) for name, c in links for w in commands})
