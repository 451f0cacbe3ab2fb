"""`jobs` and a keeper's clearing up, on a head that is a folder here. Only Ray is a stand-in."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import sshcluster
from sshcluster.base.errors import HostError, UnreachableError, not_running
from sshcluster.base.events import ignore
from sshcluster.base.secrets import without_secrets
from sshcluster.cli import main
from sshcluster.cluster.facts.processes import Process
from sshcluster.cluster.observe.judge import Observation
from sshcluster.cluster.run import Run
from sshcluster.cluster.sources.file import FileSource
from sshcluster.commands import follow, jobs, submit
from sshcluster.features.jobs.book import JobBook
from sshcluster.features.jobs.old_folders import remove_fetched
from sshcluster.remote import process
from sshcluster.remote.login_errors import host_key_changed
from sshcluster.remote.process import LocalLink
from sshcluster.remote.shell import Shell

CLUSTER = "lab@pc1:6379"
FILE = "{cluster_name: lab, provider: {type: local, head_ip: pc1, worker_ips: [%s]}}"
DAY = 24 * 3600


class Head:
    def __init__(self, top, monkeypatch, capfd):
        self.folders = top / "home/sshcluster-jobs"
        self.file = top / "cluster.yaml"
        self.programs = top / "bin"
        self.ray_error = not_running()
        self._capfd = capfd
        for folder in (self.folders, self.programs, top / "here"):
            folder.mkdir(parents=True)
        self.file.write_text(FILE % "")
        monkeypatch.chdir(top / "here")
        monkeypatch.setenv("HOME", str(top / "home"))
        monkeypatch.setenv("XDG_STATE_HOME", str(top / "state"))
        monkeypatch.setattr(process, "_LOGIN_PATH", f"{self.programs}:/usr/bin:/bin")
        monkeypatch.setattr(FileSource, "open_link", self._open_link)
        monkeypatch.setattr(jobs, "find_dashboard", self._dashboard)
        self.raylet = subprocess.Popen(["cat"], stdin=subprocess.PIPE)  # for its variables
        raylet = Process(self.raylet.pid, "raylet", (f"--python_worker_command={sys.executable}",))
        monkeypatch.setattr(Run, "running_head", lambda run: Observation(ours=[raylet]))
        for name in ("keep_private", "require_possible"):
            monkeypatch.setattr(submit, name, ignore)

    def _open_link(self, node):
        if node.role != "head":
            raise UnreachableError("connect", "it is off", "Turn it on.")
        return LocalLink()

    def _dashboard(self, run):
        if self.ray_error:
            raise self.ray_error
        return SimpleNamespace(ask=lambda *_: None, shell=run.head.host, raylet=None)

    def run(self, command, *words, code=0):
        status = main.run([command, str(self.file), "--json", *words])
        stdout, stderr = self._capfd.readouterr()
        assert status == code, stdout + stderr
        return json.loads(stdout)

    def submit(self, *words, code=0):
        self.ray_error = None
        return self.run("submit", "-d", *words, "--", "true", code=code)

    def statuses(self):
        self.ray_error = not_running()
        return {job["id"]: job["status"] for job in self.run("jobs")["submitted"]}

    def job(self, name, history="ended 103 0", output="", retries=0):
        about = {"cluster": CLUSTER, "command": "x", "keeper": "k"}
        about |= {"retries": retries, "retries_failures": False}
        (folder := self.folders / name / "work").mkdir(parents=True)
        (folder / "result").write_text("42")
        (folder / f".sshcluster-{name}").write_text("")
        (folder.parent / "output.log").write_text(output)
        lines = f"made 100 {json.dumps(about)}\nsubmitted 101\nbegun 102 boot\n{history}\n"
        (folder.parent / ".sshcluster-history").write_text(lines)
        return folder.parent

    def program(self, name, script):
        (self.programs / name).write_text(f"#!/bin/bash\n{script}\n")
        (self.programs / name).chmod(0o755)

    def leave_free(self, blocks):
        """Of a disk of 100 GB, in MB."""
        kilobytes = f"/dev/sda1 97656250 1 {round(blocks * 1e6 / 1024)} 99% /home"
        inodes = "/dev/sda1 0 0 0 - /home"
        self.program("df", f"echo Heading; [[ $1 == -Pk ]] && echo {kilobytes} || echo {inodes}")


@pytest.fixture
def head(tmp_path, monkeypatch, capfd):
    head = Head(tmp_path, monkeypatch, capfd)
    with head.raylet:
        yield head


def test_last_is_of_this_project_and_this_submitter(head, tmp_path, monkeypatch):
    ids = {}
    for name in ("mine", "theirs"):
        (tmp_path / name / "src").mkdir(parents=True)
        (tmp_path / name / "pyproject.toml").touch()
        monkeypatch.chdir(tmp_path / name)
        ids[name] = head.submit()["job"]["id"]
    monkeypatch.chdir(tmp_path / "mine/src")
    assert head.run("jobs", "--stop", "last")["job"]["id"] == ids["mine"]
    monkeypatch.chdir(tmp_path / "here")
    head.run("jobs", "--stop", "last", code=1)
    monkeypatch.chdir(tmp_path / "theirs")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    head.run("jobs", "--stop", "last", code=1)
    assert head.statuses() == {ids["mine"]: "STOPPED", ids["theirs"]: "PENDING"}


def test_each_job_that_is_named_is_stopped_followed_and_fetched(head):
    first, second = (head.submit()["job"]["id"] for _ in range(2))
    head.ray_error = not_running()
    head.run("jobs", "--stop", "absent", "--stop", first, "--stop", second, code=1)
    assert head.statuses() == {first: "STOPPED", second: "STOPPED"}
    head.job("a", "ended 103 7")
    head.job("b")
    head.run("jobs", "--follow", "a", "--follow", "b", "--fetch", "a", "--fetch", "b", code=7)
    assert len(list(Path().glob("sshcluster-jobs/[ab]/work/result"))) == 2


def test_the_queue_is_shown_in_its_order_and_jobs_are_named_in_several_ways(head):
    ids = [head.submit("--gpus=1", f"--name=lr-{rate}")["job"]["id"] for rate in ("1e-3", "1e-4")]
    ids += [head.submit("--after=lr-1e-3", "--name=eval")["job"]["id"] for _ in range(2)]
    head.run("jobs", "--front", ids[1][:9])
    head.ray_error = not_running()
    listed = head.run("jobs")["submitted"]
    assert [(job["id"], job["status"], job["place"], job["waits_for"]) for job in listed] == [
        (ids[1], "QUEUED", 1, "1 GPU"),
        (ids[0], "QUEUED", 2, "1 GPU"),
        (ids[2], "QUEUED", 3, f"job {ids[0]}"),
        (ids[3], "QUEUED", 4, f"job {ids[0]}"),
    ]
    for word in "lr", "eval":
        assert "any of 2 jobs" in head.run("jobs", "--stop", word, code=1)["findings"][0]["message"]
    head.run("jobs", "--stop", "lr-1e-3")
    assert list(head.statuses().values()) == ["STOPPED", "FAILED", "FAILED", "QUEUED"]
    assert "which stopped" in head.run("jobs", "--show", "eval")["job"]["message"]
    head.submit("--after=lr-1e-3", code=1)
    head.submit("--after=absent", code=1)


def test_a_failure_reaches_the_end_of_a_chain(head):
    head.submit("--name=a")
    head.submit("--name=b", "--after=a")
    head.submit("--name=c", "--after=b")
    head.run("jobs", "--stop", "a")
    assert head.run("jobs", "--follow", "c", code=1)["job"]["status"] == "FAILED"


def test_a_fetch_fails_if_the_jobs_node_has_left_the_file(head):
    folder = head.folders / head.submit("--gpus=1")["job"]["id"]
    placed = {"ranks": [{"host": "pc9", "address": "", "cards": ["0"]}], "environment": None}
    with (folder / ".sshcluster-history").open("a") as history:
        history.write(f"submitted 1\nplaced 1 {json.dumps(placed)}\nbegun 1 boot\nended 2 0\n")
    run = head.run("jobs", "--fetch", "true", "--rm", "true", code=1)
    assert (run["findings"][0]["hosts"], folder.exists()) == (["pc9"], True)


@pytest.mark.parametrize(
    ("line", "is_secret"),
    [
        ("+password: hush2", True),
        ("+export DB_PASSWORD=hush!", True),
        ("train.py db.password=hush2 lr=1", True),
        ("------BEGIN RSA PRIVATE KEY-----\n-hush\n-hush\n------END RSA PRIVATE KEY-----", True),
        ("+    password = hush(args[0])", False),
        ("+pad_token = tokenizer.hush_token", False),
    ],
)
def test_secrets_are_blanked_in_code(line, is_secret):
    assert ("hush" not in without_secrets(line, [], in_code=True)) is is_secret


def test_the_record_has_the_commit_and_the_changes_but_no_secret(head):
    Path("train.py").write_text("rate = 1\n")
    Path(".env").write_text("A=1\n")
    git = "git -c user.name=a -c user.email=a@b"
    subprocess.run(f"git init -q && git add . && {git} commit -qm a", shell=True, check=True)
    Path(".env").write_text("A=hush\n")
    Path("train.py").write_text("rate = 2\nmax_tokens = 512\n")
    Path("new.py").write_text("api_key = 'hush4567890abcdefgh'\nother = 'hush-hush'")
    words = ["-e", "KEY=hush-hush", "train.py", "--", "--hf-token", "hf_hush4567890abcdef"]
    head.ray_error = None
    job = head.run("submit", "-d", *words)["job"]["id"]
    record = head.run("jobs", "--show", "train")["job"]
    assert (
        record["commit"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    )
    assert (record["name"], record["command"]) == ("train", "train.py --hf-token ***")
    assert "hush" not in json.dumps(record)

    head.run("jobs", "--fetch", job)
    fetched = Path("sshcluster-jobs", job)
    assert json.loads((fetched / "run.json").read_text())["commit"] == record["commit"]
    subprocess.run(f"{git} stash -qu && git apply {fetched}/changes.diff", shell=True, check=True)
    assert Path("train.py").read_text() == "rate = 2\nmax_tokens = 512\n"
    assert Path("new.py").read_text() == "api_key = '***'\nother = '***'"

    again = head.run("jobs", "--rerun", job)["job"]["id"]
    assert (
        (head.folders / again / ".sshcluster-sent/new.py").read_text().startswith("api_key = 'hush")
    )


def test_a_fetch_of_some_files_is_no_whole_copy(head):
    folder = head.job("a")
    (folder / "work/deep").mkdir()
    for name in "metrics.csv", "model.pt":
        (folder / "work/deep" / name).touch()
    head.run("jobs", "--fetch", "a", "--include", "*.csv")
    files = {path.name for path in Path("sshcluster-jobs/a").rglob("[!.]*") if path.is_file()}
    assert files == {"metrics.csv", "run.json"}
    assert not list(folder.glob(".sshcluster-delivered*"))
    head.run("jobs", "--fetch", "a", "--exclude", "*.pt", "--rm", "a", code=2)


def test_an_option_with_one_value_is_not_dropped_for_a_second(head):
    flags = ["--entrypoint-resources", '{"a": 1}', "--entrypoint-resources", '{"b": 1}']
    [finding] = head.submit(*flags, code=2)["findings"]
    assert "--entrypoint-resources can be given only once" in finding["message"]


def test_a_stop_that_has_failed_is_not_noted(head):
    folder = head.job("a", history="")
    with subprocess.Popen(["bash", "-c", "read", f"{folder}/"], stdin=subprocess.PIPE) as running:
        (folder / ".sshcluster-begun").write_text(f"{running.pid}\n")
        head.ray_error = HostError("job", "Ray's Jobs API cannot be asked", "")
        head.run("jobs", "--stop", "a", code=1)
    with (folder / ".sshcluster-history").open("a") as history:
        history.write("ended 104 0\n")
    assert head.run("jobs", "--follow", "a")["job"]["status"] == "SUCCEEDED"


def test_an_incomplete_fetch_fails_and_brings_the_rest(head):
    head.job("a")
    head.file.write_text(FILE % "pc2")
    assert head.run("jobs", "--fetch", "a", code=1)["findings"][0]["hosts"] == ["pc2"]
    assert Path("sshcluster-jobs/a/work/result").read_text() == "42"
    with pytest.raises(sshcluster.ClusterError, match="pc2: it is off"):
        sshcluster.load(head.file).job("a").fetch()


ERRORS = "ERROR tune.py:1035 -- Trials did not complete: [t_0, t_1]\n"


@pytest.mark.parametrize(
    ("output", "status", "code"),
    [
        (f"Trial status: 2 RUNNING\nTrial status: 2 ERROR\n{ERRORS}", "FAILED", 1),
        (f"Trial status: 2 ERROR | 5 TERMINATED\n{ERRORS}", "TRIALS_FAILED", 0),
        (ERRORS, "TRIALS_FAILED", 0),
        (f"Trial status: 2 ERROR\n{ERRORS}sshcluster: attempt 2\n", "SUCCEEDED", 0),
    ],
)
def test_errors_of_tune_trials_are_in_the_record(head, output, status, code):
    folder = head.job("a", output=output)
    assert head.run("jobs", "--follow", "a", code=code)["job"]["status"] == status
    (folder / "output.log").unlink()
    assert head.statuses() == {"a": status}


def test_python_is_given_the_warnings(head):
    head.job("a", output=ERRORS)
    with pytest.warns(UserWarning, match="2 Tune trials ended in an error"):
        assert sshcluster.load(head.file).job("a").wait() == 0


def test_the_history_is_listed_with_ray_down(head):
    head.job("a")
    head.job("b", history="")
    assert head.statuses() == {"a": "SUCCEEDED", "b": "LOST"}


def test_fetched_jobs_are_not_in_git_status(head):
    head.job("a")
    subprocess.run(["git", "init", "-q"], check=True)
    head.run("jobs", "--fetch", "a")
    assert subprocess.check_output(["git", "status", "--short"]) == b""
    head.run("jobs", "--fetch", "a", "--to", "results")
    assert subprocess.check_output(["git", "status", "--short"]) == b"?? results/\n"


def test_a_jobs_own_folder_is_no_copy_of_it(head, monkeypatch):
    folder = head.job("a")
    monkeypatch.chdir(head.folders.parent)
    head.run("jobs", "--fetch", "a", "--rm", "a", code=1)
    assert (folder / "work/result").exists()
    assert not list(folder.glob(".sshcluster-delivered*"))


@pytest.mark.parametrize(
    ("error", "seconds"),
    [(host_key_changed("pc1", "known_hosts"), 0), (not_running(), 600)],
    ids=["host-key", "not-running"],
)
def test_following_waits_for_a_head_that_is_off_and_ends_on_a_lasting_error(
    head, monkeypatch, error, seconds
):
    head.job("a", history="", retries=1)
    off = [UnreachableError("connect", "it is off", "")] * 1000
    looks = []
    slept = []

    def read_records(shell, keeper, job):
        looks.append(job)
        assert sum(slept) < 5000, "it waits for ever"
        if len(looks) > 2:
            raise off.pop() if off else error
        return [jobs.JobRecord("a", retries=1, attempts=1, is_retried_by_keeper=True, pid=1 << 30)]

    clock = time.monotonic
    monkeypatch.setattr("sshcluster.features.jobs.book.read_records", read_records)
    monkeypatch.setattr(follow, "time", SimpleNamespace(sleep=slept.append))
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(slept))
    assert head.run("jobs", "--follow", "a", code=1)["findings"][0]["check"] == error.check
    assert sum(slept) == pytest.approx(1000 + seconds, abs=10)


def test_retries_work_with_the_sync_of_rhel_7(head, monkeypatch):
    head.program("sync", '[[ $1 != -* ]] || { echo "sync: invalid option" >&2; exit 1; }')
    monkeypatch.setattr(submit, "has_running_keeper", lambda *_, **__: True)
    job = head.submit("--retries=1")["job"]["id"]
    assert (head.folders / job / ".sshcluster-sent").is_dir()


def test_a_job_is_refused_before_the_disk_is_full(head):
    head.leave_free(900)
    [finding] = head.submit(code=1)["findings"]
    assert "has 900 MB free, and this job needs 1.0 GB" in finding["message"]
    assert not list(head.folders.iterdir())
    head.leave_free(1100)
    head.submit()


def left_by_the_keeper(head, monkeypatch, days_later):
    now = time.time()
    shell = Shell(LocalLink, 30, 30)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now + days_later * DAY)
        remove_fetched(shell, JobBook(shell, None, CLUSTER, "keeper"), ignore)
    shell.close()
    return sorted(os.listdir(head.folders))


def test_a_keeper_removes_only_what_was_fetched_whole(head, monkeypatch):
    kept = ["changed", "edited", "partly", "running", "unfetched"]
    folders = {name: head.job(name) for name in [*kept, "fetched"]}
    begun = folders["running"] / ".sshcluster-begun"
    with subprocess.Popen(["bash", "-c", "read", begun], stdin=subprocess.PIPE) as running:
        begun.write_text(f"{running.pid}\n")
        head.run("jobs", "--fetch=running", "--fetch=edited")
    (folders["edited"] / "work/result").write_text("the job's last word")
    Path("sshcluster-jobs/edited/work/result").write_text("mine")
    os.utime("sshcluster-jobs/edited/work/result", (time.time() + 60,) * 2)
    head.run("jobs", "--fetch=changed", "--fetch=edited", "--fetch=fetched")
    (folders["changed"] / "work/late").touch()
    head.file.write_text(FILE % "pc2")
    head.run("jobs", "--fetch=partly", code=1)

    head.leave_free(50_000)
    assert "fetched" in left_by_the_keeper(head, monkeypatch, days_later=6)
    assert left_by_the_keeper(head, monkeypatch, days_later=8) == kept
    head.file.write_text(FILE % "")
    head.run("jobs", "--fetch=partly")
    head.leave_free(1500)
    kept.remove("partly")
    assert left_by_the_keeper(head, monkeypatch, days_later=0) == kept
