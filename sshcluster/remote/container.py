"""Ray in a docker or podman container, reached through the host's shell.

A changed container is made under a spare name first, so that the running cluster survives a bad
image or a failed pre-flight.
"""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sshcluster import quoting
from sshcluster.digest import digest
from sshcluster.errors import HostError, TransientError
from sshcluster.model import Container, Mount, Timeouts
from sshcluster.remote.link import Pipe
from sshcluster.remote.login_shell import in_login_shell
from sshcluster.remote.runtime import Runtime
from sshcluster.remote.shell import Result, Shell

CLUSTER_LABEL = "sshcluster.cluster"
SETTINGS_LABEL = "sshcluster.settings"

# Ray gives the object store 30% of free memory, up to 200 GB; a tenth more is head room.
_SHM_SIZE = (
    "--shm-size=$(awk '/MemAvailable/ {k = $2 * 0.33; printf \"%dk\", (k > 2e8 ? 2e8 : k)}' "
    "/proc/meminfo)"
)
_ENGINE_ENV = """
engine=$(type -P {engine}) && [ -x "$engine" ] || exit 127
printf '\\0found:%s\\0' "$engine"
env -0 | grep -zE '^(DOCKER_|CONTAINERS?_|XDG_RUNTIME_DIR=|PATH=)'
"""


@dataclass(frozen=True)
class _Found:
    id: str
    running: bool
    cluster: str | None
    settings: str | None


class ContainerLink:
    def __init__(self, host: Shell, engine: str, container: str) -> None:
        self._host = host
        self._link = host.link()
        self._exec = f"exec {engine} exec"
        self._container = quoting.quote(container)

    def spawn(self) -> Pipe:
        pipe = self._link.spawn()
        pipe.write(
            f"{self._exec} -i {self._container} {quoting.join(quoting.BOOTSTRAP)}\0".encode()
        )
        return pipe

    def spawn_sftp(self) -> Pipe:
        raise OSError("a container has no SFTP server, so its image needs rsync")

    def dial(self, host: str, port: int) -> Pipe:
        return self._link.dial(host, port)  # it shares the host's network

    def terminal(self, script: str) -> list[str]:
        inside = quoting.armoured(script)
        return self._link.terminal(f'{self._exec} -it -e "TERM=$TERM" {self._container} {inside}')

    def close(self) -> None:
        self._host.forget(self._link)


