"""The lock step with real uv and rattler, on made-up packages in folders."""

import os
import subprocess
from dataclasses import replace

import pytest

from sshcluster.base.errors import HostError
from tests.pure.features.environment.made_up import NODES, chosen, metadata, source_package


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
        laptop.write(source_package("clip", version), repository)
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


@pytest.mark.parametrize(
    ("platform", "version"),
    [("win_amd64", "2"), ("linux_aarch64", "2"), ("manylinux_2_39_x86_64", "1")],
)
def test_an_older_version_is_taken_only_for_an_older_glibc_and_that_is_said(
    laptop, platform, version
):
    laptop.public.wheel("speed", "1")
    laptop.public.wheel("speed", "2", tag=f"cp312-cp312-{platform}")
    laptop.public.sdist("speed", "2")
    lock = laptop.lock({"r.txt": "speed"}, requirements="r.txt")
    assert chosen(lock) == {"speed": (version, "public")}
    assert ("speed 1 in place of 2" in str(laptop.notes)) == (version == "1")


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


def test_pip_replaces_what_conda_only_brought_along(laptop):
    laptop.channel.add("scipy", "1", depends=["numpy", "six"])
    for name in ("numpy", "six"):
        laptop.channel.add_python_package(name, "2")
        laptop.public.wheel(name, "1")
        laptop.public.wheel(name, "3")
    laptop.public.wheel("gym", "1", "numpy<2", "six")
    lock = laptop.lock({"e.yml": "dependencies: [scipy, pip: [gym]]"}, conda="e.yml")
    assert chosen(lock) == {"gym": ("1", "public"), "numpy": ("1", "public")}
    assert laptop.notes[0].endswith(": numpy 1 in place of 2")
    paths = laptop.paths_in(lock, conda="e.yml")
    assert {"numpy/origin", "six/from_conda.py", "conda-meta/history"} <= paths
    assert not {"numpy/from_conda.py", "numpy-2.dist-info/METADATA", "six/origin"} & paths


def test_an_earlier_lock_replaces_nothing_of_condas_and_keeps_what_had_to_be_replaced(laptop):
    for name in ("numpy", "six"):
        laptop.channel.add_python_package(name, "2")
        laptop.public.wheel(name, "1")
    laptop.public.wheel("gym", "1", "numpy<2", "six")
    laptop.save(laptop.lock({}, packages=("gym",)))
    laptop.public.wheel("numpy", "1.5")
    lock = laptop.lock({"e.yml": "dependencies: [numpy, six, pip: [gym]]"}, conda="e.yml")
    assert chosen(lock) == {"gym": ("1", "public"), "numpy": ("1", "public")}


def test_ray_fits_in_with_conda_before_it_replaces_anything(laptop):
    laptop.channel.add_python_package("protobuf", "3")
    laptop.public.wheel("protobuf", "5")
    laptop.public.wheel("ray", "4.0", "protobuf>=5")
    lock = laptop.lock({"e.yml": "dependencies: [protobuf]"}, conda="e.yml")
    assert [each["version"] for each in lock.packages if each["name"] != "pip"] == ["3.0"]


def test_an_old_rays_setuptools_replaces_condas_and_is_not_blamed_on_the_user(laptop):
    laptop.public.wheel("ray", "2.9.3")
    laptop.channel.add_python_package("setuptools", "75")
    for version in ("69", "77"):
        laptop.public.wheel("setuptools", version)
    lock = laptop.lock({"e.yml": "dependencies: [setuptools, pip: [ray<3]]"}, conda="e.yml")
    assert chosen(lock) == {"setuptools": ("69", "public")}

    with pytest.raises(HostError) as refusal:
        laptop.lock({"r.txt": "ray<3\nsetuptools>=77"}, requirements="r.txt")
    assert "adds setuptools<70, because a Ray before 2.11" in refusal.value.fix
    assert "r.txt, line 2" in refusal.value.message
    assert "you require" not in " ".join(" ".join(refusal.value.output).split())


def test_a_projects_own_lock_gives_way_only_where_ray_needs_it(laptop):
    laptop.public.wheel("ray", "4.0", "click>=8")
    digests = {name: laptop.public.wheel(name, "7") for name in ("click", "tool")}
    for name in digests:
        laptop.public.wheel(name, "8")
    dependencies = 'click = "*"\ntool = "*"'
    files = {"pyproject.toml": poetry_project(laptop, dependencies)}
    files["poetry.lock"] = "".join(locked(name, "7", digests[name]) for name in digests)
    lock = laptop.lock(files, project=".")
    assert chosen(lock) == {"click": ("7", "public"), "tool": ("7", "public")}

    (laptop.public.folder / "ray/index.html").unlink()
    laptop.public.wheel("ray", "5.0", "click>=8")
    assert chosen(laptop.lock(files, project=".")) == {
        "click": ("8", "public"),
        "tool": ("7", "public"),
    }
    assert laptop.notes[0].endswith(": click 8 in place of 7")


def test_a_conda_file_gets_the_setuptools_that_conda_would_add(laptop):
    laptop.channel.add("pip", "3", depends=["setuptools"])
    laptop.channel.add("setuptools", "75")
    files = {"e.yml": "dependencies: [python]"}
    assert laptop.save(laptop.lock(files, conda="e.yml")).has("setuptools")
    assert laptop.lock({"e.yml": "dependencies: [python, zstd]"}, conda="e.yml").has("setuptools")


