"""`exec`, `attach`, `logs` and the copying commands. Most need no running Ray."""

import signal

from tests.lab.cluster import BARE_RAY, Cluster
from tests.lab.hosts import PATH, poll
from tests.lab.terminal import Terminal


def shell(cluster, line, **options):
    """A line on the laptop, where sshcluster finds ./cluster.yaml."""
    cluster.write()
    return cluster.lab.laptop.sh(
        line, "ada", {"PATH": f"{cluster.lab.product}/bin:{PATH}"}, **options
    )


def streams_codes_and_ctrl_c_pass_through(lab, transport):
    cluster = Cluster(lab, workers=0, user="tess")
    cluster.settings["transport"] = transport
    head = cluster.head
    head.write("tess", ".bashrc", "echo chatter; echo more >&2; read -r eaten")

    run = cluster.start("exec", "type -P ray; printf 'no newline' >&2; exit 42").finish(42)
    assert (run.stdout, run.stderr) == (f"{BARE_RAY}/bin/ray\n", "no newline")
    words = ["a b", "$HOME", "--json", "'"]
    assert (
        cluster.start("exec", "--", "printf", "%s|", *words).finish(0).stdout
        == "a b|$HOME|--json|'|"
    )
    shell(
        cluster, "head -c 9000000 /dev/urandom > in; sshcluster exec 'tee /dev/fd/2' <in >out 2>err"
    )
    shell(cluster, "cmp in out && cmp in err")
    assert shell(cluster, "sshcluster exec yes | head -1") == "y\n"
    poll(lambda: not head.pids("yes", "tess"), "the command to end with its reader")

    run = cluster.start("exec", "trap 'echo caught; exit 5' INT; echo in >&2; sleep 1000")
    poll(lambda: head.pids("sleep", "tess") and run.stderr, "the command")
    run.signal(signal.SIGINT)
    assert run.finish(5).stdout == "caught\n"

    run = cluster.start("exec", "trap 'echo no >&2' INT; echo in >&2; while :; do sleep 1; done")
    for said in ("in", "no"):
        run.wait_for(said)
        run.signal(signal.SIGINT)
    run.finish(130, seconds=3)
    poll(lambda: "trap" not in str(head.processes("tess")), "the command to be killed")

    run = cluster.start("exec", "-p", "8123", "python -m http.server -b 127.0.0.1 8123")
    poll(lambda: head.sh("ss -Hltn sport = :8123"), "the server")
    get = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8123/.bashrc').read())"
    assert "chatter" in lab.laptop.sh(["python3", "-c", get], "ada")


def test_streams_codes_and_ctrl_c_pass_through(lab):
    streams_codes_and_ctrl_c_pass_through(lab, "paramiko")


def test_many_hosts_are_named_or_folded_and_a_failure_is_not_replayed(lab):
    cluster = Cluster(lab, workers=3)
    cluster.config["worker_start_ray_commands"] = [
        "rm -f keep; A=1 ~/env/bin/ray start --address=x:1"
    ]
    cluster.settings.update(timeouts={"silence": 5})
    lab["w1"].write("lab", "keep", "")

    said = shell(cluster, "echo hi | sshcluster exec -A 'echo $(cat) $A $(ray --help | head -c 5)'")
    assert sorted(said.splitlines()) == [
        "head | hi Usage",
        *(f"w{n}   | hi 1 Usage" for n in "123"),
    ]
    run = cluster.start("exec", "-A", "--fold", "ls keep 2>/dev/null || { echo none; exit 3; }")
    assert run.finish(3).stdout == "--- head, w2, w3 ---\nnone\n--- w1 ---\nkeep\n"
    assert run.stderr == "head, w2, w3: exit 3\n"

    (cluster.head.home() / "env").unlink()
    lab["w3"].stop_sshd()
    lab["w3"].firewall("tcp dport 22 reject with tcp reset")
    cut = "echo >> runs; [ $HOSTNAME != w2 ] || kill -KILL $(pgrep -u lab sshd); echo fine"
    run = cluster.run("exec", "--hosts", "head,w[1-3]", cut, code=1)
    assert run.findings() == {"environment": ["head"], "link": ["w2"], "connect": ["w3"]}
    assert [each["exit_code"] for each in run.json["results"]] == [None, 0, None, None]
    assert run.json["results"][1]["stdout"] == "fine\n"
    assert (lab["w2"].home() / "runs").read_text() == "\n"
    assert cluster.start("exec", "--run-env=host", "ls").finish(0).stdout == ""


