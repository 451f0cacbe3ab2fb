"""The dependency files of public ML projects: our outcome beside that of each one's usual tool.

With STAND_INS=1 it needs only PyPI and conda-forge, once the files are in the cache.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from dataclasses import dataclass, field
from importlib import metadata

import pytest
import tomli
import yaml
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from sshcluster.base.errors import HostError
from sshcluster.base.model import EnvironmentSpec
from sshcluster.features.environment.builder import EnvironmentBuilder
from sshcluster.features.environment.lock import Platform, minor_of
from tests.lab.fixtures import ROOT
from tests.lab.hosts import CACHE
from tests.lab.indexes import answers, bare_cluster, on_every_node, write_wheel
from tests.lab.way_out import way_out

KEPT = CACHE / "projects"
UV = [find_uv_bin()]


@dataclass(frozen=True)
class Project:
    repository: str
    tool: str
    file: str
    commit: str
    imports: str = ""  # if it is shipped too
    more_files: dict = field(default_factory=dict)  # each with its commit
    python: str = "3.12"  # for Poetry itself, and for the usual tool where we refuse the project
    # Matches the lines that need GitHub, another conda channel, or a version that a cache lacks.
    unreachable: str = ""

    @property
    def setting(self):
        if self.tool == "conda":
            return {"conda": self.file}
        return {"requirements": self.file} if self.file.endswith(".txt") else {"project": "."}


PROJECTS = [
    Project(**each)
    for each in tomli.loads((ROOT / "scripts/benchmarks/projects.toml").read_text())["projects"]
]


def lay_out(project, folder):
    for name, commit in {project.file: project.commit, **project.more_files}.items():
        if not (kept := KEPT / project.repository / commit / name).exists():
            url = f"https://raw.githubusercontent.com/{project.repository}/{commit}/{name}"
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_bytes(urllib.request.urlopen(url, timeout=60).read())
        text = kept.read_text()
        if os.environ.get("STAND_INS") and project.unreachable:
            text = re.sub(rf"(?m)^\W*({project.unreachable})\s*([#=\"].*)?\n", "", text)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for name in project.more_files:  # a member of a workspace needs some code to be built
        package = (folder / name).parent
        (module := package / "src" / package.name.replace("-", "_")).mkdir(parents=True)
        (module / "__init__.py").touch()
    if project.file == "setup.py":
        (folder / project.repository.partition("/")[2].lower()).mkdir()
    if project.tool == "poetry":  # so that both follow one lock
        if not (lock := KEPT / project.repository / project.commit / "poetry.lock").exists():
            poetry(project.python, folder, "lock")
            shutil.copy(folder / "poetry.lock", lock)
        shutil.copy(lock, folder)


class UsualToolError(Exception):
    pass


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    if done.returncode:
        raise UsualToolError((done.stdout + done.stderr)[-1500:])
    return done.stdout


def conda_program(name, spec):
    if not (prefix := KEPT / spec).exists():
        create = ROOT / "scripts/conda_create.py"
        run(sys.executable, create, prefix, CACHE / "conda-downloads", spec)
    return prefix / "bin" / name


def python_of(minor):
    return conda_program("python", f"python={minor}")


def poetry(minor, folder, *arguments):
    python = python_of(minor)
    tool = ["tool", "run", f"--python={python}", "poetry"]
    variables = {**os.environ, "PATH": f"{python.parent}:{os.environ['PATH']}"}
    # As Poetry does for the older locks that these projects have.
    variables["POETRY_INSTALLER_RE_RESOLVE"] = "true"
    return run(*UV, *tool, *arguments, cwd=folder, env=variables, timeout=1200)


def pins(text):
    return {
        canonicalize_name(n): v for n, v in re.findall(r"^[ +]*([\w.-]+)==([^\s;]+)", text, re.M)
    }


def by_uv(project, folder, python, more="", builds=False):
    (extra := folder / "more.in").write_text(more)
    options = [f"--python={python_of(python)}", "--output-file=usual.txt"]
    (folder / "usual.txt").unlink(missing_ok=True)
    found = pins(run(*UV, "pip", "compile", project.file, extra, *options, cwd=folder))
    if builds:
        build_sources(found, folder, python)
    return found


def build_sources(versions, folder, python):
    """Installs those that have no wheel, with this machine's compiler."""
    options = ["--no-deps", f"--python={python_of(python)}"]
    asked = "\n".join(map("==".join, versions.items()))
    pylock = run(*UV, "pip", "compile", "-", "--format=pylock.toml", *options, input=asked)
    for each in tomli.loads(pylock)["packages"]:
        if "wheels" not in each:
            pin = f"{each['name']}=={each['version']}"
            run(*UV, "pip", "install", pin, f"--target={folder / 'built'}", *options)


def by_poetry(project, folder, python, more="", builds=False):
    said = poetry(python, folder, "install", "--dry-run", "--only=main", "--no-root")
    installed = re.findall(r"Installing (\S+) \((\S+)\)$", said, re.M)
    assert installed
    (folder / "exported.txt").write_text("\n".join(map("==".join, installed)))
    exported = Project(project.repository, "uv", "exported.txt", "")
    return by_uv(exported, folder, python, more, builds)


