"""`data` in the cluster file, in the lock and in a project."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sshcluster import ConfigError
from sshcluster.base.errors import HostError
from sshcluster.config.data import job_path
from sshcluster.features.data.links import JobData
from sshcluster.features.data.versions import Version
from sshcluster.features.environment.lock import Lock, read_lock, read_revisions, save_revisions
from sshcluster.features.jobs.advice import left_behind
from sshcluster.features.jobs.project.files import find_project
from tests.pure.commands.test_work import make


def with_data(data):
    hosts = 'type: local, head_ip: head, worker_ips: ["w[1-2]", "pc:2222", "pc:2223"]'
    return f"provider: {{{hosts}, sshcluster: {{data: {json.dumps(data)}}}}}"


@pytest.mark.parametrize(
    ("written", "kind", "host", "location", "found_at"),
    [
        ("./data", "local", "", "HERE/data", "data"),
        (" sets/big/ ", "local", "", "HERE/sets/big", "sets/big"),
        ("./a:b", "local", "", "HERE/a:b", "a:b"),
        ("/mnt/x.csv", "local", "", "/mnt/x.csv", "x.csv"),
        ("w1:/scratch/imagenet/", "host", "w1", "/scratch/imagenet", "imagenet"),
        ("w2:sets/a", "host", "w2", "~/sets/a", "a"),
        ("pc:2223:~/a:b", "host", "pc:2223", "~/a:b", "a:b"),
        ("hf://distilbert/distilgpt2", "model", "", "distilbert/distilgpt2", "None"),
        ("HF://gpt2@refs/pr/1", "model", "", "gpt2", "None"),
        ("hf://datasets/org/set/", "dataset", "", "org/set", "org/set"),
        ({"source": "hf://a/b", "name": "./models/b/"}, "model", "", "a/b", "models/b"),
    ],
)
def test_each_form_of_source(read, tmp_path, written, kind, host, location, found_at):
    [entry] = read(with_data([written])).data.entries
    wanted = (kind, host, location.replace("HERE", str(tmp_path)), found_at)
    assert (entry.kind, entry.host, entry.location, str(job_path(entry, tmp_path))) == wanted


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (["w9:/x"], "'w9' is not a host in the file"),
        (["pc:/x"], "names several hosts"),
        (["w1:"], "names no folder"),
        (["w1:/"], "names no folder"),
        (["."], "holds the cluster file"),
        (["$HOME/x"], "has a variable"),
        (["https://huggingface.co/a/b"], "hf://OWNER/NAME"),
        (["hf://a/b/c.bin"], "`include` picks files"),
        (["hf://a/b@../../x"], "is not a repository"),
        (["hf://a/b", "hf://a/b@v1"], "listed twice"),
        (["./data", "./data/sub"], "another `name`"),
        (["./x", "w1:/scratch/x"], "another `name`"),
        ([{"source": "a", "name": "../b"}], "inside the project"),
        ([{"source": "a", "name": "/b"}], "inside the project"),
        ([{"source": "a", "hosts": "w7"}], "'w7' is not a host"),
        ([{"name": "a"}], "source: is missing"),
        ([{"source": "a", "excludes": ["b"]}], "Did you mean `exclude`"),
        ([f"d{number}" for number in range(101)], "more than 100 entries"),
    ],
)
def test_a_bad_entry_is_named(refuse, data, said):
    [error] = refuse(with_data(data))
    assert said in error


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(["hf://", "w1", ":", "/", ".", "~", "@", "a", "[", " "])).map("".join)
)
def test_no_source_or_name_leads_out_of_a_jobs_folder(read, tmp_path, text):
    for written in (text, {"source": "x", "name": text}):
        try:
            entries = read(with_data([written])).data.entries
        except ConfigError:
            continue
        for path in filter(None, (job_path(entry, tmp_path) for entry in entries)):
            assert path.parts
            assert not {"/", ".."} & set(path.parts)


def test_the_lock_keeps_revisions_and_packages_apart(tmp_path):
    path, pins = tmp_path / "pylock.toml", {"models/a/b@main": "0" * 40}
    save_revisions(path, pins)
    assert (read_lock(path), read_revisions(path)) == (None, pins)
    own = 'format = 2\ncpu = "x"\nglibc = "2.17"\ninputs = ""\nlocal = ""\nvariables = []\n'
    own += 'conda = [{ name = "python", version = "3.12.1", sha256 = "aa" }]\n'
    (lock := Lock(f"[tool.sshcluster]\n{own}", tmp_path)).save(path)
    save_revisions(path, pins := {**read_revisions(path), "models/c@v1": "1" * 40})
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert (read_lock(path).text, read_revisions(path)) == (lock.text, pins)
    path.write_text(path.read_text().replace("1" * 40, "../.."))
    with pytest.raises(HostError, match="is damaged"):
        read_revisions(path)


def test_data_is_not_shipped_with_the_project_and_what_is_left_out_is_named(read, tmp_path):
    files = {"pyproject.toml": "", ".gitignore": "data/\nsmall/\nlogs/\n", ".rayignore": "!/data/"}
    files |= {"run.py": "open('small/a')", "small/a": "x", "logs/a": "x", "data/a": "x"}
    make(tmp_path, files | {"sample/a": "x", "elsewhere/big/a": "x"})
    (tmp_path / "link").symlink_to("/usr")
    data = ["data", {"source": "w1:/x", "name": "sample"}, "elsewhere/big", "link/share"]
    entries = read(with_data(data)).data.entries
    assert str(job_path(entries[3], tmp_path)) == "link/share"
    (tmp_path / "link").unlink()
    project = find_project("run.py", None, data=entries)
    assert sorted(project.files) == list(map(Path, ["c.yaml", "pyproject.toml", "run.py"]))
    [line] = left_behind(project)
    assert line.startswith("small/ (1 kB) is ignored")
    assert len(list(left_behind(project, ["--from=logs/a"]))) == 2
    with pytest.raises(ConfigError, match="which is listed as data"):
        find_project("data/a", None, data=entries)


def test_an_entry_takes_the_place_of_code_only_if_it_is_named_so(read, tmp_path):
    make(tmp_path, {"pyproject.toml": "", "run.py": "", "sets/loader.py": ""})
    with pytest.raises(ConfigError, match="would take the place of the code"):
        find_project("run.py", None, data=read(with_data(["w1:/x/sets"])).data.entries)
    named = read(with_data([{"source": "w1:/x", "name": "sets", "hosts": "w1"}])).data.entries
    assert Path("sets/loader.py") not in find_project("run.py", None, data=named).files
    assert list(JobData(tmp_path, named).surprises(["w1"])) == []
    assert list(JobData(tmp_path, named).surprises([])) == [
        "Only w1 will have w1:/x. --hosts sends the job there."
    ]


def test_a_job_that_is_to_reach_the_hub_keeps_its_own_cache(read, tmp_path):
    entries = read(with_data(["hf://a/b"])).data.entries
    data = JobData(tmp_path, entries, [Version("hf://a/b", "", (), "~/store", "ab", 1, 1, "files")])
    assert data.variables({})["HF_HUB_CACHE"].startswith("${HOME}/.local/state/sshcluster/hub/")
    assert data.variables({"HF_HUB_OFFLINE": "0"}) == {}
