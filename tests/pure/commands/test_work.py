"""What is shipped, what is blanked, and how a command's streams are kept whole."""

import itertools
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sshcluster
from sshcluster.base.secrets import without_secrets
from sshcluster.features.jobs.book import JobState, judge_job
from sshcluster.features.jobs.fetched import keeping_edits
from sshcluster.features.jobs.history import parse_record
from sshcluster.features.jobs.project.files import MAX_BYTES, find_project
from sshcluster.features.trial_run.checks import LinkSpeed, slow_links
from sshcluster.remote.command import Unmarker


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def shipped(script, working_dir=None):
    return sorted(map(str, find_project(str(script), working_dir).files))


def test_a_project_is_what_git_would_keep(tmp_path):
    names = [
        "a.log",
        "keep.log",
        "sub/b.log",
        "sub/c.txt",
        "build/x",
        "sub/build",
        "d/e/f.tmp",
        "[x",
    ]
    make(tmp_path, dict.fromkeys([*names, "sub/run.py"], ""))
    make(tmp_path, {".gitignore": "*.log\r\n!keep.log\nbuild/\n/d/**/*.tmp\n!\n\\"})
    make(tmp_path, {"sub/.gitignore": "!b.log\nc.*"})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    kept = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=tmp_path)
    expected = [name for name in kept.decode().split() if not name.endswith(".gitignore")]
    assert shipped(tmp_path / "sub/run.py") == expected
    assert shipped(tmp_path / "sub/run.py", tmp_path / "sub") == ["b.log", "build", "run.py"]


def test_keys_environments_outputs_and_the_rest_of_a_home_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    make(tmp_path, {"run.py": "", "beside.py": "", "diary": "", ".git/HEAD": "", "p/run.py": ""})
    make(tmp_path / "p", {"env/pyvenv.cfg": "", "sshcluster-jobs/a/b": "", ".rayignore": "*.py"})
    make(tmp_path / "p", {"deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\n", "data": ""})
    (tmp_path / "p/loop").symlink_to(".")
    assert shipped(tmp_path / "run.py") == ["beside.py", "run.py"]
    assert shipped(tmp_path / "p/run.py") == ["data", "run.py"]


def test_files_of_secrets_are_shipped_and_named(tmp_path):
    secrets = [".env", ".env.local", "conf/credentials.json", "prod.env"]
    make(tmp_path, dict.fromkeys([*secrets, "run.py", ".env.example", "token.py", "env.py"], ""))
    assert sorted(find_project(str(tmp_path / "run.py"), None).secrets) == secrets


def test_a_second_fetch_loses_no_edit(tmp_path):
    said, files = [], {"kept": "1", "rewritten": "1", "plain": "1"}
    with keeping_edits(tmp_path, said.append):
        make(tmp_path, files)
    make(tmp_path, {"kept": "mine", "rewritten": "mine too"})
    with keeping_edits(tmp_path, said.append):
        make(tmp_path, {"rewritten": "22", "plain": "22"})
    [copy] = tmp_path.glob("*.edited-*")
    assert [each.read_text() for each in (tmp_path / "kept", copy)] == ["mine", "mine too"]
    said.sort(key=lambda finding: finding.message)
    assert [finding.fix for finding in said] == ["Remove it to get the job's.", f"Yours is {copy}."]
    with keeping_edits(tmp_path, (later := []).append):
        pass
    assert later == said[:1]


def test_an_empty_folder_is_shipped(tmp_path):
    make(tmp_path, {"p/run.py": "", "p/out/.gitignore": "*"})
    find_project(str(tmp_path / "p/run.py"), None).copy_to(tmp_path / "copy", "sums")
    assert sorted(path.name for path in (tmp_path / "copy").iterdir()) == ["out", "run.py", "sums"]


def test_a_project_that_is_too_large_names_the_bulk(tmp_path):
    make(tmp_path, {"run.py": "", "data/big": ""})
    with open(tmp_path / "data/big", "w") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(
        sshcluster.ConfigError, match="more than 100 MB to ship, most of it in data"
    ):
        shipped(tmp_path / "run.py")


