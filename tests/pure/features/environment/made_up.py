"""A machine whose indexes and channel are folders of made-up packages."""

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from dataclasses import replace

from sshcluster.base.model import EnvironmentSpec
from sshcluster.features.environment.builder import EnvironmentBuilder
from sshcluster.features.environment.lock import Gpu, Platform

NODES = Platform("x86_64", (2, 28))
# A build backend in the package itself, so that no index has to serve one.
_BACKEND = """
import os, subprocess, zipfile

def build_wheel(folder, *_, **__):
    {step}
    name = "{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("{name}.py", "")
        wheel.writestr("{name}-{version}.dist-info/METADATA", {metadata!r})
        wheel.writestr("{name}-{version}.dist-info/WHEEL", {wheel!r})
        wheel.writestr("{name}-{version}.dist-info/RECORD", "")
    return name
"""
_WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
COMPILES = "subprocess.run([os.environ.get('CC', 'cc'), '--version'], check=True)"


def source_package(name, version, step="pass", requires=()):
    """`step` is a line of Python that its build runs."""
    about = {"name": name, "version": version, "metadata": metadata(name, version)}
    return {
        "backend.py": _BACKEND.format(step=step, wheel=_WHEEL, **about),
        "pyproject.toml": f"""
            project = {{name = "{name}", version = "{version}"}}
            [build-system]
            requires = {list(requires)}
            build-backend = "backend"
            backend-path = ["."]""",
    }


def metadata(name, version, needs=()):
    lines = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {each}" for each in needs)])


def write_tar(path, mode, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            member.mode = 0o755
            archive.addfile(member, io.BytesIO(text.encode()))


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Index:
    def __init__(self, folder):
        self.folder = folder
        self.url = folder.as_uri()

    def wheel(self, name, version, *needs, tag="py3-none-any"):
        stem = f"{name.replace('-', '_')}-{version}"
        path = self.folder / name / f"{stem}-{tag}.whl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", metadata(name, version, needs))
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
            wheel.writestr(f"{stem}.dist-info/WHEEL", _WHEEL)
            wheel.writestr(f"{name}/origin", self.url)  # so that each index's file has its own hash
        return self._list(path)

    def sdist(self, name, version, step="pass", files=None, requires=()):
        path = self.folder / name / f"{name}-{version}.tar.gz"
        files = source_package(name, version, step, requires) | (files or {})
        files["PKG-INFO"] = metadata(name, version)
        write_tar(path, "w:gz", {f"{name}-{version}/{each}": files[each] for each in files})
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

    def add(self, name, version, files=None, build="0", number=0, depends=()):
        record = {"name": name, "version": version, "build": build, "build_number": number}
        record |= {"subdir": "linux-64", "depends": depends}
        paths = [{"_path": each, "path_type": "hardlink"} for each in files or ()]
        info = {
            "info/index.json": json.dumps(record),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        }
        path = self.folder / f"linux-64/{name}-{version}-{build}.tar.bz2"
        write_tar(path, "w:bz2", info | (files or {}))
        self._records[path.name] = record | {"sha256": sha256(path)}
        path.with_name("repodata.json").write_text(json.dumps({"packages": self._records}))

    def add_python_package(self, name, version):
        site = "lib/python3.12/site-packages"
        about = {f"{site}/{name}-{version}.dist-info/METADATA": metadata(name, version)}
        self.add(name, version, about | {f"{site}/{name}/from_conda.py": ""})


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
            program = f'#!/bin/sh\nexec {sys.executable} "$@"'
            self.channel.add("python", version, {"bin/python": program})
        self.channel.add("zstd", "1.5")
        self.notes = []

    def write(self, files, folder="."):
        for name, text in files.items():
            (path := self.folder / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def spec(self, **settings):
        for form in settings.keys() & {"requirements", "project", "conda"}:
            settings[form] = str(self.folder / settings[form])
        return EnvironmentSpec(str(self.folder / "pylock.toml"), **settings)

    def builder(self, **settings):
        spec = self.spec(**settings)
        return EnvironmentBuilder(spec, 60, warn=lambda message, _: self.notes.append(message))

    def lock(self, files, extras=(), nodes=NODES, **settings):
        self.write(files)
        gpus = (Gpu("w1", nodes.cuda),) if nodes.cuda else nodes.gpus
        unasked = replace(nodes, cuda="", gpus=None)
        return self.builder(extras=extras, **settings).lock(unasked, False, lambda: gpus)

    def save(self, lock):
        lock.save(self.folder / "pylock.toml")
        return lock

    def paths_in(self, lock, **settings):
        """Of its environment, as a dry run builds it."""
        bundle = self.builder(**settings).bundle(lock.name, lambda: lock, lambda *_: None)
        paths = (entry.path.decode() for entry in bundle.entries)
        return {path.removeprefix("lib/python3.12/site-packages/") for path in paths}


def chosen(lock):
    """Each package but our own two, with its version and the index that it is from."""
    return {
        each["name"]: (each.get("version"), "private" if "/private/" in str(each) else "public")
        for each in lock.packages
        if each["name"] not in ("ray", "pip")
    }
