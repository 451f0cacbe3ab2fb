"""What decides an environment, short of asking an index."""

import os
import re
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sshcluster.base.errors import HostError
from sshcluster.base.model import EnvironmentSpec
from sshcluster.base.quoting import without_passwords
from sshcluster.content.peer.places import filled_in
from sshcluster.content.store import Destination, Store, lack_of_room, quota_left
from sshcluster.features.environment import indexes
from sshcluster.features.environment.cuda_builds import cuda_of
from sshcluster.features.environment.inputs import read_inputs
from sshcluster.features.environment.lock import Platform, make_lock, read_lock
from sshcluster.features.environment.requirements import Line, for_uv

PYTHON = {"name": "python", "version": "3.12.1", "sha256": "aa", "noarch": None}
PYLOCK = """\
lock-version = "1.0"
[[packages]]
name = "ray"
wheels = [{ url = "https://%s/ray-2-py3-none-any.whl", hashes = { sha256 = "%s" } }]
"""


def cluster_file(environment):
    return f"provider: {{type: local, head_ip: a, worker_ips: [], sshcluster: {environment}}}\n"


@pytest.fixture
def inputs(tmp_path):
    def inputs(files, **forms):
        for name, data in files.items():
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        paths = {
            k: str(tmp_path / v) if k in ("requirements", "project", "conda") else v
            for k, v in forms.items()
        }
        return read_inputs(EnvironmentSpec(str(tmp_path / "pylock.toml"), **paths))

    return inputs


def test_paths_start_at_the_cluster_file_and_need_not_exist(read, tmp_path):
    text = cluster_file(
        "{environment: {project: 'lib/pyproject.toml[gpu, dev]', python: 3.10, packages: torch}}"
    )
    found = read(text).environment
    assert (found.project, found.python, found.packages) == (f"{tmp_path}/lib", "3.10", ("torch",))
    assert found.extras == ("gpu", "dev")
    assert found.lock == f"{tmp_path}/pylock.c.toml"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (cluster_file("{environment: {packages: [numpy>=1,<2]}}"), "has a comma in quotes"),
        (cluster_file("{environment: {path: $SCRATCH/envs}}"), "use no variable"),
        (cluster_file("{environment: {path: envs}}"), "Begin it with / or ~/"),
        (cluster_file("{environment: {python: latest}}"), "such as 3.12"),
        (cluster_file("{environment: {requirement: r.txt}}"), "Did you mean `requirements`"),
        (cluster_file("{environment: requirements.txt}"), "{requirements: requirements.txt}"),
        (
            cluster_file("{environment: {}}") + "docker: {image: i, container_name: c}",
            "in the image",
        ),
    ],
)
def test_a_bad_section_is_named(refuse, text, said):
    [error] = refuse(text)
    assert said in error


@pytest.mark.parametrize(
    "saved",
    [
        b"torch\r\n\r\nnumpy<2\r\n",
        "\ufefftorch\nnumpy<2".encode(),
        "torch\r\nnumpy<2\r\n".encode("utf-16"),
        b"# for the sweep\n  torch  # CUDA\n-r more.txt\n-r r.txt\n",
    ],
)
def test_how_a_list_is_saved_changes_nothing(inputs, saved):
    plain = inputs({"r.txt": "torch\nnumpy<2\n"}, requirements="r.txt").fingerprint
    assert (
        inputs({"r.txt": saved, "more.txt": "numpy<2"}, requirements="r.txt").fingerprint == plain
    )


@given(
    st.text("ab #;[]%&'é-", min_size=1).filter(lambda name: name.strip(" ") == name),
    st.sampled_from(["-e .", "-e.", "--editable=./", ".", "file:.", "own @ file:./"]),
    st.sampled_from(["", "[a,b]", "[a] ; os_name == 'posix'"]),
)
def test_a_relative_path_becomes_the_same_folder_whatever_its_name(
    tmp_path_factory, name, written, rest
):
    (folder := tmp_path_factory.mktemp("lists") / name).mkdir()
    (folder / "setup.py").touch()
    [line] = for_uv([Line([written + rest], folder / "requirements", "here")], [folder])
    url, after = re.fullmatch(r"(?:own @ )?file://([^\s\[]*)(.*)", line).groups()
    assert (unquote(url), after.split()) == (str(folder), rest.split())


@pytest.mark.parametrize(
    "line",
    [
        "torch==2.1.2+cu118",
        "a.b[c] >= 1 ; platform_release != '5/6'",
        "clip @ git+https://host/clip.git@main",
        "https://host/a-1-py3-none-any.whl",
        "${WHEELS}/a.whl",
        "--extra-index-url https://host/simple",
    ],
)
def test_any_other_line_goes_to_uv_as_it_is(tmp_path, line):
    assert for_uv([Line([line], tmp_path, "here")], [tmp_path]) == [line]


@pytest.mark.parametrize(
    ("driver", "cuda"), [(0, ""), (470, "11.4"), (535, "12.2"), (570, "12.8"), (610, "13.1")]
)
def test_a_driver_supports_the_cuda_that_it_came_with(driver, cuda):
    assert cuda_of(driver) == cuda


