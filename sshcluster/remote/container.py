"""Ray in a docker or podman container, reached through the host's shell.

A changed container is made under a spare name first, so that the running cluster survives a bad
image or a failed pre-flight.
"""

import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sshcluster.base import paths, quoting
from sshcluster.base.digest import digest
from sshcluster.base.errors import HostError, TransientError
from sshcluster.base.model import Container, Mount, Timeouts
from sshcluster.base.threads import Deadline
from sshcluster.remote.link import Link, Pipe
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
_FIND_ENGINE = """
engine=$(type -P {engine}) && [ -x "$engine" ] || engine=
printf '\\0engine:%s\\0' "$engine"
env -0 | grep -zE '^(DOCKER_|CONTAINERS?_|XDG_RUNTIME_DIR=|PATH=)'
"""
_SOCKET_IS_FORBIDDEN = """
url=$({engine} context inspect --format '{{{{.Endpoints.docker.Host}}}}')
[ -S "${{url#unix://}}" ] && [ ! -w "${{url#unix://}}" ]
"""
# Not in the home: a root daemon may be unable to read one that is on NFS.
_MAKE_STAGING = f"d={paths.OUTSIDE_HOME}; mkdir -pm 700 $d && [ -O $d -a ! -L $d ] && echo $d"
_FOUND = "found "  # tells an engine's answer from its warnings


@dataclass(frozen=True)
class _Instance:
    id: str
    running: bool
    settings: str | None