def test_attach_is_a_real_terminal(lab):
    cluster = Cluster(lab, user="finn")
    cluster.write()
    terminal = Terminal(lab)

    terminal.run("sshcluster attach --host w1")
    terminal.wait_for("finn@w1")
    terminal.type("command -v ray; stty size")
    terminal.wait_for(rf"{BARE_RAY}/bin/ray\n40 120")
    terminal.resize(100, 30)
    terminal.type(
        'sh -c \'until [ "$(stty size)" = "30 100" ]; do sleep 0.1; done; echo re""sized\''
    )
    terminal.wait_for("resized")
    terminal.type("exit 4")
    terminal.finish(4)

    cluster = Cluster(lab)
    cluster.head.sh("mkdir -m 777 /run/screen", user="root")
    for name in ("tmux", "screen"):
        cluster.start("exec", f"--{name}", f"echo {name} has $(basename $VIRTUAL_ENV)").finish(0)
        terminal.run(f"sshcluster attach --{name}")
        terminal.wait_for(f"{name} has ray-bare")
        terminal.type("type -P ray")
        terminal.wait_for(f"{BARE_RAY}/bin/ray")
        terminal.type("exit")
        terminal.finish(0)
    assert cluster.head.sh("ls /tmp/tmp.* 2>/dev/null; true") == ""


def test_copying_follows_rsync_and_logs_are_followed(lab):
    cluster = Cluster(lab, file_mounts={"~/mounted": "data"})
    home = lab.laptop.home("ada")
    lab.laptop.write("ada", "data/a $b", "one")
    for arguments in (["data", "~/x y"], ["data/", "~/flat", "-A"], []):
        cluster.run("rsync-up", *arguments)
    for path in ("head/x y/data", "head/flat", "w1/flat", "head/mounted"):
        assert lab[path.split("/")[0]].home().joinpath(*path.split("/")[1:], "a $b").exists()
    assert not (lab["w1"].home() / "x y").exists()

    lab.laptop.sh("echo edited > data/a*; touch -d tomorrow data/a*", "ada")
    cluster.run("rsync-down")
    assert (home / "data/a $b").read_text() == "edited\n"
    lab["w1"].write("lab", "flat/a $b", "changed")
    cluster.run("rsync-down", "-A", "~/flat", "back")
    cluster.run("rsync-down", "--hosts=w1", "flat/a $b", ".")
    paths = ("back/head/flat/a $b", "back/w1/flat/a $b", "a $b")
    assert [(home / path).read_text() for path in paths] == ["one", "changed", "changed"]
    assert cluster.run("rsync-down", "absent", ".", code=1).findings() == {"file-mount": ["head"]}

    assert cluster.run("logs", code=1).findings() == {"logs": ["head"]}
    lab["w1"].sh(
        "mkdir -p /tmp/ray/session_latest/logs; seq 9 > /tmp/ray/session_latest/logs/a.log"
    )
    run = cluster.start("logs", "--hosts=w1", "--file=*.log", "--lines=2", "--follow")
    poll(lambda: run.stdout == "8\n9\n", "the last lines")
    lab["w1"].sh("echo new >> /tmp/ray/session_latest/logs/a.log")
    poll(lambda: run.stdout == "8\n9\nnew\n", "the new line")
    run.signal(signal.SIGINT)
    run.finish(130, seconds=3)
