"""Whatever a script could ask of the release, it can ask today. The release itself says what."""

import json
import subprocess
from pathlib import Path

import pytest
from packaging.version import Version

from tests.lab.cluster import Cluster
from tests.lab.fixtures import RELEASES, ROOT
from tests.release.compare import assert_same_answer

PROMISES = Path(__file__).with_name("promises.py")


def promises(venv):
    return set(subprocess.check_output([venv / "bin/python", PROMISES], text=True).splitlines())


@pytest.fixture(params=RELEASES)
def release(request, install_release):
    return install_release(request.param)


def test_each_release_has_a_version_below_ours_and_in_the_changelog(release, product):
    old, new = (
        subprocess.check_output([venv / "bin/sshcluster", "--version"], text=True).split()[-1]
        for venv in (release, product)
    )
    assert Version(old) < Version(new)
    assert f"\n## {new}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_commands_flags_exit_codes_keys_and_python_names_stay(release, product):
    promised = promises(release)

    assert sorted(promised - promises(product)) == []
    # One of each kind, so that an empty reading cannot pass.
    assert {
        "command: rsync-up",
        "argument: restart 0 may be repeated",
        "flag: up -y stands alone",
        "flag: exec --run-env accepts host",
        "exit code: 3 is PARTIAL",
        "key: /provider/sshcluster/hosts/*/cpus may be integer",
        "python: Cluster.up has no_restart=False",
        "python: load takes path at 0",
    } <= promised


@pytest.mark.parametrize("words", [["up", "--no-such-flag"], ["up", "no-such-file.yaml"]])
def test_bad_input_gets_the_same_code_and_fields(release, product, words, tmp_path):
    old, new = (
        subprocess.run(
            [venv / "bin/sshcluster", *words, "--json"], capture_output=True, cwd=tmp_path
        )
        for venv in (release, product)
    )
    assert old.returncode == new.returncode == 2
    assert_same_answer(json.loads(old.stdout), json.loads(new.stdout))


def test_commands_that_need_no_running_ray_keep_their_codes_and_fields(lab, release):
    cluster = Cluster(lab, workers=0)
    for code, *words in [
        (0, "config"),
        (0, "up", "--dry-run"),
        (7, "exec", "echo said; exit 7"),
        (0, "logs", "--archive", "report.tar.gz"),
    ]:
        old = cluster.run(*words, code=code, program=release / "bin/sshcluster")
        (lab.laptop.home("ada") / "report.tar.gz").unlink(missing_ok=True)
        assert_same_answer(old.json, cluster.run(*words, code=code).json)