class ContainerLink(Link):
    def __init__(self, host: Shell, engine: str, container: str) -> None:
        self._host = host
        self._link = host.link()
        self._exec = f"exec {engine} exec"
        self._container = quoting.quote(container)

    def spawn(self) -> Pipe:
        pipe = self._link.spawn()
        command = f"{self._exec} -i {self._container} {quoting.join(quoting.BOOTSTRAP)}"
        pipe.write(command.encode() + b"\0")
        return pipe

    def spawn_error(self, said: list[str]) -> HostError:
        fix = "Check that its image has bash, and that the engine's `exec` works there."
        return TransientError("container", "its container cannot be entered", fix, said)

    def spawn_sftp(self) -> Pipe:
        raise OSError("a container has no SFTP server, so it and this machine need rsync")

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
        self._engine_command = ""
        self._shells: dict[str, Shell] = {}
        self._upcoming: _Instance | None = None
        self._staging: str | None = None

    def current(self) -> Shell | None:
        found = self._find(self._container.name) if self._may_have_containers() else None
        return self._shell(found) if found and found.running else None

    def upcoming(self) -> Shell | None:
        self._engine()
        return self._shell(self._upcoming) if self._upcoming else self.current()

    @property
    def place(self) -> str:
        return self._upcoming.id if self._upcoming else ""

    def landing_path(self, mount: Mount) -> str:
        if self._staging is None:
            made = self._checked(self.host.run(_MAKE_STAGING), "no folder for its mounts")
            self._staging = f"{made.lines[-1]}/{self._container.name}"
        return f"{self._staging}/{digest(mount.target, length=16)}"

    def prepare(
        self, mounts: Sequence[Mount], may_replace: bool, say: Callable[[str], None]
    ) -> None:
        container = self._container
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
        labels = f"{CLUSTER_LABEL}={self._cluster}", f"{SETTINGS_LABEL}={settings}"
        named = [f"--name={self._spare_name}", *(f"--label={label}" for label in labels)]
        start = f"{container.engine} run --rm -d -it {quoting.join(named)}"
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
            renamed = self._run("rename", self._upcoming.id, name)
            self._checked(renamed, "the container cannot be renamed")

    def shut_down(self) -> None:
        if self._may_have_containers():
            self._remove(self._container.name)
            self._remove(self._spare_name)

    def _may_have_containers(self) -> bool:
        """False for a host that is seen to have neither the engine nor any Ray."""
        if self._find_engine():
            return True
        names = self.host.ask("cat /proc/[0-9]*/comm").lines
        if "bash" in names and not {"raylet", "gcs_server"}.intersection(names):
            return False
        engine = self._container.engine
        message = f"{engine} is not on the PATH, so the Ray on this host cannot be looked at"
        fix = f"Put it on the PATH of a login shell: `ssh HOST bash -lic {engine}` has to find it."
        raise HostError("container", message, fix)

    def _find_engine(self) -> str:
        """The command for docker, with what a login shell adds, such as DOCKER_HOST; or ""."""
        if not self._engine_command:
            script = in_login_shell(_FIND_ENGINE.format(engine=self._container.engine), {})
            result = self.host.run(script)
            answer = result.output.decode(errors="replace").partition("\0engine:")[2]
            if not answer:
                message = "its login files end the shell before any command runs"
                fix = "Remove the `exit` or `exec` that `ssh HOST bash -lixc true` ends with."
                raise HostError("shell", message, fix, result.lines[-5:])
            path, *variables, _ = answer.split("\0")
            self._engine_command = quoting.join(["env", *variables, path]) if path else ""
        return self._engine_command

    def _engine(self) -> str:
        if command := self._find_engine():
            return command
        fix = "Install it, by hand or in initialization_commands."
        raise HostError("container", f"{self._container.engine} is not installed", fix)

    def _run(self, *arguments: str, timeout: float | None = None) -> Result:
        return self.host.run(f"{self._engine()} {quoting.join(arguments)}", timeout)

    def _checked(self, result: Result, problem: str) -> Result:
        if result.status:
            self._exists(self._container.name)  # raises if the engine itself is the cause
            fix = "Check the `docker:` section against the output."
            raise HostError("container", problem, fix, result.lines[-5:])
        return result

    def _exists(self, name: str) -> bool:
        """Only a listing that succeeds shows absence: `inspect` fails alike for every cause."""
        listed = self._run("ps", "--all", "--format", _FOUND + "{{.Names}}")
        if listed.status == 0:
            return _FOUND + name in listed.lines
        engine = self._container.engine
        said = listed.lines[-2:]
        fix = f"Make `{engine} ps` work there."
        if engine == "podman":
            raise TransientError("container", "podman cannot list its containers", fix, said)
        if self.host.ask(_SOCKET_IS_FORBIDDEN.format(engine=self._engine())).status == 0:
            fix = "Add the user to the docker group."
            raise HostError("container", "this user may not use docker", fix, said)
        fix += " If the daemon is stopped: sudo systemctl start docker."
        raise TransientError("container", "docker's daemon does not answer", fix, said)

    def _inspect(self, kind: str, name: str) -> Any:
        """The engine's record of it, or None if it gave none."""
        lines = self._run(kind, "inspect", "--format", _FOUND + "{{json .}}", name).lines
        records = (line.removeprefix(_FOUND) for line in lines if line.startswith(_FOUND))
        return next(map(json.loads, records), None)

    def _find(self, name: str) -> _Instance | None:
        if (about := self._inspect("container", name)) is None:
            if self._exists(name):
                fix = f"Make `{self._container.engine} container inspect {name}` work there."
                raise TransientError("container", "its container cannot be inspected", fix)
            return None
        labels = about["Config"].get("Labels") or {}
        state = about["State"]
        if (owner := labels.get(CLUSTER_LABEL, self._cluster)) != self._cluster:
            message = f"the container {name} belongs to the cluster {owner}"
            fix = "Choose another container_name, or take that cluster down."
            raise HostError("container", message, fix)
        running = state["Running"] or state["Paused"]  # to podman, a paused one is not running
        return _Instance(about.get("Id") or about["ID"], running, labels.get(SETTINGS_LABEL))

    def _shell(self, found: _Instance) -> Shell:
        connect = partial(ContainerLink, self.host, self._engine(), found.id)
        shell = Shell(connect, self.host.silence, self.host.patience)
        return self._shells.setdefault(found.id, shell)

    def _remove(self, name: str) -> None:
        if found := self._find(name):
            # `stop` would wait ten seconds for bash, which ignores SIGTERM as PID 1.
            self._run("kill", found.id)
            said = self._run("rm", "--force", found.id).lines  # fails if --rm is at work already
            deadline = Deadline(self._timeouts.probe)
            while self._exists(name):
                if deadline.passed:
                    fix = f"Make `{self._container.engine} rm --force {name}` work there."
                    raise HostError("container", "the container cannot be removed", fix, said[-5:])
                time.sleep(0.1)

    def _image(self, say: Callable[[str], None]) -> Any:
        name = self._container.image
        if not self._container.pull and (image := self._inspect("image", name)):
            return image
        say(f"pulling {name}")
        pulled = self._run("pull", name, timeout=self._timeouts.setup)
        self._checked(pulled, f"the image {name} cannot be pulled")
        if image := self._inspect("image", name):
            return image
        raise TransientError("container", f"the image {name} cannot be inspected", "Try again.")

    def _mount_options(self, mounts: Sequence[Mount], image: Any) -> Iterator[str]:
        home = "/"
        if not all(mount.target.startswith("/") for mount in mounts):
            bash = ("run", "--rm", "--net=none", "--entrypoint=bash", image["Id"])
            told = self._run(*bash, "-c", "echo ~")
            home = self._checked(told, "the container does not start").lines[-1]
        for mount in mounts:
            target = os.path.join(home, mount.target.removeprefix("~/"))
            yield quoting.quote(f"--volume={self.landing_path(mount)}:{target}")

    def _gpu_options(self) -> list[str]:
        if self.host.run("nvidia-smi -L").status:
            return []
        if self._container.engine == "podman":
            described = self.host.ask("grep -qs nvidia.com/gpu /etc/cdi/* /run/cdi/*")
            return [] if described.status else ["--device=nvidia.com/gpu=all"]
        runtimes = self._run("info", "--format", "{{.Runtimes}}").output
        return ["--runtime=nvidia"] if b"nvidia" in runtimes else []
