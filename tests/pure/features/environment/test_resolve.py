"""The lock step with real uv and rattler, on made-up packages in folders."""

import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile

import pytest

from sshcluster.base.errors import HostError
from sshcluster.base.model import EnvironmentSpec
from sshcluster.features.environment.builder import EnvironmentBuilder
from sshcluster.features.environment.lock import Platform


def metadata(name, version, needs=()):
    lines = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {each}" for each in needs)])


def write_tar(path, mode, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Index:
    def __init__(self, folder):
        self.folder = folder
        self.url = folder.as_uri()

    def wheel(self, name, version, *needs, tag="py3-none-any"):
        path = self.folder / name / f"{name}-{version}-{tag}.whl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", metadata(name, version, needs))
            wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")
            wheel.writestr("origin", self.url)  # so that each index's file has its own hash
        return self._list(path)

    def sdist(self, name, version):
        path = self.folder / name / f"{name}-{version}.tar.gz"
        write_tar(path, "w:gz", {f"{name}-{version}/PKG-INFO": metadata(name, version)})
        return self._list(path)

    def _list(self, path):
        with path.with_name("index.html").open("a") as page:
            page.write(f'<a href="{path.name}#sha256={sha256(path)}">{path.name}</a>')
        return sha256(path)


class Channel:
    def __init__(self, folder):
        self.folder = folder
        self._records = {}
        (folder / "noarch").mkdir(parents=True)
        (folder / "noarch/repodata.json").write_text("{}")

    def add(self, name, version, files=None, build="0"):
        record = {"name": name, "version": version, "build": build, "build_number": 0}
        record |= {"subdir": "linux-64", "depends": []}
        paths = [{"_path": each, "path_type": "hardlink"} for each in files or ()]
        info = {
            "info/index.json": json.dumps(record),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        }
        path = self.folder / f"linux-64/{name}-{version}-{build}.tar.bz2"
        write_tar(path, "w:bz2", info | (files or {}))
        self._records[path.name] = record | {"sha256": sha256(path)}
        path.with_name("repodata.json").write_text(json.dumps({"packages": self._records}))


class Laptop:
    def __init__(self, folder):
        self.folder = folder / "project"
        self.folder.mkdir()
        self.public = Index(folder / "public")
        self.private = Index(folder / "private")
        self.channel = Channel(folder / "conda-forge")
        for name in ("ray", "pip"):
            self.public.wheel(name, "3.0")
        for version in ("3.10.13", "3.12.1"):
            self.channel.add("python", version)
        self.channel.add("zstd", "1.5")

    def lock(self, files, extras=(), **forms):
        for name, text in files.items():
            (self.folder / name).write_text(text)
        paths = {form: str(self.folder / name) for form, name in forms.items()}
        spec = EnvironmentSpec(str(self.folder / "pylock.toml"), extras=extras, **paths)
        return EnvironmentBuilder(spec, 60).lock(Platform("x86_64", (2, 28)), False, lambda: "")


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    laptop = Laptop(tmp_path)
    variables = {
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": laptop.public.url,
        "CONDA_CHANNEL_ALIAS": tmp_path.as_uri(),
    }
    monkeypatch.setattr(os, "environ", variables)
    return laptop


def chosen(lock):
    """Each package but our own two, with its version and the index that it is from."""
    return {
        each["name"]: (each["version"], "private" if "/private/" in str(each) else "public")
        for each in lock.packages
        if each["name"] not in ("ray", "pip")
    }


def poetry_project(laptop, dependencies, priority="explicit"):
    return f"""
        [tool.poetry]
        package-mode = false
        [[tool.poetry.source]]
        name = "Lab index"
        url = "{laptop.private.url}"
        priority = "{priority}"
        [tool.poetry.dependencies]
        {dependencies}"""


def locked(name, version, digest, source=""):
    return f"""
        [[package]]
        name = "{name}"
        version = "{version}"
        files = [{{file = "any.whl", hash = "sha256:{digest}"}}]
        {source and f"source = {{{source}}}"}"""


def test_poetrys_source_serves_the_package_that_names_it_and_no_other(laptop):
    for index, version in ((laptop.public, "1.9"), (laptop.private, "1.0")):
        index.wheel("torch", version, "numpy")
        index.wheel("numpy", version)
    dependencies = """python = "~3.10"
        torch = [
            {version = "^1", source = "Lab index", platform = "linux"},
            {version = "^1", source = "PyPI", platform = "darwin"},
        ]"""
    lock = laptop.lock({"pyproject.toml": poetry_project(laptop, dependencies)}, project=".")
    assert chosen(lock) == {"torch": ("1.0", "private"), "numpy": ("1.9", "public")}
    assert lock.python == "3.10.13"


def test_poetrys_primary_source_goes_before_the_public_index(laptop):
    laptop.public.wheel("tool", "99")
    laptop.private.wheel("tool", "1")
    project = poetry_project(laptop, 'tool = "*"', "primary")
    assert chosen(laptop.lock({"pyproject.toml": project}, project=".")) == {
        "tool": ("1", "private")
    }