def builds(lock):
    return {each["name"]: each["build"] for each in lock.conda}


def test_condas_builds_follow_the_driver_and_the_lock_keeps_no_mistake(laptop):
    laptop.channel.add("pytorch", "2", build="cpu")
    for number, cuda in enumerate(("11", "12"), 1):
        laptop.channel.add("cuda-version", cuda)
        needs = [f"__cuda >={cuda}", f"cuda-version {cuda}"]
        laptop.channel.add("pytorch", "2", build=f"cuda{cuda}", number=number, depends=needs)

    def build_for(cuda):
        files = {"e.yml": "dependencies: [pytorch]"}
        lock = laptop.lock(files, nodes=replace(NODES, cuda=cuda), conda="e.yml")
        return builds(laptop.save(lock))["pytorch"]

    # The last two: the host with the older driver is off, and then all that have GPUs.
    drivers = ["", "12.4", "11.8", "12.4", ""]
    assert list(map(build_for, drivers)) == ["cpu", "cuda12", "cuda11", "cuda11", "cuda11"]


def test_condas_builds_follow_the_cpus_level(laptop):
    marker = "_x86_64-microarch-level"
    for level in (2, 3):
        model = f"x86_64_v{level}"
        laptop.channel.add(marker, str(level), build=model, depends=[f"__archspec 1.* {model}"])
        laptop.channel.add(
            "fast", "1", build=f"v{level}", number=level, depends=[f"{marker} {level}"]
        )
    exported = {"e.yml": f"dependencies: [fast, {marker}=3=2_broadwell]"}
    lock = laptop.save(laptop.lock(exported, nodes=replace(NODES, cpu_level=3), conda="e.yml"))
    assert builds(lock)["fast"] == "v3"
    with pytest.raises(HostError, match="no build for"):
        laptop.lock(exported, nodes=replace(NODES, cpu_level=2), conda="e.yml")


def test_lists_are_read_as_pip_reads_them(laptop, tmp_path):
    repository = tmp_path / "clip"
    laptop.write(source_package("clip", "1"), repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run(["git", *author, *words], cwd=repository, check=True)
    laptop.write(source_package("own", "1"))
    for version in ("1", "2", "3rc1"):
        laptop.public.wheel("early", version)
        laptop.public.wheel("held", version)
    files = {
        "requirements/base.txt": f"""
            -i {laptop.private.url}
            --index-url {laptop.public.url}
            --pre
            -c limits.txt
            -e .
            -e git+{repository.as_uri()}@main#egg=clip
            early
            held \\
                >=1""",
        "requirements/limits.txt": "held<2\nunwanted==1",
    }
    lock = laptop.lock(files, requirements="requirements/base.txt")
    versions = {name: version for name, (version, _) in chosen(lock).items()}
    assert versions == {"clip": "1", "early": "3rc1", "held": "1", "own": None}
    assert 'directory = { path = "." ' in lock.text
    assert {"clip.py", "own.py"} <= laptop.paths_in(lock, requirements="requirements/base.txt")


@pytest.mark.parametrize("form", ["requirements", "conda"])
@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("six @ file:///croot/six_17/work", "pip list --format=freeze"),
        ("torch==2.1.2+cu118", "--extra-index-url https://download.pytorch.org/whl/cu118"),
    ],
)
def test_what_no_tool_installs_is_named_with_its_line_before_any_download(
    laptop, form, line, advice
):
    laptop.public.wheel("torch", "2.1.2")
    text = f"# one\n\n{line}" if form == "requirements" else f"dependencies:\n- pip:\n  - {line}"
    with pytest.raises(HostError) as refusal:
        laptop.lock({"list": text}, **{form: "list"})
    assert f"`{line}` ({laptop.folder}/list, line 3)" in refusal.value.message
    assert advice in refusal.value.fix
    assert not list(laptop.folder.parent.glob(".cache/sshcluster/conda/packages/zstd*"))


@pytest.mark.parametrize(
    "where",
    [
        (
            "markers = \"python_version < '3.11'\"",
            "markers = {main = \"python_version >= '3.11'\"}",
        ),
        ('python-versions = ">=3.8"', 'python-versions = ">=3.11"'),
    ],
    ids=["poetry 2", "poetry 1"],
)
@pytest.mark.parametrize(("python", "version"), [("3.10", "1"), ("3.12", "2")])
def test_poetrys_lock_may_have_a_version_for_each_python(laptop, where, python, version):
    for each in "123":
        laptop.public.wheel("numpy", each)
    entries = (
        f'[[package]]\nname = "numpy"\nversion = "{n}"\n{w}\n' for n, w in enumerate(where, 1)
    )
    files = {
        "pyproject.toml": '[tool.poetry]\npackage-mode = false\ndependencies = {numpy = "*"}',
        "poetry.lock": "".join(entries),
    }
    assert chosen(laptop.lock(files, project=".", python=python))["numpy"][0] == version


def test_a_build_gets_the_real_package_where_conda_has_one_too(laptop):
    laptop.channel.add_python_package("helper", "1")
    laptop.public.wheel("helper", "1")
    unknown = source_package("plain", "1", requires=["helper"])["pyproject.toml"].replace(
        'project = {name = "plain", version = "1"}', ""
    )
    laptop.write(source_package("plain", "1") | {"pyproject.toml": unknown}, "plain")
    files = {"e.yml": "dependencies: [helper, {pip: [./plain]}]"}
    assert "plain" in chosen(laptop.lock(files, conda="e.yml"))
