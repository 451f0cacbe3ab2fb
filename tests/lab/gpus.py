"""Stand-ins for nvidia-smi and NVML. The users and processes on the cards are real."""

import shlex
import shutil
import subprocess
from pathlib import Path

from tests.lab.hosts import poll

FOLDER = "/home/cards"
# What Ray calls, as NVML's reference declares it. A handle is a pointer, and 0 is success.
_NVML = r"""
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { *handle = handle; return 0; }
int nvmlDeviceGetName(void *handle, char *name, unsigned room) {
    for (const char *model = "NVIDIA GeForce RTX 3090"; (*name++ = *model++);) {}
    return 0;
}
"""
# Each task holds its card, and does no work on it, for as long as its host has the file `hold`.
JOB = f"""
import json, os, time, ray
ray.init(address="auto", logging_level="error")

@ray.remote(num_cpus=0, num_gpus=1, max_retries=0)
def train():
    visible = os.environ["CUDA_VISIBLE_DEVICES"]
    card = int(visible.removeprefix("GPU-")[0])
    with open(f"{FOLDER}/users/{{card}}.{{os.getpid()}}", "w") as note:
        note.write("5000 0 ray::train")
    while os.path.exists(os.path.expanduser("~/hold")):
        time.sleep(0.1)
    return visible

tasks = [train.remote() for _ in range(int(ray.cluster_resources().get("GPU", 0)))]
print("answers", json.dumps(sorted(ray.get(tasks))))
"""


def uuid(card):
    return f"GPU-{card}a7c1e52-0b3d-4f6e-9a8b-1c2d3e4f5a6b"


class Cards:
    """Three of them, in a folder that is to be put on the PATH."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "users").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("nvidia_smi.sh"), folder / "nvidia-smi")
        for path, mode in (
            (folder, 0o755),
            (folder / "nvidia-smi", 0o755),
            (folder / "users", 0o777),
        ):
            path.chmod(mode)
        self.set()

    def set(self, shell="", **settings):
        lines = [f"{name}={shlex.quote(str(value))}" for name, value in settings.items()]
        (self.folder / "settings").write_text("\n".join([*lines, shell]))
        (self.folder / "settings").chmod(0o644)

    def use(self, card, pid, mib=9000, load=95, program="/opt/venv/bin/python3"):
        (path := self.folder / f"users/{card}.{pid}").write_text(f"{mib} {load} {program}\n")
        path.chmod(0o644)


class HostCards(Cards):
    def __init__(self, host):
        super().__init__(host.home().parent / "cards")
        self._host = host
        library = self.folder / "libnvidia-ml.so.1"
        compiler = ["gcc", "-shared", "-fPIC", "-nostdlib", "-xc", "-", "-o", library]
        subprocess.run(compiler, input=_NVML, text=True, check=True)
        host.at_boot(
            "mount -t tmpfs -o mode=755 none /usr/local && mkdir /usr/local/bin &&"
            f"ln -s {FOLDER}/nvidia-smi /usr/local/bin &&"
            f"echo export LD_LIBRARY_PATH={FOLDER} >>/etc/profile"
        )

    def start_stranger(self, card):
        """Returns a function that ends his process."""
        note = f"echo 9000 95 /opt/venv/bin/python3 >{FOLDER}/users/{card}.$$"
        self._host.start(f"{note}; exec sleep infinity", "bob")
        [pid] = poll(lambda: self._host.pids("sleep", "bob"), "bob's process")
        return lambda: self._host.sh(f"kill {pid}", "bob")

    def start_stranger_at_boot(self, card):
        note = f"echo 9000 95 python >{FOLDER}/users/{card}.$$; exec sleep infinity"
        as_bob = "setsid -f setpriv --reuid=bob --regid=bob --clear-groups"
        self._host.at_next_boot(f"rm -f {FOLDER}/users/*; {as_bob} sh -c '{note}' &>/dev/null")
