"""What `submit` makes of a project, its command and its settings, before any host is asked."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from sshcluster import ConfigError
from sshcluster.cli.submit import is_cluster_file
from sshcluster.features.jobs.advice import left_behind
from sshcluster.features.jobs.book import JobState
from sshcluster.features.jobs.dispatcher.order import Needs, Offer
from sshcluster.features.jobs.project.files import find_project
from sshcluster.features.jobs.project.package import lacking, read_package
from sshcluster.features.jobs.project.request import Settings, make_needs, make_request
from sshcluster.features.jobs.project.runtime_env import read_runtime_env
from sshcluster.features.jobs.project.variables import read_variables
from tests.pure.commands.test_work import make, shipped
from tests.pure.features.jobs.dispatching import run_job


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make(tmp_path, {"p/pyproject.toml": ""})
    monkeypatch.chdir(tmp_path / "p")
    return tmp_path / "p"


def run_here(folder, script, *words):
    """By the real dispatcher, which needs no Ray for such a job."""
    job = run_job(folder.parent / "home", make_request(script, words, None, Settings()))
    return (job / "output.log").read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "#!/bin/sh\nimport sys; print(sys.argv[1], sys.executable)"),
        ("a", "import sys; print(sys.argv[1], sys.executable)"),
        ("a", "#!/home/ada/.venv/bin/python3.9\r\nimport sys; print(sys.argv[1], sys.executable)"),
        ("a.sh", 'echo "$1" $(type -P python)'),
        ("a b", '\ufeff#! /usr/bin/env bash\r\n[[ 1 ]] && echo "$1" $(type -P python)\r\n'),
    ],
)
def test_a_script_runs_by_its_first_line_and_with_the_clusters_python(project, name, text):
    make(project, {name: text})
    assert run_here(project, name, "$x `y`") == f"$x `y` {sys.executable}\n"


def test_a_command_runs_where_it_was_typed_and_finds_the_projects_programs(project, monkeypatch):
    about = '[project]\nname = "My.Lib"\nversion = "3"\nscripts = {go = "lib.a : b.main [x]"}'
    program = """
import os, sys
from importlib.metadata import version
class b:
    def main(): print(sys.argv, os.path.basename(os.getcwd()), version("my-lib"))
"""
    make(project, {"pyproject.toml": about, "src/lib/a.py": program, "runs/x": ""})
    monkeypatch.chdir("runs")
    assert run_here(project, None, "go", "-1") == "['go', '-1'] runs 3\n"


def test_a_dynamic_version_is_the_backends_and_follows_its_source(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.parent / "cache"))
    about = """
        project = {name = "lib", dynamic = ["version"]}
        build-system = {requires = [], build-backend = "own", backend-path = ["."]}"""
    backend = """
import os
def prepare_metadata_for_build_wheel(folder):
    os.mkdir(folder + "/lib.dist-info")
    open(folder + "/lib.dist-info/METADATA", "w").write("Version: " + open("VERSION").read())
    return "lib.dist-info"
