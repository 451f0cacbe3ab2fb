"""The flags of Ray's launcher that have no counterpart of ours, so that its scripts still run."""

import os
from collections.abc import Callable
from typing import Any

import click

from sshcluster.cli.options import F, options


def given(name: str) -> Any:
    """The value of one of these flags. It holds for all that a command does, --start included."""
    context = click.get_current_context(silent=True)
    return context and context.meta.get(f"sshcluster.{name}")


def _option(name: str, warning: str = "", **details: Any) -> Callable[[F], F]:
    def keep(context: click.Context, option: click.Parameter, value: Any) -> None:
        context.meta[f"sshcluster.{name}"] = value
        if value and warning:
            click.echo(f"warning: {name} has no effect: {warning}.", err=True)

    details.setdefault("callback", keep)
    return click.option(name, hidden=True, expose_value=False, **details)


def _set_color(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value in ("true", "false"):
        context.color = context.find_root().color = value == "true"
    if value == "false":
        os.environ["NO_COLOR"] = "1"  # for rich, which draws the live progress


logging: Callable[[Any], Any] = options(
    _option("--log-style", type=click.Choice(["auto", "record", "pretty"], case_sensitive=False)),
    _option(
        "--log-color",
        type=click.Choice(["auto", "false", "true"], case_sensitive=False),
        callback=_set_color,
    ),
)
# We keep no cache.
caching: Callable[[Any], Any] = _option("--no-config-cache", is_flag=True)
starting = options(logging, caching, _option("--disable-usage-stats", is_flag=True))
shells: Callable[[Any], Any] = options(
    # These two ask for what we always do.
    _option("--redirect-command-output", is_flag=True),
    _option("--use-login-shells", is_flag=True),
    _option("--use-normal-shells", "commands always run in a login shell", is_flag=True),
)
screen: Callable[[Any], Any] = _option(
    "--extra-screen-args", "a job runs in no screen; `sshcluster jobs --follow` shows its output"
)
