"""Many hosts, and a slow link."""

import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.benchmarks.plot import write_plot
from scripts.benchmarks.timing import as_users_have_it, measure, quietly, ratios
from tests.lab.cluster import ACTIVATE, Cluster
from tests.lab.hosts import PATH, hardware_address, poll

# This kernel need not have netem, so a relay in front of each sshd holds the bytes back. It also
# counts round trips: each time that the client speaks after the server has.
RELAY = """
import asyncio, contextlib

async def carry(reader, writer, speakers, name):
    later = asyncio.get_running_loop().call_later
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            speakers.append(name)
            later(0.075, writer.write, data)
    later(0.076, writer.close)

async def serve(reader, writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", 22)
    said = []
    await asyncio.gather(carry(reader, far_writer, said, "c"), carry(far_reader, writer, said, "s"))
    print("".join(said).count("sc"), file=open("trips", "a"), flush=True)

async def main():
    await (await asyncio.start_server(serve, port=2222)).serve_forever()

asyncio.run(main())
"""


COUNTS = [int(each) for each in os.environ.get("HOSTS", "20 100 300 1000").split()]
COMMANDS = {"exec": ["exec", "-A", "uname"], "down": ["down", "-y"], "verify": ["verify"]}
PLOT = Path(__file__).parents[2] / "docs/scale.svg"


def clusters_of(lab, counts):
    """The kernel's table of learnt neighbours is shared by all namespaces, and holds only 1024."""
    with ThreadPoolExecutor(4) as pool:
        hosts = list(pool.map(lab.__getitem__, ["head", *(f"w{n}" for n in range(1, max(counts)))]))
    hubs = [hosts[0], lab.laptop, lab["gate"]]

    def introduce(host, others):
        lines = (
            f"neigh replace {o.address} lladdr {hardware_address(o.address)} dev eth0 nud permanent"
            for o in others
        )
        (host.folder / "neighbours").write_text("\n".join(lines))
        host.sh(["ip", "-batch", host.folder / "neighbours"], "root")

    for number, host in enumerate(hosts):
        introduce(host, [*hubs, *hosts[max(0, number - 1) : number + 2]])
    for host in hubs:
        introduce(host, [*hubs, *hosts])
    clusters = {count: Cluster(lab, count - 1, file=f"{count}.yaml") for count in counts}
    for cluster in clusters.values():
        cluster.config["provider"]["worker_ips"] = [host.address for host in cluster.hosts[1:]]
        # With 128 hosts at work on two cores, a login can take longer than the usual limit.
        cluster.settings["timeouts"] = {"silence": 60}
    return clusters


def limited(cluster, words, code=0):
    """Under `ulimit -n 1024`. Its seconds, sshcluster's CPU seconds and peak MB, and its lines."""
    cluster.write()
    command, *rest = words
    line = shlex.join(
        ["time", "-qf", "took %e %U %S %M", "sshcluster", command, cluster.file, *rest]
    )
    env = {"PATH": f"{cluster.lab.product}/bin:{PATH}"}
    said = cluster.lab.laptop.sh(
        f"ulimit -n 1024; env {line}; echo exit $?", "ada", env, timeout=1200
    )
    assert said.endswith(f"exit {code}\n"), said[-3000:]
    assert "Traceback" not in said
    seconds, user, system, peak = map(float, re.search(r"took (.*)", said)[1].split())
    return seconds, user + system, peak * 1024 / 1e6, said.count("\n") - 2


def test_up_to_a_thousand_hosts(lab):
    clusters, times = clusters_of(lab, COUNTS), {name: {} for name in COMMANDS}
    hosts = clusters[max(COUNTS)].hosts
    keys = (f"{h.address},{h.name} {(h.folder / 'host_key.pub').read_text()}" for h in hosts)
    lab.laptop.write("ada", ".ssh/known_hosts", "".join(keys))
    lab.laptop.sh("ssh-keygen -H", "ada")  # as Debian keeps them
    for name, words in COMMANDS.items():
        for count, cluster in clusters.items():
            seconds, cpu, peak, lines = limited(cluster, words)
            times[name][count] = seconds
            each = f"{1000 * cpu / count:.1f} ms of CPU a host"
            print(
                f"\n{name} on {count}: {seconds:.1f} s, {each}, {peak:.0f} MB, {lines} lines",
                end="",
            )
    if len(COUNTS) > 2:
        write_plot(PLOT, times)


def test_two_hundred_hosts_by_other_ways(lab):
    cluster = clusters_of(lab, [200])[200]
    line = f"bash --login -i -c {shlex.quote(f'{ACTIVATE} && uname')} 2>/dev/null"
    clush = ["clush", "-Sb", "-l", "lab", "-w", "head,10.9.0.[11-209]", line]

    def execute(code=0):
        limited(cluster, COMMANDS["exec"], code)

    execute()  # learns the host keys
    ratios(measure(3, exec=execute, clush=lambda: lab.laptop.sh(clush, "ada")), ("exec", "clush"))
    cluster.settings["hosts"] = {"*": {"jump": "bob@gate"}}
    measure(1, exec_through_a_jump_host=execute)
    cluster.settings["hosts"] = {}
    for host in cluster.hosts[-10:]:
        host.firewall("drop")
    measure(1, exec_with_ten_dead=lambda: execute(1))


def test_twenty_real_workers(lab):
    cluster, attempts = Cluster(lab, workers=20), []

    def up():
        run = cluster.start("up", "-y", "--json")
        assert run.process.wait(600) == 0, run.stderr
        attempts.extend(list(run.by_host("attempts").values())[1:])

    measure(3, up=up)
    cluster.assert_whole()
    print(f"\n{attempts.count(1)} of {len(attempts)} workers joined at their first attempt")


def test_a_link_with_150_ms_of_delay(lab):
    near, far = as_users_have_it(lab), as_users_have_it(lab)
    far.file, far.config["auth"]["ssh_port"] = "far.yaml", 2222
    for host in far.hosts:
        host.start(["python3", "-c", RELAY], "bob")
        poll(lambda host=host: host.sh("ss -Hltn sport = :2222"), "the relay")
    trips = far.hosts[1].home("bob") / "trips"
    quietly(near, "up")()
    for words in [("verify",), ("up", "-y"), ("status",), ("exec", "-A", "true"), ("down", "-y")]:
        trips.unlink(missing_ok=True)
        quietly(far, *words)()
        count = poll(lambda: trips.exists() and trips.read_text().split(), "the relay's count")
        print(f"\n{words[0]}: {count} round trips for a worker", end="")
    quietly(near, "up")()
    ratios(measure(near=quietly(near, "up", "-y"), far=quietly(far, "up", "-y")), ("far", "near"))
