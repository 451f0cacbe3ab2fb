"""`submit`."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from sshcluster.cli.invocation import Invocation
from sshcluster.cli.jobs import fetch_filter, fetch_job, follow_job
from sshcluster.cli.render import printable, tell
from sshcluster.cluster.engine.parallel import ONCE, on_one
from sshcluster.cluster.run import Run
from sshcluster.commands import submit
from sshcluster.commands.job_access import JobPorts
from sshcluster.features.jobs.project.files import shebang
from sshcluster.features.jobs.project.request import Settings, make_needs, make_request
from sshcluster.features.jobs.project.runtime_env import read_runtime_env
from sshcluster.features.jobs.project.variables import as_setting, read_variables


def is_cluster_file(word: str, is_alone: bool) -> bool:
    """Whether the first argument is FILE, which may be left out."""
    name = word.lower()
    path = Path(word)
    if name.endswith((".yaml", ".yml")) or not path.is_file():
        return name.endswith((".yaml", ".yml")) or not (is_alone or name.endswith((".py", ".sh")))
    if name.endswith((".py", ".sh", ".bash")) or shebang(path):
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return not is_alone or bool(re.search(rb"""\bhead_ip["']?\s*:""", file.read(1 << 20)))
    return not is_alone


def submit_job(
    call: Invocation,
    script: str | None,
    words: Sequence[str],
    working_dir: str | None,
    detach: bool,
    fetch: bool,
    to: str,
    ports: Sequence[int],
    include: Sequence[str],
    exclude: Sequence[str],
    **settings: Any,
) -> int:
    if detach and (call.stop or fetch):
        flag = "--stop" if call.stop else "--fetch"
        raise click.UsageError(f"{flag} has to wait for the job to end.")
    if detach and ports:
        raise click.UsageError("-p lasts only as long as this command. Give it to `jobs --follow`.")
    container = call.spec.head.container
    only = fetch_filter(fetch, include, exclude)
    asked = make_request(
        script, words, working_dir, _settings(call, **settings), call.spec.data.entries
    )

    def work(run: Run) -> int:
        job = submit.new_id(asked.name)
        tunnels = on_one(run.head, "submit", lambda: JobPorts(run, ports), ONCE)
        request = submit.prepare(run, job, asked, lambda line: tell(printable(line)))
        call.json_fields["job"] = {"id": job}
        call.may_stop = False
        submit.start(run, job, request)
        if request.settings.needs or request.settings.after:
            tell(f"Job {job} is in the queue.")
        if detach:
            tell(f"`sshcluster jobs --follow {job}` shows its output.")
            if not call.as_json:
                click.echo(job)
            return 0
        code = follow_job(call, run, job, tunnels)
        # `down` removes a container, and all that is in it.
        call.may_stop = not container
        if fetch or (call.stop and container):
            call.may_stop |= fetch_job(call, run, job, to, only)
        else:
            tell(f"`sshcluster jobs --fetch {job}` brings its outputs here.")
        return code

    return call.run_work(work)


def _settings(
    call: Invocation,
    env: Sequence[str],
    env_file: Sequence[str],
    runtime_env: str | None,
    runtime_env_json: Any,
    retries: int,
    retry_failed: bool,
    name: str | None,
    after: Sequence[str],
    **needs: Any,
) -> Settings:
    if runtime_env and runtime_env_json:
        raise click.UsageError("Choose one of --runtime-env and --runtime-env-json.")
    return Settings(
        read_variables(map(as_setting, env), env_file),
        read_runtime_env(runtime_env or runtime_env_json),
        make_needs(**needs, hosts=call.named_nodes()),
        retries,
        retry_failed,
        name,
        after,
    )
