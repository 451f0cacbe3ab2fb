"""The flags that several commands share, and how they reach a command as an Invocation."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import click

Decorator = Callable[[Any], Any]


class WithInvocation(click.Command):
    """Passes the shared options as one argument, `call`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would take the last value of a repeated option, and drop the others in silence."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in (each for each in given if isinstance(each, click.Option)):
            if given.count(option) > 1 and not (option.multiple or option.is_flag or option.count):
                names = " or ".join(name for name in option.opts if name.startswith("--"))
                raise click.UsageError(f"{names} can be given only once.", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        from sshcluster.cli.invocation import Invocation
        from sshcluster.config.cluster_file import Overrides

        def take(*names: str) -> dict[str, Any]:
            return {name: ctx.params.pop(name) for name in names if name in ctx.params}

        overriding = take("cluster_name", "min_workers", "max_workers", "waive", "no_usage_stats")
        shared = take("file", "as_json", "verbose", "hosts", "all_nodes", "yes", "start", "stop")
        ctx.params["call"] = Invocation(str(self.name), Overrides(**overriding), **shared)
        return super().invoke(ctx)

    def get_short_help_str(self, limit: int = 45) -> str:
        """The whole first sentence, which click would cut to fit one line."""
        return super().get_short_help_str(limit=200)


class WithArguments(WithInvocation):
    """Keeps what follows `--` apart from the other words, as `arguments`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.UsageError as error:
            if "--" in args or isinstance(error, click.BadParameter):
                raise
            hint = "What is meant for your own command goes after `--`."
            raise click.UsageError(f"{error.format_message()}\n{hint}", ctx) from error
        ctx.params["arguments"] = tuple(args[cut + 1 :])
        return rest


def combined(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


flag = partial(click.option, is_flag=True)
number = partial(click.option, type=click.IntRange(0), metavar="N")
port = partial(click.option, type=click.IntRange(1, 65535), metavar="PORT")
hosts = partial(click.option, "--hosts", multiple=True, metavar="HOSTS")

verbosity = click.option("-v", "--verbose", count=True, help="Show each command and its output.")
reporting = combined(
    flag("--json", "as_json", help="Print the result as one JSON object."), verbosity
)


def _known_checks(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    names = tuple(name for value in values for name in value.split(","))
    if names:
        from sshcluster.config.document import check_names

        for name in names:
            click.Choice(check_names()).convert(name, option, context)
    return names


waiving = click.option(
    "--waive",
    multiple=True,
    metavar="CHECK",
    callback=_known_checks,
    help="Leave out this check; may be repeated.",
)
naming = click.option("-n", "--cluster-name", help="Use this name in place of the file's.")
draining = flag("--no-drain", help="Do not wait for the named workers' tasks to finish.")
file_argument = click.argument("file", required=False, type=click.Path(readable=False))
cluster_file = combined(file_argument, naming, reporting)
counts = combined(
    number("--min-workers", help="Go on with as few as this."),
    number("--max-workers", help="Use no more than this."),
)
changing = combined(
    flag("-y", "--yes", help="End running jobs without asking."),
    flag("--all-ray", help="Stop all of this user's Ray on the hosts, not only this cluster's."),
    flag("--dry-run", help="Say what would be done, and change nothing."),
)

# The flags of Ray's launcher that have no counterpart of ours, so that its scripts still run.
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
ray_logging = combined(
    _ignored("--log-style", type=_choice(["auto", "record", "pretty"])),
    _ignored("--log-color", type=_choice(["auto", "false", "true"]), callback=_set_color),
)
ray_caching = _ignored("--no-config-cache", is_flag=True)  # we keep no cache
_no_usage_stats = flag("--disable-usage-stats", "no_usage_stats", hidden=True)
ray_starting = combined(ray_logging, ray_caching, _no_usage_stats)
ray_shells = combined(
    # These two ask for what we always do.
    _ignored("--redirect-command-output", is_flag=True),
    _ignored("--use-login-shells", is_flag=True),
    _ignored(
        "--use-normal-shells",
        is_flag=True,
        callback=partial(_warn, "commands always run in a login shell"),
    ),
)
ray_screen = _ignored(
    "--extra-screen-args",
    callback=partial(_warn, "a job runs in no screen; `sshcluster jobs --follow` shows its output"),
)

# Of the commands that run or copy something.
starting = flag("--start", help="Start what is not running first.")
start_stop = combined(
    starting,
    flag("--stop", help="Take the cluster down afterwards."),
    flag("-y", "--yes", help="Let --start and --stop end other jobs without asking."),
    ray_starting,
)
forwarding = port(
    "-p",
    "--port-forward",
    "ports",
    multiple=True,
    help="Forward this port meanwhile; may be repeated.",
)
variables = combined(
    click.option(
        "-e",
        "--env",
        multiple=True,
        metavar="NAME[=VALUE]",
        help="Set this variable; with no VALUE, to the one that it has here. May be repeated.",
    ),
    click.option(
        "--env-file", multiple=True, metavar="FILE", help="Set the NAME=VALUE lines of this file."
    ),
)


_pattern = partial(click.option, metavar="PATTERN", multiple=True)
filtering = combined(
    _pattern("--include", help="Copy only what matches, such as '*.csv'; may be repeated."),
    _pattern("--exclude", help="Do not copy what matches; may be repeated."),
)


def words(metavar: str) -> Decorator:
    return combined(click.argument("words", metavar=metavar, nargs=-1), naming, reporting)