def test_poetrys_lock_says_where_an_indirect_package_is_from(laptop):
    tool = laptop.public.wheel("tool", "1", "helper")
    laptop.public.wheel("helper", "1")
    helper = laptop.private.wheel("helper", "1")
    files = {"pyproject.toml": poetry_project(laptop, 'tool = "*"', "supplemental")}
    source = f'type = "legacy", url = "{laptop.private.url}"'
    files["poetry.lock"] = locked("tool", "1", tool) + locked("helper", "1", helper, source)
    assert chosen(laptop.lock(files, project="."))["helper"] == ("1", "private")

    files["poetry.lock"] = locked("tool", "1", helper)
    with pytest.raises(HostError, match=r"tool 1 is not the one in poetry\.lock"):
        laptop.lock(files, project=".")


def test_poetrys_commit_holds_though_its_branch_has_moved(laptop, tmp_path):
    def git(*words):
        author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return subprocess.check_output(["git", *author, *words], cwd=repository, text=True).strip()

    (repository := tmp_path / "clip").mkdir()
    git("init", "-q")
    for version in "12":
        about = f"[project]\nname = 'clip'\nversion = '{version}'"
        (repository / "pyproject.toml").write_text(about)
        git("add", ".")
        git("commit", "-qm", version)
    first = git("rev-parse", "HEAD~")
    url = repository.as_uri()
    source = f'type = "git", url = "{url}", resolved_reference = "{first}"'
    files = {
        "pyproject.toml": poetry_project(laptop, f'clip = {{git = "{url}"}}'),
        "poetry.lock": locked("clip", "1", "", source),
    }
    assert laptop.lock(files, project=".").packages[0]["vcs"]["commit-id"] == first


def test_an_extra_of_poetrys_is_taken_only_when_it_is_named(laptop):
    laptop.public.wheel("plots", "1")
    dependencies = """plots = {version = "*", optional = true}
        [tool.poetry.extras]
        show = ["plots"]"""
    files = {"pyproject.toml": poetry_project(laptop, dependencies)}
    assert list(chosen(laptop.lock(files, project="."))) == []
    assert list(chosen(laptop.lock(files, ["Show"], project="."))) == ["plots"]
    with pytest.raises(HostError, match="has no extra `shwo`"):
        laptop.lock(files, ["shwo"], project=".")


def test_pips_no_index_is_honoured(laptop):
    laptop.public.wheel("tool", "2")
    for name, version in (("tool", "1"), ("ray", "3.0"), ("pip", "3.0")):
        laptop.private.wheel(name, version)
    for wheel in list(laptop.private.folder.glob("*/*.whl")):
        wheel.rename(laptop.private.folder / wheel.name)
    os.environ.update(PIP_NO_INDEX="True", PIP_FIND_LINKS=str(laptop.private.folder))
    lock = laptop.lock({"r.txt": "tool"}, requirements="r.txt")
    assert chosen(lock) == {"tool": ("1", "private")}


@pytest.mark.parametrize(("platform", "version"), [("win_amd64", "2"), ("linux_aarch64", "1")])
def test_only_a_wheel_for_linux_shows_that_a_package_is_compiled(laptop, platform, version):
    laptop.public.wheel("speed", "1")
    laptop.public.wheel("speed", "2", tag=f"cp312-cp312-{platform}")
    laptop.public.sdist("speed", "2")
    lock = laptop.lock({"r.txt": "speed"}, requirements="r.txt")
    assert chosen(lock) == {"speed": (version, "public")}


@pytest.mark.parametrize("version", ["2.7", "2.7.post4"])
def test_condas_package_is_taken_as_it_is_and_not_as_the_index_has_it(laptop, version):
    about = metadata("torch", version, ["sympy", "einsum; extra == 'fast'"])
    place = f"lib/python3.12/site-packages/torch-{version}.dist-info/METADATA"
    laptop.channel.add("pytorch-cpu", "2.7", {place: about + "\nProvides-Extra: fast"}, "cpu_1")
    laptop.channel.add("pytorch-cpu", "2.7", build="cpu_2")
    laptop.public.wheel("torch", "2.7", "triton")
    laptop.public.wheel("metrics", "1", "torch[fast]>=2")
    laptop.public.wheel("metrics", "2", "torch>=3")
    for name in ("triton", "einsum"):
        laptop.public.wheel(name, "1")
    file = "dependencies: [python=3.12.*, pytorch-cpu=2.7=cpu_1, pip: [metrics]]"
    lock = laptop.lock({"e.yml": file}, conda="e.yml")
    assert chosen(lock) == {"metrics": ("1", "public"), "einsum": ("1", "public")}
    assert "scratch" not in lock.text


def test_a_pyproject_of_tool_settings_is_refused(laptop):
    files = {"pyproject.toml": "[tool.black]\nline-length = 100", "setup.cfg": "[flake8]"}
    with pytest.raises(HostError, match="lists no dependencies"):
        laptop.lock(files, project=".")
