"""Whatever our parsers are fed, they give an answer or an error that they own up to."""

import contextlib
import json
import subprocess
from types import SimpleNamespace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sshcluster.base import script_output
from sshcluster.base.errors import ConfigError, HostError
from sshcluster.cluster.facts.host import reach, read_host
from sshcluster.cluster.facts.processes import take_snapshot
from sshcluster.cluster.facts.ray_environment import parse_environment
from sshcluster.cluster.recipe import with_flags
from sshcluster.cluster.schedulers import SCHEDULERS
from sshcluster.config import commands, hosts, rehearsal, shell_syntax
from sshcluster.content.store import Destination, read_store
from sshcluster.features.jobs.records import read_records
from sshcluster.features.keep_alive.folder import read_keeper
from sshcluster.features.logs.files import list_sessions
from sshcluster.remote.shell import Result

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def made_of(*pieces, most=14):
    """Random text rarely gets past a parser's first step, so most pieces are of its language."""
    return st.lists(st.sampled_from(pieces * 3) | st.text(max_size=2), max_size=most).map("".join)


def damaged(sample):
    """A real answer, with up to three spans of it cut out, doubled or overwritten."""
    fillings = st.sampled_from(
        [b"", b"\0", b"\n", b" ", b":", b"-", b"x", b"9" * 30, "²".encode(), b"\xff"]
    )
    edit = st.tuples(
        st.integers(0, len(sample)), st.sampled_from([0, 1, 3, 20, -20, 10**6]), fillings
    )

    def apply(edits):
        data = sample
        for start, length, filling in edits:
            data = data[:start] + filling + data[max(0, start + length) :]
        return data

    return st.lists(edit, max_size=3).map(apply)


def answering(output):
    def run(*_):
        return Result(0, output)

    return SimpleNamespace(ask=run, run=run, link=bool, patience=1)


SHELL = made_of(
    *(
        "ray start ",
        "ray stop",
        " --head",
        " --port=",
        " --port ",
        "6379",
        " --address=",
        " --block",
    ),
    *(" --autoscaling-config", "python -m ray.scripts.scripts start", "source a", "env ", "A=1 "),
    *(
        "$X",
        "$(",
        ")",
        "`",
        "'",
        '"',
        "\\",
        "\n",
        " && ",
        "; ",
        " | ",
        " &",
        " >f ",
        "<<E\n",
        "\nE\n",
    ),
    *("if ", "; then ", "; fi", "while ", "; do ", "; done", "{ ", "; }", " ", "#", "é", "²"),
)


@with_fixtures
@given(SHELL)
def test_a_start_command_is_read_or_refused(read, entry):
    with contextlib.suppress(ConfigError):
        spec = read(f"head_start_ray_commands: [{json.dumps(entry, ensure_ascii=False)}]")
        start = spec.head.start
        edited = with_flags(commands.start_commands(spec.head), {"--num-cpus": "1"})
        rehearsal.rehearsal(start, "probe"), rehearsal.builds_own_environment(start)
        commands.with_flags(start, ["--a"], ["--b"]), commands.ends_with_start(start)
        assert spec.ray_port is None or 0 < spec.ray_port < 65536
        if is_bash(start[0]) and shell_syntax.parse(start[0]).well_formed:
            assert all(map(is_bash, edited))


def is_bash(text):
    return not subprocess.run(["bash", "-nc", "--", text], capture_output=True).returncode


@given(made_of("gpu", "[", "]", "1", "09", "999999", "-", ",", "@", ":", "::", ".", "²", "٣", " "))
def test_a_host_list_is_read_or_refused(text):
    try:
        logins = [hosts.parse_login(name) for name in hosts.expand_list(text)]
    except ValueError as error:
        message = str(error)
        assert "invalid literal" not in message
        return
    assert 0 < len(logins) <= hosts.MAX_HOSTS
    assert all(hosts.parse_login(str(login)) == login for login in logins[:3])


@given(st.lists(st.from_regex(r"[ab]0?[0-9]{1,2}(\.c)?", fullmatch=True), min_size=1, max_size=12))
def test_hosts_that_are_shown_as_ranges_read_back(names):
    shown = hosts.host_list([*names, *(f"z{n}" for n in range(13))], 13)
    assert hosts.expand_list(shown.replace(" ", ""))[: len(names)] == names


@given(made_of("h", ":", "[", "]", "6379", "²", "9" * 5000))
def test_an_address_splits(text):
    port = hosts.split_address(text)[1]
    assert port is None or int(text.rpartition(":")[2]) == port


