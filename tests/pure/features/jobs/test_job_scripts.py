"""The scripts that run a job on its nodes, and that find its results."""

import os
import subprocess
import sys
from pathlib import PurePosixPath

import pytest

from sshcluster.base import script_output
from sshcluster.cluster.facts.session_files import privacy_script
from sshcluster.cluster.recipe import RAY_DEFAULTS
from sshcluster.features.jobs.results import Span, attribute, claimed_by, read_files, read_spans
from tests import node_scripts
from tests.pure.commands.test_work import make

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes are Linux")


def bash(script, **env):
    env = {"PATH": "/usr/bin:/bin", **env}
    return subprocess.run(["bash", "-c", script], env=env, capture_output=True, check=True).stdout


def test_ray_lets_a_job_wait_unless_the_user_sets_a_limit():
    script = f"{RAY_DEFAULTS}\necho $RAY_JOB_START_TIMEOUT_SECONDS"
    assert float(bash(script)) == float("inf")
    assert float(bash(script, RAY_JOB_START_TIMEOUT_SECONDS="60")) == 60


def test_what_ray_writes_later_is_private_though_it_opens_its_folders_again(tmp_path):
    make(tmp_path, {"logs/raylet.out": "", "logs/old/worker.out": "", "spilled/object": ""})
    bash(privacy_script("lab", [str(tmp_path)]))
    bash(f"cd {tmp_path}; umask 022; chmod 777 . logs logs/old; : >logs/job.log; mkdir later")
    private = ["logs/raylet.out", "logs/old/worker.out", "logs/job.log", "spilled", "later"]
    assert [name for name in private if (tmp_path / name).stat().st_mode & 0o77] == []


def test_the_environments_own_sitecustomize_and_hook_still_run(tmp_path):
    make(tmp_path, {"theirs/sitecustomize.py": "def hook(env): return {**env, 'theirs': 1}"})
    make(tmp_path, {"ours/sitecustomize.py": node_scripts.text("job_site.py")})
    program = """
import importlib, os
module, name = os.environ["RAY_RUNTIME_ENV_HOOK"].split(".")
print(getattr(importlib.import_module(module), name)({"py_modules": ["own"]}), flush=True)
os.system("echo $RAY_RUNTIME_ENV_HOOK")
"""
    said = bash(
        f'{sys.executable} -c "$PROGRAM"',
        PROGRAM=program,
        PYTHONPATH=f"{tmp_path}/ours:{tmp_path}/theirs",
        SSHCLUSTER_HAS_VARIABLES="1",
        RAY_RUNTIME_ENV_HOOK="sitecustomize.hook",
        RAY_JOB_CONFIG_JSON_ENV_VAR='{"runtime_env": {"py_modules": ["listed", "values"]}}',
    )
    assert said == b"{'py_modules': ['own', 'values'], 'theirs': 1}\nsitecustomize.hook\n"


MARK = ".validate_storage_marker"


@pytest.mark.parametrize(
    ("times", "own", "unsure"),
    [
        ({"a/.sshcluster-job-mine": 160, "a/x": 900}, ["a"], []),
        ({"a/.sshcluster-job-other": 155, "a/x": 160}, [], []),
        ({"a/.sshcluster-job-other": 155, "a/.sshcluster-job-mine": 160}, ["a"], []),
        ({"s/a/.sshcluster-job-other": 155, "s/b/.sshcluster-job-mine": 160}, ["s/b"], []),
        ({"a/.sshcluster-job-earlier": 5, f"a/{MARK}": 5, "a/scores": 120}, ["a"], []),
        ({"a/x": 120, "a/y": 160, "model.pt": 120, "old/x": 50}, ["a", "model.pt"], []),
        ({"a/x": 160}, [], ["a"]),
        ({f"a/{MARK}": 50, "a/x": 120}, [], ["a"]),
        ({f"a/{MARK}": 110, "a/x": 120}, ["a"], []),
    ],
)
def test_whose_a_result_is(tmp_path, times, own, unsure):
    files = {f"ray_results/{name}": when for name, when in times.items()}
    for job, begun, ended in [("earlier", 1, 9), ("mine", 100, 200), ("other", 150, 300)]:
        files[f"jobs/{job}/work/x"] = files[f"jobs/{job}/.sshcluster-request"] = begun
        files[f"jobs/{job}/.sshcluster-ended"] = ended
    make(tmp_path, dict.fromkeys(files, ""))
    for name, when in files.items():
        os.utime(tmp_path / name, (when, when))
    script = node_scripts.bash("job_outputs.sh", "mine", tmp_path, "~/jobs/mine", "")
    records = script_output.records(bash(script, HOME=str(tmp_path)))
    [listed] = read_files(records).values()
    results = attribute("mine", read_spans(records), listed, claimed_by("mine", listed))
    assert list(map(str, results.own)) == own
    assert list(map(str, results.unsure)) == unsure


def test_a_workers_part_of_a_run_goes_by_the_claim_on_the_head():
    spans = {"mine": Span(0, 9), "other": Span(0, 9)}
    results = attribute("mine", spans, {PurePosixPath("a/x"): 5}, [PurePosixPath("a")])
    assert results.own == [PurePosixPath("a")]
