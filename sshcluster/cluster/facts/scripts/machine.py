"""What a process started here may use, and what might end it. Run where Ray would be."""

from __future__ import annotations

import glob
import json
import os
import re
import resource
import subprocess
import sys
from typing import Any, Iterator


def read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def soft_limit(kind: int) -> int | None:
    soft = resource.getrlimit(kind)[0]
    return None if soft == resource.RLIM_INFINITY else soft


def cgroup_folders(controller: str) -> Iterator[str]:
    """Our cgroup and those above it, in version 1 or 2. Ray looks at the topmost only."""
    memberships = [line.split(":", 2) for line in read("/proc/self/cgroup").splitlines()]
    for mount in read("/proc/self/mountinfo").splitlines():
        fields = mount.split()
        root = fields[3]
        point = fields[4]
        kind = fields[-3]
        options = fields[-1].split(",")
        for _, controllers, path in memberships:
            in_v1 = kind == "cgroup" and controller in set(options) & set(controllers.split(","))
            if (in_v1 or (kind == "cgroup2" and not controllers)) and path.startswith(root):
                parts = list(filter(None, path[len(root) :].split("/")))
                for depth in range(len(parts) + 1):
                    yield os.path.join(point, *parts[:depth])


def limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each cgroup that sets a limit."""
    for folder in cgroup_folders(controller):
        words = " ".join(read(os.path.join(folder, name)) for name in files).split()
        if words and all(word.isdigit() for word in words):
            yield [int(word) for word in words]


def cgroup_limits() -> dict[str, Any]:
    memory = [found[0] for found in limits("memory", "memory.max", "memory.limit_in_bytes")]
    memory += map(int, os.environ.get("SSHCLUSTER_MEMORY", "").split())  # granted to our job
    quotas = limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    pids = limits("pids", "pids.max", "pids.current")
    return {
        "cgroup_memory": min(memory, default=None),
        "cpu_quota": min((pair[0] / pair[1] for pair in quotas if len(pair) == 2), default=None),
        "pids": min(pids, key=lambda pair: pair[0] - pair[-1], default=None),
    }


def nvidia_gpus() -> dict[str, Any]:
    """A stuck driver can keep nvidia-smi from dying, so its end is not waited for."""
    try:
        listing = subprocess.Popen(
            ["nvidia-smi", "-L"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        said = listing.communicate(timeout=10)[0]
    except subprocess.TimeoutExpired:
        listing.kill()
        return {"gpu_error": "it hangs"}
    except OSError:
        return {}
    if listing.returncode:
        return {"gpu_error": said.strip().partition("\n")[0] or "no output"}
    # MIG's slices are listed, indented, under their card.
    slices = [card.count("\n  MIG ") for card in re.split(r"^GPU \d", said, flags=re.M)[1:]]
    return {"gpus": len(slices), "mig_devices": sum(n or 1 for n in slices) if any(slices) else 0}


def amd_gpus() -> int:
    """The kernel lists CPUs here too, with no SIMD units."""
    nodes = map(read, glob.glob("/sys/class/kfd/kfd/topology/nodes/*/properties"))
    return sum(bool(re.search(r"^simd_count [1-9]", node, re.M)) for node in nodes)


def main() -> None:
    memory = {k: int(v) * 1024 for k, v in re.findall(r"(\w+): +(\d+)", read("/proc/meminfo"))}
    shm = os.statvfs("/dev/shm") if os.path.isdir("/dev/shm") else None
    machine = {
        "cores": os.cpu_count(),
        "allowed_cores": len(os.sched_getaffinity(0)),
        "memory": memory["MemTotal"],
        "free_memory": memory.get("MemAvailable", memory["MemFree"]),
        "shm": shm.f_blocks * shm.f_frsize if shm else 0,
        "address_space": soft_limit(resource.RLIMIT_AS),
        "threads": soft_limit(resource.RLIMIT_NPROC) if os.getuid() else None,
        "open_files": soft_limit(resource.RLIMIT_NOFILE),
        "open_files_at_login": int(os.environ.get("SSHCLUSTER_OPEN_FILES") or 0),
        "amd_gpus": amd_gpus(),
        **cgroup_limits(),
        **nvidia_gpus(),
    }
    sys.stdout.write("\nsshcluster-answer " + json.dumps({"machine": machine}) + "\n")


main()