"""
    script = "from importlib.metadata import version; print(version('lib'))"
    make(project, {"pyproject.toml": about, "own.py": backend, "a.py": script})
    assert read_package(find_project(None, None)).lacks_version
    make(project, {"VERSION": "1.2"})
    assert run_here(project, "a.py") == "1.2\n"
    make(project, {"VERSION": "1.3"})
    assert "Version: 1.3" in str(read_package(find_project(None, None)).files)


@pytest.mark.parametrize(
    ("files", "imports"),
    [
        ({"src/lib/a.py": ""}, ["src"]),
        ({"src/__init__.py": "", "src/types.py": ""}, []),
        ({"src/types.py": "", "a.py": "from src.types import x"}, []),
        (
            {"lib/a.py": "", "pyproject.toml": '[tool.setuptools]\npackage-dir = {"" = "lib"}'},
            ["lib"],
        ),
        ({"src/a.py": "", "pyproject.toml": "[project"}, ["src"]),
        ({"pyproject.toml": "project = 3\ntool.setuptools.packages.find.where = ['..', 4]"}, []),
    ],
)
def test_which_folders_import(project, files, imports):
    make(project, files)
    assert read_package(find_project(None, None)).imports == imports


def test_what_the_project_declares_and_a_node_lacks(project):
    lines = "-r more.txt\r\n-c pins.txt\n-e .\nNumPy>=2 # new\nsix==1.0 \\\n --hash=sha256:0\n"
    make(project, {"requirements.txt": lines, "more.txt": "a_b", "pins.txt": "pinned==1"})
    make(project, {"pyproject.toml": """project.dependencies = ["c", "d; python_version<'3.9'"]"""})
    needed = read_package(find_project(None, None)).requirements
    assert lacking(needed, {"numpy": "1.26", "A.B": "1"}, "3.12.1") == [
        "NumPy>=2 (it has 1.26)",
        "six",
        "c",
    ]
    assert lacking([Requirement("e; sys_platform=='darwin'")], {}, "3.12.1") == []


def test_large_things_that_are_ignored_are_named_with_a_way_to_send_them(project):
    make(
        project,
        {".gitignore": "data/\n*.npy\n.cache\nenv\nsmall", "env/pyvenv.cfg": "", "small": ""},
    )
    for name, length in {
        "data/a/b": 2e8,
        "sets/1.npy": 2e6,
        "sets/2.npy": 2e6,
        ".cache/x": 9e6,
        "env/y": 9e6,
    }.items():
        make(project, {name: ""})
        os.truncate(name, int(length))
    large, small = left_behind(find_project(None, None))
    assert large.startswith("data/ (over 100 MB) is ignored")
    assert small.endswith("list `./sets` under provider.sshcluster.data.")
    make(project, {".rayignore": "!/sets/"})
    assert "sets/2.npy" in map(str, find_project(None, None).files)


def git(folder, *words):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.test"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def repository(project, tmp_path_factory, monkeypatch):
    """Around the project, for a user who has a global ignore file."""
    home = tmp_path_factory.mktemp("home")
    make(home, {".config/git/ignore": "*.mine"})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    git(project.parent, "init")
    make(project, {"run.py": ""})
    return project.parent


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize("is_worktree", [False, True])
def test_a_project_in_a_subfolder_leaves_what_its_repository_ignores(
    repository, monkeypatch, has_git, is_worktree
):
    make(repository, {".git/info/exclude": "notes"})
    if is_worktree:
        git(repository, "commit", "--allow-empty", "-m", "Begin")
        git(repository, "worktree", "add", "tree")
        repository /= "tree"
    make(repository, {".gitignore": "*.key\n/a/p/data/\n/run.py", "a/.gitignore": "!public.key"})
    make(repository, {".rayignore": "*.bin"})
    kept = ["public.key", "pyproject.toml", "run.py"]
    private = ["id.key", "data/patients", "notes", "x.mine", "x.bin"]
    make(repository / "a/p", dict.fromkeys(kept + private, ""))
    if not has_git:
        monkeypatch.setenv("PATH", "/nowhere")
    assert shipped(repository / "a/p/run.py") == kept


def test_git_has_the_last_word_on_its_own_patterns(repository, project):
    make(repository, {".gitignore": "*.log\nbuild/", "list": "*.own"})
    make(project, {".gitignore": "!logs/", "logs/a.log": "", "a.own": ""})
    make(project, {"build/tracked": "", "build/other": ""})
    git(repository, "config", "core.excludesFile", str(repository / "list"))
    git(project, "add", "--force", "build/tracked")
    assert shipped("run.py") == ["build/tracked", "pyproject.toml", "run.py"]
    files = find_project("run.py", None, excludes=["build"]).files
    assert sorted(map(str, files)) == ["pyproject.toml", "run.py"]


@pytest.mark.parametrize("pattern", ["p/", "*", "/p/*"])
def test_a_project_that_is_ignored_as_a_whole_is_shipped_but_for_its_secrets(
    repository, project, pattern
):
    make(repository, {".gitignore": f"{pattern}\n.env"})
    make(project, {".env": "", "lib/a.py": ""})
    assert shipped("run.py") == ["lib/a.py", "pyproject.toml", "run.py"]


def test_links_and_nested_repositories_are_shipped_without_what_is_ignored(repository, project):
    make(repository, {".gitignore": "*.key\ndata/", "common/a.py": "", "common/a.key": ""})
    make(project, {"inner/b.py": "", "inner/b.key": "", "inner/notes": ""})
    git(project / "inner", "init")
    make(project, {"inner/.git/info/exclude": "notes"})
    for name in ("lib", "data"):
        (project / name).symlink_to("../common")
    assert shipped("run.py") == ["inner/b.py", "lib/a.py", "pyproject.toml", "run.py"]


def test_a_folder_of_py_modules_leaves_what_its_repository_ignores(repository):
    make(repository, {".gitignore": "*.key", "common/a.py": "", "common/a.key": ""})
    settings = Settings(runtime_env=read_runtime_env({"py_modules": ["../common"]}))
    make_request("run.py", [], None, settings).pack(repository / "job", "j", ())
    assert [path.name for path in (repository / "job").rglob("a.*")] == ["a.py"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_as_people_write_them(project, monkeypatch, encoding):
    monkeypatch.setenv("OWN", "mine")
    text = (
        "# keys\r\n\r\nexport A = 'x ${OWN} #y'\r\nB=p$ss # why\r\nC=\"1\r\n2\"\r\nOWN\r\nD=\r\nE=1"
    )
    (project / ".env").write_text(text, encoding, newline="")
    expected = {"A": "x ${OWN} #y", "B": "p$ss", "C": "1\n2", "OWN": "mine", "D": "", "E": "2"}
    assert read_variables([("E", "2")], [".env"]) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A=1\n\n\nB='hunter2", ".env:4 is not NAME=VALUE"),
        ("hunter2", ".env:1 names a variable that is not set"),
        ("PATH=$PATH:/hunter2", "lacks /usr/bin"),
        ("my-hunter2=1", ".env:1 does not begin with the name"),
        ("A=hunter2" * 20_000, "more than 100000 bytes"),
    ],
    ids=range(5),
)
def test_a_bad_env_file_is_refused_without_its_values(project, text, message):
    make(project, {".env": text})
    with pytest.raises(ConfigError, match=message) as caught:
        read_variables([], [".env"])
    assert "hunter2" not in str(caught.value.findings)


@given(st.text(st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"])))
def test_any_value_in_double_quotes_reads_back(tmp_path_factory, value):
    file = tmp_path_factory.getbasetemp() / "quoted.env"
    file.write_text('KEY="{}"'.format(value.replace("\\", "\\\\").replace('"', '\\"')), "utf-8")
    assert read_variables([], [str(file)]) == {"KEY": value}


def test_no_value_is_in_what_ray_is_told(project):
    settings = Settings({"KEY": "hunter2"}, read_runtime_env({"env_vars": {"KEY": "hunter2"}}))
    make_request(None, ["true"], None, settings).pack(job := project.parent / "job", "j", ())
    holders = [
        path.name for path in job.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ]
    assert holders == ["values.json"]


def test_a_runtime_environments_files_are_read_here(project):
    make(project, {"r.txt": "a\r\n\r\nb\r\n", "c.yml": "dependencies: [x]", "m/a.py": ""})
    make(project, {"e.yaml": "pip: r.txt\nconda: c.yml\npy_modules: [m, 's3://b/m.zip']\nuv:"})
    assert read_runtime_env("e.yaml").fields == {
        "pip": ["a", "b"],
        "conda": {"dependencies": ["x"]},
        "py_modules": [".sshcluster-modules/0/m", "s3://b/m.zip"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env_vars: {A: 1}", "not a mapping of texts"),
        ("working_dir: s3://b/a.zip", "no folder on this machine"),
        ("envvars: {A: b}", "unknown key `envvars`"),
        ("pip: absent.txt", "absent.txt cannot be read"),
        ("- pip", "is not a runtime environment"),
        ("pip: [a", "not valid YAML"),
        ("a: !!python/name:os.system", "cannot be read from e.yaml"),
    ],
)
def test_a_bad_runtime_environment_is_refused(project, text, message):
    make(project, {"e.yaml": text})
    with pytest.raises(ConfigError, match=message):
        read_runtime_env("e.yaml")


def test_a_failed_runtime_environment_is_told_by_its_cause():
    message = """runtime_env setup failed: no.