def by_conda(project, folder, python, more="", builds=False):
    """As `conda env create` does it: conda's packages, and then the `pip:` list on top of them."""
    listed = yaml.safe_load((folder / project.file).read_text())
    specs = [each for each in listed["dependencies"] if isinstance(each, str)]
    pip = [one for each in listed["dependencies"] if isinstance(each, dict) for one in each["pip"]]
    channels = [f"--channel={each}" for each in listed.get("channels", ["conda-forge"])]
    prefix = folder / "prefix"
    mamba = [
        conda_program("micromamba", "micromamba"),
        f"--root-prefix={KEPT / 'mamba'}",
        "--no-rc",
    ]
    if not prefix.exists():
        run(*mamba, "create", "-y", "-p", prefix, *channels, *specs, f"python={python}")
    records = (json.loads(file.read_text()) for file in prefix.glob("conda-meta/*.json"))
    found = {f"conda:{each['name']}": each["version"] for each in records}
    if asked := [*pip, *more.split()]:
        argv = [*UV, "pip", "install", "--dry-run", f"--python={prefix}/bin/python", *asked]
        done = subprocess.run(argv, capture_output=True, text=True)
        if done.returncode:
            raise UsualToolError(done.stderr[-1500:])
        # pip, which conda runs, keeps what is installed even if it says it needs another Python.
        site = map(str, prefix.glob("lib/python3.*/site-packages"))
        kept = {
            canonicalize_name(each.name)
            for each in metadata.distributions(path=list(site))
            if found["conda:python"] not in SpecifierSet(each.metadata["Requires-Python"] or "")
        }
        found |= {name: version for name, version in pins(done.stderr).items() if name not in kept}
    return found


USUAL = {"uv": by_uv, "poetry": by_poetry, "conda": by_conda}


def differences(ours, theirs):
    def is_same(name):
        if name.startswith("conda:"):
            return ours.get(name) == theirs[name]
        return name in ours and Version(ours[name]) == Version(theirs[name])

    return {name: (ours.get(name), theirs[name]) for name in theirs if not is_same(name)}


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.repository)
def test_the_lock_is_the_usual_tools(project, tmp_path, request):
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    lay_out(project, tmp_path)
    usual = USUAL[project.tool]
    paths = {key: str(tmp_path / name) for key, name in project.setting.items()}
    notes = []
    spec = EnvironmentSpec(str(tmp_path / "pylock.toml"), **paths)
    builder = EnvironmentBuilder(spec, 900, warn=lambda message, _: notes.append(message))
    glibc = tuple(map(int, os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")))
    try:
        lock = builder.lock(Platform("x86_64", glibc, cpu_level=3), False, lambda: None)
    except HostError as error:
        print(f"\n{project.repository}: refused: {error.message}", *error.output, sep="\n    ")
        added = "ray[default]" if error.message.startswith("once Ray is added") else ""
        with pytest.raises(UsualToolError) as theirs:
            usual(project, tmp_path, project.python, added, builds=True)
        print(f"  {project.tool} fails too{' with Ray' if added else ''}:", theirs.value)
        return

    python = minor_of(lock.python)
    ours = {each["name"]: each["version"] for each in lock.packages if "version" in each}
    ours |= {f"conda:{each['name']}": each["version"] for each in lock.conda}
    theirs = usual(project, tmp_path, python)
    other = differences(ours, theirs)
    print(f"\n{project.repository}: Python {python}, {len(theirs)} packages", *notes, sep="\n    ")
    if other:
        print(f"  other than {project.tool}'s, as (ours, theirs): {other}")
        with_ray = usual(project, tmp_path, python, "ray[default]")
        assert differences(ours, {name: with_ray[name] for name in other if name in with_ray}) == {}


def ship(lab, setting, imports):
    cluster = bare_cluster(lab, 1, **setting)
    cluster.file = "project/cluster.yaml"
    cluster.config["auth_mode"] = "token"  # Python 3.10's newest Ray has to be told
    cluster.settings["timeouts"] = {"setup": 3000}
    with way_out(lab) as variables:
        cluster.run("up", env=variables, seconds=3000)
    expression = f"[__import__(name).__file__ for name in {imports.split()}]"
    cluster.head.write("lab", "imports.py", on_every_node(expression))
    said = cluster.start("exec", "python imports.py").finish(0).stdout
    assert all("/sshcluster/environments/" in path for path in answers(said)["w1"])


@pytest.mark.parametrize(
    "project", [each for each in PROJECTS if each.imports], ids=lambda project: project.repository
)
def test_it_is_shipped_to_bare_hosts(lab, project):
    lab.laptop.write("ada", "project/README.md", "")
    lay_out(project, lab.laptop.home("ada") / "project")
    ship(lab, project.setting, project.imports)


def test_compiled_packages_that_need_swig_or_an_mpi_are_shipped(lab):
    packages = ["box2d-py==2.3.5", "mpi4py", "--no-binary mpi4py"]
    ship(lab, {"packages": packages, "python": "3.11"}, "Box2D mpi4py.MPI")


def test_deepspeed_is_built_on_the_head(lab):
    """Its build tries the compiler. An empty torch stands in for the gigabytes of the real one."""
    lab.laptop.write("ada", "project/README.md", "")
    write_wheel(lab.laptop.home("ada") / "project/wheels", "torch", {}, version="99")
    ship(lab, {"packages": ["-f wheels", "deepspeed==0.16.4"]}, "ray")
