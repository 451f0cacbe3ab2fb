"""A job's `sitecustomize`: starts each of its Ray workers again, with the job's variables set.

Some variables are read only as a program loads. The new start also finds the real `sitecustomize`.
"""

import json
import os
import runpy
import sys


def read(pid: str, name: str) -> "list[str]":
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]


def main() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    env = dict(os.environ)
    paths = env.get("PYTHONPATH", "").split(":")
    others = [path for path in paths if os.path.realpath(path) != os.path.dirname(here)]
    if others == paths:
        return
    if os.path.exists(linker := os.path.join(here, "link_data.py")):
        runpy.run_path(linker)["link_for_task"]()
    with open(os.path.join(here, "values.json")) as file:
        values = json.load(file)
    env["PYTHONPATH"] = ":".join(filter(None, [values.pop("PYTHONPATH", ""), *others]))
    nodes = dict(each.partition("=")[::2] for each in read(env["RAY_RAYLET_PID"], "environ"))
    # What differs from the node's was set by a runtime environment, perhaps for this very task.
    env.update({name: value for name, value in values.items() if env.get(name) == nodes.get(name)})
    os.execve(sys.executable, read("self", "cmdline"), env)


main()
