"""An ordinary project on the laptop, and a search for its secret."""

import json
import tarfile

from tests.lab.hosts import poll

SECRET = """s3cr3t 'a' "b" $HOME ${USER} `id` \\n"""
_QUOTED = SECRET.replace("\\", "\\\\").replace('"', '\\"')
_TRAIN = """
import json, os, socket, sys, ray
from importlib.metadata import version
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

def look():
    import mylib
    return socket.gethostname(), [mylib.ANSWER, version("my-lib"), os.environ.get("API_KEY")]

def main():
    ray.init(logging_level="error")
    task, alive = ray.remote(num_cpus=0)(look), [n["NodeID"] for n in ray.nodes() if n["Alive"]]
    seen = ray.get([task.options(scheduling_strategy=On(node, False)).remote() for node in alive])
    host, driver = look()
    with open("result.json", "w") as file:
        json.dump({**dict(seen), "driver": driver, "on": host, "words": sys.argv[1:]}, file)

if __name__ == "__main__":
    main()
"""
FILES = {
    "pyproject.toml": """
[project]
name = "my-lib"
version = "1.2"
dependencies = ["ray", "Requests>=2", "humanize", "pywin32; sys_platform == 'win32'"]
scripts = {my-train = "mylib.train:main"}
""",
    "src/mylib/__init__.py": "ANSWER = 42",
    "src/mylib/train.py": _TRAIN,
    "train.py": "from mylib.train import main\nmain()",
    "run.sh": '#!/usr/bin/env bash\r\nset -e\r\nmy-train "$@"\r\n',
    ".env": f'# keys\r\nexport API_KEY="{_QUOTED}"\r\n',
    ".gitignore": "data/\n.env\n",
    "data/samples": "x" * 3_000_000,
}
# The mark is put together here, so that this command line does not hold it.
_SEARCH = """
mark=s3; mark+=cr3t
while sleep 0.05; do grep -ahosf <(echo "$mark") /proc/[0-9]*/cmdline; done
"""


def write_project(lab):
    for name, text in FILES.items():
        lab.laptop.write("ada", f"project/{name}", text)


def assert_ran_everywhere(cluster, result, words, on="head"):
    seen = [42, "1.2", SECRET]
    expected = {**dict.fromkeys([*cluster.names, "driver"], seen), "on": on, "words": words}
    assert json.loads(result.read_text()) == expected


class SecretSearch:
    """Reads every command line on the nodes, twenty times a second, as another user could."""

    def __init__(self, cluster):
        self._cluster = cluster
        for host in cluster.hosts:
            host.start(f"exec >found; {_SEARCH}", "bob")

    def assert_not_found(self):
        cluster, laptop = self._cluster, self._cluster.lab.laptop
        assert [(host.home("bob") / "found").read_text() for host in cluster.hosts] == [""] * len(
            cluster.hosts
        )
        cluster.run("logs", "--archive", "report.tar.gz")
        with tarfile.open(laptop.home("ada") / "report.tar.gz") as archive:
            texts = {member.name: archive.extractfile(member).read() for member in archive}
        assert any("runtime_env_agent" in name for name in texts)
        texts |= {p: p.read_bytes() for p in laptop.home("ada").glob(".local/state/*/logs/*/*")}
        assert [name for name, text in texts.items() if b"s3cr3t" in text] == []
        for host in cluster.hosts:
            assert host.sh("grep -rls s3cr3t /tmp /home/lab; true", "bob") == ""
            # The search itself works.
            host.start(["bash", "-c", "sleep 1; true", "s3cr3t"])
        poll(lambda: all((h.home("bob") / "found").read_text() for h in cluster.hosts), "the bait")


def python_with(lab, ray, program):
    """The operator's Python, with sshcluster and this Ray."""
    [packages] = lab.product.glob("lib/*/site-packages")
    lab.laptop.write(
        "ada", "program.py", f"import sys; sys.path.append({str(packages)!r})\n{program}"
    )
    return lab.laptop.sh(["env", "-C", "project", ray / "bin/python", "../program.py"], "ada")