Traceback (most recent call last):
  File "a.py", line 1, in f
    raise Error(
Error: Run cmd[9] failed with the following details.
Command '['python', '-m', 'pip']' returned non-zero exit status 1.
Last 50 lines of stdout:
    python: No module named pip"""
    summary = JobState("a", "FAILED", None, "", 0, message).summary
    assert summary == "failed: runtime_env setup failed: no.\n  | python: No module named pip"


def test_the_first_word_is_the_cluster_file_or_the_script(project):
    make(project, {"lab": "provider: {head_ip: a}", "go": "#!/bin/sh", "plain": "print(1)"})
    words = ["lab", "absent.yaml", "go", "a.py", "a.sh", "plain", "absent"]
    assert [word for word in words if is_cluster_file(word, True)] == words[:2]
    assert [word for word in words if not is_cluster_file(word, False)] == words[2:5]


@pytest.mark.parametrize(("value", "warns"), [("${KEY}", 1), ("/a:$PATH", 1), ("pa$Sw0rd", 0)])
def test_a_variable_in_the_files_env_gets_a_warning(read, value, warns):
    hosts = {"*": {"env": {"KEY": value}}}
    provider = {"type": "local", "head_ip": "a", "worker_ips": [], "sshcluster": {"hosts": hosts}}
    warnings = read(f"provider: {json.dumps(provider)}").warnings
    assert ["`sshcluster submit --env KEY`" in each.fix for each in warnings] == [True] * warns


@pytest.mark.parametrize(
    ("script", "words", "entrypoint", "message"),
    [
        ("a.ipynb", [], {}, "is a notebook"),
        (None, ["A=1", "python"], {}, "begins with a variable"),
        (None, ["python a.py"], {}, "all one word"),
        (None, ["a.py"], {}, "is a script"),
        ("a.py", [], {"resources": {"GPU": 1}}, "GPU is not for"),
        ("a.py", [], {"resources": {"camera": "1"}}, "cannot be read"),
        ("a.py", [], {"cpus": float("nan")}, "cannot be read"),
        ("a.py", [], {"gpus": 1.5}, "gives no 1.5 GPU"),
        ("a.py", [], {"nodes": 2, "hosts": ["w1"]}, "names only 1"),
    ],
)
def test_likely_slips_are_refused_before_anything_is_sent(
    project, script, words, entrypoint, message
):
    make(project, {"a.py": "", "a.ipynb": "{}"})
    with pytest.raises(ConfigError, match=message):
        make_request(script, words, None, Settings(needs=make_needs(**entrypoint)))


def test_a_selector_is_read_as_ray_reads_it():
    def fits(selector):
        return Needs(labels={"zone": selector}).fits(Offer("", {}, {"zone": "a"}))

    selectors = ["a", "!b", "in(b, a)", "!in(b,c)", "b", "!a", "in(b)", "!in(a,b)"]
    assert list(filter(fits, selectors)) == selectors[:4]
