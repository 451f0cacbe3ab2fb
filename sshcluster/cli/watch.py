"""`watch`: one line for each event, the user's hook, and a systemd unit."""

import contextlib
import os
import sys
import threading
import time
from dataclasses import replace
from typing import Any

import click

from sshcluster.base import quoting
from sshcluster.base.events import Event, Notice, Operator
from sshcluster.base.model import ClusterSpec, Outcome, Report
from sshcluster.cli import render
from sshcluster.cli.invocation import Invocation
from sshcluster.cli.run_log import run_logged
from sshcluster.cluster.event_hook import EventHook
from sshcluster.cluster.run import Command, Run
from sshcluster.commands.features import FEATURES
from sshcluster.commands.watch import Watcher
from sshcluster.config.cluster_file import load

_UNIT = """\
# Save as ~/.config/systemd/user/sshcluster-watch.service, then run:
#   systemctl --user enable --now sshcluster-watch && loginctl enable-linger
# `sshcluster down` ends it; start it again after the next `up`. It needs a key with no passphrase.
[Unit]
Description=Keep a Ray cluster whole

[Service]
WorkingDirectory={folder}
ExecStart={command}
Restart=on-failure
RestartSec=30
RestartPreventExitStatus=2
SuccessExitStatus=130
# Ray may have been started on this very machine, and has to outlive the watch.
KillMode=process

[Install]
WantedBy=default.target
"""


def watch(call: Invocation, restart_head: bool, on_event: str | None, print_unit: bool) -> Outcome:
    path = os.path.abspath(call.path)
    overrides = call.overrides
    as_json = call.as_json
    stamp = _stamp(path)
    first = load(path, overrides)
    if print_unit:
        flags = [flag for flag, on in (("--json", as_json), ("--restart-head", restart_head)) if on]
        named = {"--on-event": on_event, "--cluster-name": overrides.cluster_name}
        flags += [f"{flag}={value}" for flag, value in named.items() if value]
        command = quoting.for_systemd([sys.executable, "-m", "sshcluster", "watch", path, *flags])
        folder = overrides.folder or os.getcwd()
        click.echo(_UNIT.format(folder=folder.replace("%", "%%"), command=command), nl=False)
        return Outcome.OK
    render.show_findings(first.warnings)
    announcer = _Announcer(first.name, as_json)
    rejections: dict[Any, Any] = {}

    def with_flags(spec: ClusterSpec) -> ClusterSpec:
        announcer.command = on_event or spec.watch.on_event
        return replace(spec, watch=replace(spec.watch, restart_head=True)) if restart_head else spec

    def reload() -> ClusterSpec | None:
        nonlocal stamp
        before = stamp
        stamp = _stamp(path)
        return None if stamp == before else with_flags(load(path, overrides))

    def look(spec: ClusterSpec, command: Command) -> Report:
        return Run(spec, Operator(rejections=rejections), FEATURES).conclude(command)

    def show(event: Event) -> None:
        if call.verbose:
            render.tell(f"{event.host}  {event.text}")

    def repair(spec: ClusterSpec, command: Command) -> Report:
        return run_logged("repair", spec, command, Operator(show, rejections=rejections))[0]

    outcome = Watcher(with_flags(first), announcer.announce, look, repair, reload).run()
    if outcome is Outcome.OK:
        announcer.hook.finish()
    return outcome


def _stamp(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        about = os.stat(path)
        return about.st_mtime_ns, about.st_size
    return None


class _Announcer:
    def __init__(self, cluster: str, as_json: bool) -> None:
        self.command: str | None = None
        self.hook = EventHook(
            cluster, lambda why: render.tell(f"warning: the --on-event command failed: {why}")
        )
        self._as_json = as_json
        self._printing = threading.Lock()

    def announce(self, notice: Notice) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%S%z")
        message = " ".join((notice.message + notice.advice).split())
        with self._printing, contextlib.suppress(OSError):
            if self._as_json:
                fields = {"event": notice.event, "host": notice.host, "message": message}
                render.show_json(notice.report, time=now, **fields)
            else:
                where = f"{notice.host}: " if notice.host else ""
                click.echo(f"{now} {notice.event} {where}{message}")
        if self.command:
            self.hook.send(self.command, notice.event, notice.host or "", message)
