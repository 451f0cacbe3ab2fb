"""A lab's cgroups. They all lie in one of its own, below the cgroup that the tests were given."""

from pathlib import Path

UNIFIED = ""  # version 2, which /proc/self/cgroup lists with no controller


def ours(controller):
    """The folder of this process's cgroup, or None if the machine has no such hierarchy."""
    memberships = (line.split(":", 2) for line in _lines("/proc/self/cgroup"))
    paths = [Path(path) for _, names, path in memberships if controller in names.split(",")]
    for fields in map(str.split, _lines("/proc/self/mountinfo")):
        kind = fields[-3]
        in_version_1 = kind == "cgroup" and controller in fields[-1].split(",")
        is_wanted = kind == "cgroup2" if controller == UNIFIED else in_version_1
        root = fields[3]
        if is_wanted and paths and paths[0].is_relative_to(root):
            return Path(fields[4], paths[0].relative_to(root))
    return None


def of_lab(name):
    """By controller, for the hierarchies that tests use. None of them is made yet."""
    parents = {controller: ours(controller) for controller in (UNIFIED, "cpu", "memory", "pids")}
    assert parents[UNIFIED], "the test hosts need cgroup version 2 to be mounted"
    return {key: parent / f"sshcluster-{name}" for key, parent in parents.items() if parent}


def joining(cgroup):
    """Words in front of a command, which then runs in that cgroup under the same pid."""
    return ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', str(cgroup)]


def _lines(path):
    return Path(path).read_text().splitlines()