_LISTINGS = {
    "slurm": b"CLUSTER: a\njob|12|RUNNING|n1|None|ray-a\njob|13_[1-4]|PENDING||Priority|x|y\n",
    "sge": b"""<?xml version='1.0'?>\n<job_info><queue_info><job_list state="running">
<JB_job_number>12</JB_job_number><JB_name>ray-a</JB_name><state>r</state>
<queue_name>all.q@n1</queue_name></job_list></queue_info></job_info>""",
}


@given(st.data(), st.sampled_from(sorted(_LISTINGS)))
def test_a_queues_listing_is_read_or_refused(data, kind):
    answer = data.draw(damaged(_LISTINGS[kind]))
    with contextlib.suppress(ValueError):
        listed = SCHEDULERS[kind].parse(answer.decode(errors="replace"))
        assert {job.state for job in listed} <= {"pending", "running", "error", "ending"}
        assert answer != _LISTINGS[kind] or (listed[0].id, listed[0].host) == ("12", "n1")


@given(made_of("n", "[1-3]", ",", "[", "1"), made_of("4", "(x3)", "(x", "99999999999", ")", ","))
def test_a_jobs_hosts_are_read_or_refused(names, cpus):
    env = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": names, "SLURM_JOB_CPUS_PER_NODE": cpus}
    with contextlib.suppress(ValueError):
        assert set(SCHEDULERS["slurm"].allocation(env)) == set(hosts.expand_list(names))


_SNAPSHOT = (
    b"\0self:7\0now:1000\0uid:5\0/proc/7/stat:"
    b"7 (ray let) S 1 7 7 0 -1 4 1 1 0 0 3 4 0 0 20 0 9 0 55 1\n\0"
    b"/proc/7/schedstat:1 2 3\n\0/proc/uptime:10.5 3\n\0"
    b"/proc/7/cmdline:raylet\0/proc/7/environ:A=b\0"
    b"/proc/7/fd/1:/log\0/proc/7/fd/5:socket:[44]\0"
    b"listening: 0: 0100007F:18EB 00000000:0000 0A 0:0 00:0 0 5 0 44 1\0"
    b"last-address:a:1\0last-session:/s\0notes:keeper-a\0end:\0"
)
_MACHINE = {"cores": 2, "allowed_cores": 2, "memory": 9, "free_memory": 9, "shm": 9}
_FOUND = {"python": "p", "python_version": "3.12.1", "ray_version": "2.9.0", "machine": _MACHINE}
PROBES = {
    "processes": (take_snapshot, _SNAPSHOT),
    "host": (
        lambda shell: read_host(shell, "head"),
        b"\0system:Linux\0now:9\0libc:glibc 2.36\0ssh:a 1 b 22\0address:10.0.0.1 eth0\0"
        b"logind-user:u\0logind:a.conf\nKillUserProcesses=yes\0head:10.0.0.2\0",
    ),
    "reach": (
        lambda shell: reach(shell, [("a", 1), ("b", 2)]),
        b"\0reach:a 1 open\0reach:b 2 no answer\0",
    ),
    "sessions": (
        lambda shell: list_sessions(shell, ["/t"]),
        b"\0session:/t/s\0owner:c\0file:12.5 8 raylet.out\0open:/t/s/logs/raylet.out\0now:20\0",
    ),
    "store": (
        lambda shell: read_store(
            shell, Destination("/e", "n", "me", "it", "key", "c"), "h", "blobs"
        ),
        b"\0folder:/e\0blobs:ab-5-444 5 1000000000 2\0disk:/dev/a 9 8 7\0quota:/dev/a 1* 5 6\0",
    ),
    "jobs": (
        lambda shell: read_records(shell, "k"),
        b"\0keeper:1\0boot:b\0now:9\0job:j 12\n"
        b'made 1 {"cluster": "c", "command": "a", "retries": 1, '
        b'"retries_failures": false, "keeper": "1"}\nsubmitted 2\nbegun 3 b\nended 4 0\0',
    ),
    "keeper": (lambda shell: read_keeper(shell, "k"), b'\0restarts:[[1.5, "cause"]]\0state:\0'),
    "environment": (
        lambda shell: parse_environment(shell.run().lines),
        f"noise\n{script_output.ANSWER}{json.dumps(_FOUND)}\n".encode(),
    ),
}


@settings(max_examples=600)
@given(st.data(), st.sampled_from(sorted(PROBES)))
def test_a_damaged_answer_is_read_or_makes_the_node_unknown(data, name):
    ask, sample = PROBES[name]
    answer = data.draw(damaged(sample))
    try:
        found = ask(answering(answer))
    except HostError as error:
        found = error
    assert not isinstance(found, HostError) or answer != sample
    assert found is not None or answer != sample