@pytest.mark.parametrize(
    "line",
    [
        "--redis-password=hush",
        "--redis-password hush --port 1",
        '{"env_vars": {"HF_TOKEN": "hush hush"}}',
        r'"{\"AWS_SECRET_ACCESS_KEY\": \"hush\"}"',
        "{'--redis-password': 'hush'}",
        "SECRET_KEY_BASE=hush HF_TOKEN_2=hush DB_PASS=hush MYSQL_PWD=hush",
        "['--password','hush'] Authorization: Basic hush",
        "Authorization: Bearer hush",
        "pip install https://ada:hush@example.test/x",
        "-----BEGIN RSA PRIVATE KEY-----\nhush\nhush\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_blanked(line):
    blanked = without_secrets(f"before {line} after", [])
    assert "hush" not in blanked
    assert blanked.split()[:: len(blanked.split()) - 1] == ["before", "after"]


pieces = st.lists(st.sampled_from([b"\1", b"\1ab", b"\1abcd", b"x", b"b0"]) | st.binary(max_size=3))


@given(st.lists(pieces.map(b"".join), min_size=1), st.integers(1, 20))
def test_notes_leave_a_stream_as_it_was_however_it_is_cut(parts, step):
    stream = b"\1abcdefb00000000".join(parts) + b"\1abcdefs00000007late"
    out = bytearray()
    unmarker = Unmarker("abcdef", out.extend)
    for start in range(0, len(stream), step):
        unmarker.add(stream[start : start + step])
    assert (out, unmarker.notes["s"]) == (b"".join(parts), 7)


def test_the_python_names_and_a_bad_file(tmp_path):
    assert all(getattr(sshcluster, name) for name in sshcluster.__all__)
    with pytest.raises(sshcluster.ConfigError, match="cannot be read"):
        sshcluster.load(tmp_path / "absent.yaml")


MADE = 'made 100 {"cluster":"c","command":"x","keeper":"k","retries":%d,"retries_failures":%s}'
RAN = "\nsubmitted 101\nbegun 102 this-boot"


@pytest.mark.parametrize(
    ("history", "rays", "expected"),
    [
        (MADE % (1, "false") + RAN + "\nended 103 0", None, "SUCCEEDED"),
        (MADE % (1, "false") + RAN + "\nended 103 7", None, "FAILED"),
        (MADE % (1, "true") + RAN + "\nended 103 7", None, "RETRYING"),
        (MADE % (0, "false") + RAN, None, "LOST"),
        (MADE % (1, "false") + RAN, None, "RETRYING"),
        (MADE % (1, "false") + RAN + "\nend\x01\x01", None, "RETRYING"),
        (MADE % (1, "false") + RAN + RAN, None, "LOST"),
        (MADE.replace('"k"', '"before up"') % (1, "false") + RAN, None, "LOST"),
        (MADE % (1, "true") + RAN + "\nstopped 103 ", None, "STOPPED"),
        (MADE % (1, "true") + RAN, "STOPPED", "STOPPED"),
        (MADE % (1, "false") + RAN, "RUNNING", "RUNNING"),
        (MADE % (1, "false") + "\nsubmitted 101", "FAILED", "FAILED"),
        (MADE % (1, "false") + RAN + "\nsubmitted 990", None, "PENDING"),
    ],
)
def test_only_a_job_that_was_lost_is_run_again(history, rays, expected):
    record = parse_record(f"job \n{history}", "k", "this-boot", now=1000)
    assert judge_job(record, rays and JobState("job", rays, None, "x", 0, "")).status == expected


def test_a_slow_host_is_named_once_and_an_even_network_not_at_all():
    def links(rate):
        return [LinkSpeed(a, b, rate(a + b), 0) for a, b in itertools.permutations("abc", 2)]

    assert not list(slow_links(links(lambda ends: 90 + ord(ends[0]) % 3 * 10)))
    assert [f.hosts for f in slow_links(links(lambda ends: 10 if "c" in ends else 100))] == [("c",)]
    assert [f.hosts for f in slow_links(links(lambda ends: 10 if ends == "ba" else 100))] == [
        ("b", "a")
    ]
