"""What the command line does before any host is contacted."""

import json
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace

import click
import pytest

from sshcluster.base.errors import HostError
from sshcluster.cli import main, streams
from sshcluster.cli.main import sshcluster as group
from sshcluster.config import hosts
from sshcluster.config.hosts import host_list

FILE = """
provider:
  type: local
  head_ip: ada@pc1:2200
  worker_ips: [pc2, pc3]
  sshcluster: {hosts: {"*": {env: {RAY_AUTH_TOKEN: hunter2}}}}
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_TOKEN=hunter2 ray start --head --port=7000 --autoscaling-config=~/x.yaml
"""


@pytest.fixture
def sshcluster(tmp_path, monkeypatch, capfd):
    """In this process, which saves half a second a call."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0, **env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        status = main.run(arguments)
        stdout, stderr = capfd.readouterr()
        assert status == code, stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return run


@pytest.fixture
def shell(tmp_path):
    """A line of bash, with the real program and its real streams."""
    (tmp_path / "cluster.yaml").write_text(FILE)

    def run(line):
        script = f'sshcluster() {{ "$0" -m sshcluster "$@"; }}; {line}'
        argv = ["bash", "-c", script, sys.executable]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_version_names_the_program(sshcluster):
    assert sshcluster("--version").stdout == f"sshcluster, version {version('sshcluster')}\n"


def test_config_shows_the_final_commands_and_no_token(sshcluster, tmp_path):
    (tmp_path / "cluster.yaml").write_text(FILE)
    shown = sshcluster("config").stdout
    assert "head: ada@pc1:2200" in shown
    assert "workers: pc2, pc3" in shown
    assert "RAY_AUTH_TOKEN=*** ray start --head --port=7000\n" in shown

    raw = sshcluster("config", "--json", "--max-workers=1").stdout
    assert "hunter2" not in shown + raw
    report = json.loads(raw)
    assert (report["ok"], report["ray_port"], report["findings"]) == (True, 7000, [])
    assert [(n["host"], n["role"], n["state"]) for n in report["nodes"]] == [
        ("pc1", "head", "listed"),
        ("pc2", "worker", "listed"),
        ("pc3", "worker", "spare"),
    ]


@pytest.mark.parametrize("mark", [".git", "pyproject.toml", "README"])
def test_the_file_is_found_from_a_subfolder_and_means_the_same(
    sshcluster, tmp_path, monkeypatch, mark
):
    (tmp_path / mark).touch()
    (tmp_path / "cluster.yaml").write_text(FILE + "file_mounts: {~/data: data, ~/all: .}")
    (tmp_path / "src/deep/data").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "src/deep")
    mounts = json.loads(sshcluster("config", "--json").stdout)["file_mounts"]
    assert mounts == {"~/data": str(tmp_path / "data"), "~/all": str(tmp_path)}
    assert f"WorkingDirectory={tmp_path}\n" in sshcluster("watch", "--print-unit").stdout


@pytest.mark.parametrize("border", [".git", "pyproject.toml", "home", "owner"])
def test_a_file_outside_the_project_is_only_pointed_out(sshcluster, tmp_path, monkeypatch, border):
    (tmp_path / "cluster.yaml").write_text(FILE)
    (tmp_path / "project/src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project/src")
    if border == "home":
        monkeypatch.setenv("HOME", str(tmp_path))
    elif border == "owner":
        monkeypatch.setattr("os.getuid", lambda: tmp_path.stat().st_uid + 1)
    else:
        (tmp_path / "project" / border).touch()
    assert "Give FILE, such as ../../cluster.yaml" in sshcluster("config", code=2).stderr


def test_the_file_can_come_from_the_environment(sshcluster, tmp_path):
    (tmp_path / "cluster.yaml").write_text("bad")
    (tmp_path / "other.yaml").write_text(FILE)
    assert "pc1" in sshcluster("config", SSHCLUSTER_CONFIG="other.yaml").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["up"], "Give FILE"),
        (["down", "absent.yaml"], "absent.yaml: cannot be read"),
        (["verify", "."], ".: cannot be read"),
        (["up", "--min-workers=-1"], "--min-workers"),
        (["up", "--no-restart", "--restart-only"], "cannot be used with"),
        (["verify", "--waive=threads,thread"], "'thread' is not one of"),
        (["exec", "c.yaml", "ls", "x"], "Give one CMD in quotes"),
        (["submit", "job.py", "--detach", "--stop"], "has to wait"),
        (["rsync-up", "c.yaml", "a", "b", "c"], "both SOURCE and TARGET"),
        (["jobs", "--fetch", "../x"], "is not the id of a job"),
        (["submit", "job.py", "x", "--args=-a"], "not both"),
        (["submit", "job.py", "--args='"], "No closing quotation"),
        (["submit"], "Name the SCRIPT"),
        (["submit", "job.py", "--epochs", "5"], "goes after `--`"),
        (["exec", "ls", "-la"], "goes after `--`"),
        (["init", "pc1", "-F", "absent"], "'absent' does not exist"),
        (["init", "pc1", "pc2;id"], "is not a host name"),
    ],
)
def test_bad_usage_exits_2_with_json_too(sshcluster, arguments, message):
    done = sshcluster(*arguments, "--json", code=2)
    report = json.loads(done.stdout)
    assert (report["ok"], report["ray_port"], report["nodes"]) == (False, None, [])
    assert message in report["findings"][0]["message"]
    assert message in done.stderr


@pytest.mark.parametrize("words", ["logs pc2", "jobs last", "rsync-up notes", "exec pc2 ls"])
def test_a_stray_word_that_is_taken_as_the_file_is_pointed_out(sshcluster, tmp_path, words):
    (tmp_path / "cluster.yaml").write_text(FILE)
    (tmp_path / "notes").write_text("3")
    said = sshcluster(*words.split(), code=2).stderr
    assert f"'{words.split()[1]}' was taken as FILE, in place of cluster.yaml" in said


def test_completion_and_the_schema(sshcluster, shell):
    words = "COMP_WORDS='sshcluster up --no-r' COMP_CWORD=2 _SSHCLUSTER_COMPLETE=bash_complete"
    assert shell(f"{words} sshcluster").stdout == "plain,--no-restart\n"
    assert "provider" in json.loads(sshcluster("config", "--schema").stdout)["properties"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("config > /dev/full", "No space left on device"),
        ("config --json > /dev/full", "No space left on device"),
        ("--help >&-", "Bad file descriptor"),
    ],
)
def test_a_result_that_cannot_be_written_gives_the_write_error(shell, line, cause):
    done = shell(f"sshcluster {line}")
    assert done.returncode == 1
    assert done.stderr.splitlines()[:-1] == [f"error: cannot write to stdout: {cause}"]


def test_a_message_that_cannot_be_written_costs_neither_the_result_nor_the_exit_code(shell):
    done = shell("sshcluster config absent.yaml --json 2> /dev/full")
    assert done.returncode == 2
    assert "cannot be read" in json.loads(done.stdout)["findings"][0]["message"]


def test_a_bug_shows_its_traceback_only_with_v(sshcluster, monkeypatch):
    monkeypatch.setattr("sshcluster.cli.show_config.show_schema", lambda: 1 / 0)
    said = sshcluster("config", "--schema", code=1).stderr
    assert "This is a bug" in said
    assert "Traceback" not in said
    assert "Traceback" in sshcluster("config", "--schema", "-vv", code=1).stderr


def test_log_color_holds_for_an_error_too(sshcluster):
    assert "\x1b[" in sshcluster("up", "absent.yaml", "--log-color=true", code=2).stderr
    assert "\x1b[" not in sshcluster("up", "absent.yaml", code=2).stderr


@pytest.mark.parametrize(
    "words",
    ["up --use-normal-shells", "submit a.py --extra-screen-args=-L", "down --keep-min-workers"],
)
def test_a_flag_of_rays_that_has_no_effect_says_so(sshcluster, words):
    flag = words.split()[-1].partition("=")[0]
    assert f"warning: {flag} has no effect" in sshcluster(*words.split(), code=2).stderr


def test_args_are_split_as_a_shell_would(sshcluster, monkeypatch):
    calls = []
    monkeypatch.setattr("sshcluster.cli.submit.submit_job", lambda *a, **_: calls.append(a) or 0)
    sshcluster("submit", "c.yaml", "job.py", "--args", "--name 'a b'")
    assert [(call.file, *rest) for call, *rest in calls] == [
        ("c.yaml", "job.py", ["--name", "a b"])
    ]


def test_gathered_output_has_one_limit_for_all_hosts():
    gathering = streams.HostStreams(["a", "b"], is_named=True, gathers=True)
    for host in "ab":
        gathering.write(host, False, bytes(25_000_000))
    with pytest.raises(HostError, match="hold 50 MB") as caught:
        gathering.write("a", True, b"x")
    assert "--stream" in caught.value.fix


def test_a_line_with_no_end_is_shown_in_pieces(capfd):
    named = streams.HostStreams(["a", "b"], is_named=True, gathers=False)
    for _ in range(5):
        named.write("a", False, b"x" * 500_000)
    assert capfd.readouterr().out == f"a | {'x' * 1_000_000}\n" * 2
    named.finish({})
    assert capfd.readouterr().out == f"a | {'x' * 500_000}\n"


@pytest.mark.parametrize("fault", ["too long", "no room"])
def test_shared_input_that_is_cut_short_is_an_error(monkeypatch, fault):
    monkeypatch.setattr(streams, "_read", lambda: b"y" * 1000)
    if fault == "too long":
        monkeypatch.setattr(streams, "MAX_SHARED_INPUT", 5000)
    else:
        monkeypatch.setattr("tempfile.tempdir", "/dev/null")
    shared = streams.HostStreams(["a", "b"], is_named=True, gathers=True)
    monkeypatch.setattr(shared, "_takes_input", True)
    lengths = [len(b"".join(shared.stdin())) for _ in "ab"]
    assert lengths == ([5000, 5000] if fault == "too long" else [0, 0])
    for end in (lambda: shared.finish({}), lambda: shared.results({})):
        with pytest.raises(streams.StreamError, match="the input was cut short"):
            end()


@pytest.mark.parametrize(
    ("words", "spared"),
    [("--help", {"paramiko", "yaml", "jsonschema", "rich"}), ("config", {"paramiko", "rich"})],
)
def test_slow_libraries_are_imported_only_when_needed(shell, words, spared):
    done = shell(f"PYTHONPROFILEIMPORTTIME=1 sshcluster {words}")
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert imported & {"click", *spared} == {"click"}


def test_each_help_has_an_example():
    for name, command in group.commands.items():
        assert f"Example: sshcluster {name} " in command.get_help(click.Context(command))


def test_many_hosts_are_shown_as_ranges_that_read_back():
    names = ["head", *hosts.expand("gpu[08-12].lab"), *hosts.expand("w[1-9,11-200]"), "10.0.0.7"]
    assert host_list(names) == "head, gpu[08-12].lab, w[1-9], w[11-200], 10.0.0.7"
    assert host_list(names, 2) == "head, gpu[08-12].lab and 200 more"


def test_the_help_cuts_no_summary_short(sshcluster):
    summaries = " ".join(sshcluster("--help").stdout.partition("Commands:")[2].split())
    assert "and the environments that it no longer uses." in summaries
    assert "..." not in summaries