def test_what_bears_on_the_packages_changes_the_fingerprint(inputs):
    def project(dependencies, more="", **files):
        text = f"[project]\nname = 'p'\nversion = '1'\ndependencies = {dependencies}\n{more}"
        return inputs({"pyproject.toml": text, **files}, project=".").fingerprint

    assert project(["a"]) == project(["a"], "description = 'new'\n[tool.ruff]\nfix = true")
    different = [
        project(["a"]),
        project(["b"]),
        project(["a"], "requires-python = '>=3.13'"),
        project(["a"], "[tool.uv]\nindex-url = 'https://other'"),
        project(["a"], **{"poetry.lock": "[[package]]\nname = 'a'\nversion = '1'"}),
        project(["a"], **{"uv.lock": "version = 1"}),
        project(["a"], **{".python-version": "3.11\n"}),
    ]
    assert len(set(different)) == len(different)
    one, two = (inputs({}, packages=[f"-i https://u:{word}@h/simple"]) for word in "12")
    assert (one.fingerprint, one.logins) == (two.fingerprint, ["https://u:1@h/simple"])


@pytest.mark.parametrize(
    ("files", "form", "said"),
    [
        ({"f": "-r gone.txt"}, "requirements", "gone.txt cannot be read"),
        ({"f": b"caf\xe9"}, "requirements", "is not UTF-8"),
        ({"f": b"x" * 20_000_001}, "requirements", "is larger than"),
        ({"f": "numpy\ntorch\n"}, "conda", "has no list of dependencies"),
        ({"f": "dependencies: [a"}, "conda", "is not valid YAML"),
        ({"f": "dependencies: [{pip: [[a]]}]"}, "conda", "is not text"),
    ],
    ids=range(6),
)
def test_a_bad_list_is_named(inputs, files, form, said):
    with pytest.raises(HostError, match=said):
        inputs(files, **{form: "f"})


@pytest.fixture
def lock_of(tmp_path, inputs):
    def lock_of(text, glibc=(2, 28)):
        (pylock := tmp_path / "uv.toml.out").write_text(text)
        return make_lock(pylock, tmp_path, inputs({}), Platform("x86_64", glibc), [PYTHON])

    return lock_of


def test_the_name_follows_the_content_and_not_the_mirror(lock_of, tmp_path):
    lock = lock_of(PYLOCK % ("pypi", "bb"))
    assert lock.name.startswith("py3.12.1-")
    assert lock.name == lock_of(PYLOCK % ("mirror", "bb")).name
    assert lock.name != lock_of(PYLOCK % ("pypi", "cc")).name
    (path := tmp_path / "pylock.toml").write_bytes(lock.text.replace("\n", "\r\n").encode())
    assert read_lock(path).name == lock.name


def test_a_lock_that_is_not_ours_is_refused(lock_of, tmp_path):
    ours = lock_of(PYLOCK % ("pypi", "bb")).text
    for text, said in [
        (PYLOCK % ("pypi", "bb"), "not a lock that sshcluster wrote"),
        (f"<<<<<<< HEAD\n{ours}", "or it is damaged"),
        (ours.replace("format = 2", "format = 3"), "newer sshcluster"),
    ]:
        (tmp_path / "pylock.toml").write_text(text)
        with pytest.raises(HostError, match=said):
            read_lock(tmp_path / "pylock.toml")


def test_pips_and_condas_settings_are_honoured(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nindex_url = https://lab\nproxy = http://p:1\n")
    (tmp_path / ".condarc").write_text("channel_alias: https://u:pw@mirror/\n")
    home = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": f"{tmp_path}/pip.conf", "PIP_CERT": "/ca.pem"}
    monkeypatch.setattr(os, "environ", home)
    told = indexes.uv_variables(tmp_path)
    assert [told[name] for name in ("UV_INDEX_URL", "ALL_PROXY", "SSL_CERT_FILE")] == [
        "https://lab",
        "http://p:1",
        "/ca.pem",
    ]
    assert indexes.conda_variables().keys() & {"SSL_CERT_FILE", "ALL_PROXY"} == {"ALL_PROXY"}
    assert "UV_INDEX_URL" not in indexes.uv_variables(tmp_path, ["--index-url https://own"])
    assert indexes.channel_url("conda-forge", []) == "https://u:pw@mirror/conda-forge"


@given(st.text("abcXYZ019%:@._~!$&*+=-", min_size=1), st.sampled_from(["/simple", ":8080/t", ""]))
def test_no_password_outlasts_the_blanking(password, rest):
    said = f"at `https://ada:{password}@host{rest}`, or 'http://host/t/{password}/x' by a@b"
    assert without_passwords(said) == f"at `https://host{rest}`, or 'http://host/x' by a@b"


@given(st.lists(st.lists(st.sampled_from([b"/OLD/PREFIX", b"/lib", b":", b"\n"])).map(b"".join)))
def test_a_program_keeps_its_length_when_it_is_moved(strings):
    program = b"".join(string + b"\0" for string in strings)
    moved, start = filled_in(program, b"/OLD/PREFIX", b"/new"), 0
    assert len(moved) == len(program)
    for string in strings:
        assert moved[start:].partition(b"\0")[0] == string.replace(b"/OLD/PREFIX", b"/new")
        start += len(string) + 1


def test_a_quota_counts_for_its_own_disk():
    table = """Disk quotas for user ada (uid 1000):
     Filesystem  blocks   quota   limit   grace   files   quota   limit   grace
nas:/export/home  900000 1000000 1200000       0    5120       0       0       0
      /dev/sdb1    2048*   1024    4096 1798000000       3       0       0       0
      /dev/sdc1      10       0       0       0       3       0       0       0"""
    left = [quota_left(table, each) for each in ("nas:/export/home", "/dev/sdb1", "/dev/sdc1", "x")]
    assert left == [102_400_000, 0, None, None]
    to = Destination("/e", "name", "me", "it", "key", "check")
    error = lack_of_room(Store("/e", free=10**12, quota=left[0]), to, 500_000_000, 9)
    assert "needs 500 MB in /e, and this user's quota leaves 102 MB" in error.message
    assert not lack_of_room(Store("/e", free=10**12), to, 500_000_000, 9)