class ContainerRuntime(Runtime):
    def __init__(self, host: Shell, container: Container, cluster: str, timeouts: Timeouts) -> None:
        super().__init__(host)
        self._container = container
        self._cluster = cluster
        self._timeouts = timeouts
        self._spare_name = f"{container.name}-sshcluster-next"
        self._engine_command: str | None = None
        self._shells: dict[str, Shell] = {}
        self._upcoming: _Found | None = None
        self._staging: str | None = None

    def current(self) -> Shell | None:
        found = self._find(self._container.name) if self._engine(required=False) else None
        return self._shell(found) if found and found.running else None

    def upcoming(self) -> Shell | None:
        self._engine()
        return self._shell(self._upcoming) if self._upcoming else self.current()

    @property
    def place(self) -> str:
        return self._upcoming.id if self._upcoming else ""

    def landing_path(self, mount: Mount) -> str:
        if self._staging is None:
            # Not in the home: a root daemon may be unable to read one that is on NFS.
            script = (
                "d=/var/tmp/sshcluster-$UID; mkdir -pm 700 $d && [ -O $d -a ! -L $d ] && echo $d"
            )
            made = self._checked(
                self.host.run(script, self._timeouts.probe), "no folder for its mounts"
            )
            self._staging = f"{made.lines[-1]}/{self._container.name}"
        return f"{self._staging}/{digest(mount.target, length=16)}"

    def prepare(
        self, mounts: Sequence[Mount], may_replace: bool, say: Callable[[str], None]
    ) -> None:
        container = self._container
        self._engine()
        running = self._find(container.name)
        if running and running.running and not may_replace:
            self._upcoming = running
            return
        image = self._image(say)
        options = [*self._mount_options(mounts, image), "-e LC_ALL=C.UTF-8 -e LANG=C.UTF-8"]
        options += container.run_options
        written = " ".join(container.run_options)
        if container.size_shm and not re.search(r"--shm-size|--ipc[= ]host", written):
            options.append(_SHM_SIZE)
        if container.detect_gpus and not re.search(r"--runtime|--gpus|nvidia\.com/gpu", written):
            options += self._gpu_options()
        settings = digest(image["Id"], *options, length=16)
        for found in (running, self._find(self._spare_name)):
            if found and found.running and found.settings == settings:
                self._upcoming = found
                return
        say("creating the container")
        self._remove(self._spare_name)
        labels = [
            f"--label={CLUSTER_LABEL}={self._cluster}",
            f"--label={SETTINGS_LABEL}={settings}",
        ]
        start = quoting.join(
            [container.engine, "run", "--rm", "-d", "-it", f"--name={self._spare_name}", *labels]
        )
        # run_options are shell text in Ray too: they may hold variables and several words.
        command = f"{start} {' '.join(options)} --net=host {quoting.quote(container.image)} bash"
        result = self.host.run(in_login_shell(command, {}), self._timeouts.start)
        self._checked(result, "the container does not start")
        self._upcoming = self._find(self._spare_name)
        if not (self._upcoming and self._upcoming.running):
            fix = "Its entry point must run the `bash` that it is given."
            raise HostError("container", "the container ends as soon as it starts", fix)

    def switch(self) -> None:
        name = self._container.name
        old = self._find(name)
        if self._upcoming and not (old and old.id == self._upcoming.id):
            self._remove(name)
            self._checked(
                self._run("rename", self._upcoming.id, name), "the container cannot be renamed"
            )

    def shut_down(self) -> None:
        for name in (
            (self._container.name, self._spare_name) if self._engine(required=False) else ()
        ):
            self._remove(name)

    def _engine(self, required: bool = True) -> str | None:
        """The command for docker, with what a login shell adds, such as DOCKER_HOST."""
        engine = self._container.engine
        if self._engine_command is None:
            result = self.host.run(
                in_login_shell(_ENGINE_ENV.format(engine=engine), {}), self._timeouts.probe
            )
            if result.status == 0:
                path, *variables, _ = (
                    result.output.decode(errors="replace").split("\0found:")[1].split("\0")
                )
                self._engine_command = quoting.join(["env", *variables, path])
            elif required:
                raise HostError(
                    "container",
                    f"{engine} is not installed",
                    "Install it, by hand or in initialization_commands.",
                )
        return self._engine_command

    def _run(self, *arguments: str, timeout: float | None = None) -> Result:
        return self.host.run(
            f"{self._engine()} {quoting.join(arguments)}", timeout or self._timeouts.probe
        )

    def _checked(self, result: Result, problem: str) -> Result:
        if result.status == 0:
            return result
        said, engine = "\n".join(result.lines), self._container.engine
        if re.search(r"permission denied.*(socket|\.sock)", said, re.I):
            problem, fix = f"this user may not use {engine}", "Add the user to the docker group."
        elif "Cannot connect to" in said:
            fix = f"Start it: sudo systemctl start {engine}."
            raise TransientError(
                "container", f"{engine}'s daemon is not running", fix, result.lines[-2:]
            )
        else:
            fix = "Check the `docker:` section against the output."
        raise HostError("container", problem, fix, result.lines[-5:])

    def _inspect(self, kind: str, name: str) -> Any:
        result = self._run(kind, "inspect", "--format", "found {{json .}}", name)
        if re.search(r"no such|not known", "\n".join(result.lines), re.I) and result.status:
            return None
        lines = self._checked(result, f"the {kind} cannot be inspected").lines
        return json.loads(next(line for line in lines if line.startswith("found "))[6:])

    def _find(self, name: str) -> _Found | None:
        if (about := self._inspect("container", name)) is None:
            return None
        labels = about["Config"].get("Labels") or {}
        owner = labels.get(CLUSTER_LABEL)
        if owner not in (None, self._cluster):
            message = f"the container {name} belongs to the cluster {owner}"
            raise HostError(
                "container", message, "Choose another container_name, or take that cluster down."
            )
        return _Found(
            about.get("Id") or about["ID"],
            about["State"]["Running"],
            owner,
            labels.get(SETTINGS_LABEL),
        )

    def _shell(self, found: _Found) -> Shell:
        def connect() -> ContainerLink:
            return ContainerLink(self.host, self._engine() or "", found.id)

        return self._shells.setdefault(found.id, Shell(connect, self.host.silence))

    def _remove(self, name: str) -> None:
        if found := self._find(name):
            # `stop` would wait ten seconds for bash, which ignores SIGTERM as PID 1.
            self._run("kill", found.id)
            result = self._run("rm", "--force", found.id)
            wait = (
                f"while {self._engine()} container inspect {found.id} &>/dev/null; "
                "do sleep 0.1; done"
            )
            if result.status and not re.search(
                "in progress|no such", "\n".join(result.lines), re.I
            ):
                self._checked(result, "the container cannot be removed")
            self.host.run(wait, self._timeouts.probe)

    def _image(self, say: Callable[[str], None]) -> Any:
        name = self._container.image
        if not self._container.pull and (image := self._inspect("image", name)):
            return image
        say(f"pulling {name}")
        self._checked(
            self._run("pull", name, timeout=self._timeouts.setup),
            f"the image {name} cannot be pulled",
        )
        return self._inspect("image", name)

    def _mount_options(self, mounts: Sequence[Mount], image: Any) -> list[str]:
        home = self._home(image) if any(not m.target.startswith("/") for m in mounts) else "/"
        targets = [os.path.join(home, mount.target.removeprefix("~/")) for mount in mounts]
        return [
            quoting.quote(f"--volume={self.landing_path(mount)}:{target}")
            for mount, target in zip(mounts, targets, strict=True)
        ]

    def _home(self, image: Any) -> str:
        result = self._run(
            "run", "--rm", "--net=none", "--entrypoint=bash", image["Id"], "-c", "echo ~"
        )
        return self._checked(result, "the container does not start").lines[-1]

    def _gpu_options(self) -> list[str]:
        if self.host.run("nvidia-smi -L", self._timeouts.probe).status:
            return []
        if self._container.engine == "podman":
            described = self.host.run(
                "grep -qs nvidia.com/gpu /etc/cdi/* /run/cdi/*", self._timeouts.probe
            )
            return [] if described.status else ["--device=nvidia.com/gpu=all"]
        runtimes = self._run("info", "--format", "{{.Runtimes}}").output
        return ["--runtime=nvidia"] if b"nvidia" in runtimes else []
