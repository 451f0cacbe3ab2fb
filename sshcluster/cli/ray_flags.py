"""The flags of Ray's launcher that have no counterpart of ours, so that its scripts still run."""

import os
from functools import partial

import click

from sshcluster.cli.options import combined, flag

_ignored = partial(click.option, hidden=True, expose_value=False)


def _warn(reason: str, context: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        click.echo(f"warning: {option.opts[0]} has no effect: {reason}.", err=True)


def _set_color(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value in ("true", "false"):
        context.color = context.find_root().color = value == "true"
    if value == "false":
        os.environ["NO_COLOR"] = "1"  # for rich, which draws the live progress


_choice = partial(click.Choice, case_sensitive=False)
logging = combined(
    _ignored("--log-style", type=_choice(["auto", "record", "pretty"])),
    _ignored("--log-color", type=_choice(["auto", "false", "true"]), callback=_set_color),
)
caching = _ignored("--no-config-cache", is_flag=True)  # we keep no cache
starting = combined(logging, caching, flag("--disable-usage-stats", "no_usage_stats", hidden=True))
shells = combined(
    # These two ask for what we always do.
    _ignored("--redirect-command-output", is_flag=True),
    _ignored("--use-login-shells", is_flag=True),
    _ignored(
        "--use-normal-shells",
        is_flag=True,
        callback=partial(_warn, "commands always run in a login shell"),
    ),
)
screen = _ignored(
    "--extra-screen-args",
    callback=partial(_warn, "a job runs in no screen; `sshcluster jobs --follow` shows its output"),
)
