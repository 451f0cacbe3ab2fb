"""mirror_indexes.py FOLDER [--long]: copies a little of PyPI and conda-forge for the test hosts."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler
import tomli

TOP, IS_LONG = Path(sys.argv[1]), "--long" in sys.argv
# A CPU, a Python, and what is to be installable there.
WANTED = [
    ("x86_64", "3.12", ["ray[default]", "ujson", "iniconfig", "setuptools", "pip"]),
    ("x86_64", "3.12", ["ray[default]==2.54.0", "iniconfig==2.0.0"]),
    ("aarch64", "3.12", ["ray[default]", "ujson"]),
]
SOURCES = ["evdev"]
if IS_LONG:
    WANTED += [("x86_64", "3.12", SOURCES)]
    WANTED += [("x86_64", "3.11", ["ray[default]", "ujson"]), ("x86_64", "3.14", ["ray[default]"])]
TOOLCHAIN = "gcc=13 gxx gcc_linux-64 gxx_linux-64 binutils make pkg-config sed gawk"
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def download(url, path):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            urllib.request.urlopen(url, timeout=300) as response,
            open(f"{path}.part", "wb") as file,
        ):
            shutil.copyfileobj(response, file)
        Path(f"{path}.part").rename(path)


def wheels(cpu, python, requirements):
    target = [f"--python-version={python}", f"--python-platform={cpu}-manylinux_2_28"]
    target.append("--no-binary=:all:" if requirements is SOURCES else "--only-binary=:all:")
    argv = [
        sys.executable,
        "-m",
        "uv",
        "-q",
        "pip",
        "compile",
        "-",
        "--format=pylock.toml",
        *target,
    ]
    lock = subprocess.check_output(argv, input="\n".join(requirements), text=True)
    for package in tomli.loads(lock)["packages"]:
        for url in (file["url"] for file in package.get("wheels") or [package["sdist"]]):
            yield TOP / "simple" / package["name"] / url.rpartition("/")[2], url


async def conda_records(cpu, python, more):
    glibc = rattler.GenericVirtualPackage(
        rattler.PackageName("__glibc"),
        rattler.Version("2.28" if more else "2.17"),
        rattler.BuildString("0"),
    )
    unix = rattler.GenericVirtualPackage(
        rattler.PackageName("__unix"), rattler.Version("0"), rattler.BuildString("0")
    )
    return await rattler.solve(
        ["conda-forge"],
        [f"python={python}", "zstd", "markupsafe", *more],
        rattler.Gateway(TOP.with_name("conda-downloads") / "index"),
        [SUBDIRS[cpu], "noarch"],
        virtual_packages=[glibc, unix],
    )


def write_page(project):
    links = [f'<a href="{each.name}">{each.name}</a>' for each in project.glob("*.tar.gz")]
    for wheel in project.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            name = min(
                (n for n in archive.namelist() if n.endswith(".dist-info/METADATA")), key=len
            )
            Path(f"{wheel}.metadata").write_bytes(archive.read(name))
        links.append(f'<a href="{wheel.name}" data-core-metadata="true">{wheel.name}</a>')
    (project / "index.html").write_text("\n".join(links))


def main():
    done = TOP / "done"
    if done.exists() and all(repr(each) in done.read_text() for each in WANTED):
        return
    with ThreadPoolExecutor() as pool:
        files = dict(
            pair for found in pool.map(lambda w: list(wheels(*w)), WANTED) for pair in found
        )
    listings = {
        subdir: {"packages": {}, "packages.conda": {}} for subdir in ["noarch", *SUBDIRS.values()]
    }
    for cpu, python, requirements in WANTED:
        more = TOOLCHAIN.split() if requirements is SOURCES else []
        for record in asyncio.run(conda_records(cpu, python, more)):
            files[TOP / "conda-forge" / record.subdir / record.file_name] = record.url
            fields = {
                k: v for k, v in json.loads(record.to_json()).items() if k not in ("url", "channel")
            }
            kind = "packages.conda" if record.file_name.endswith(".conda") else "packages"
            listings[record.subdir][kind][record.file_name] = fields
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(download, files.values(), files))
    for project in (TOP / "simple").iterdir():
        write_page(project)
    for subdir, listing in listings.items():
        text = json.dumps({"info": {"subdir": subdir}, **listing})
        (TOP / "conda-forge" / subdir / "repodata.json").write_text(text)
    done.write_text(repr(WANTED))


main()
os._exit(0)  # rattler's threads can crash a Python that shuts down in the usual way
