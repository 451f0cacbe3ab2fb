"""The flags that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


class WithArguments(click.Command):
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


def options(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def flag(*names: str, help: str) -> Callable[[F], F]:
    return click.option(*names, is_flag=True, help=help)


verbosity = click.option("-v", "--verbose", count=True, help="Show each command and its output.")
reporting = options(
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
cluster_file = options(file_argument, naming, reporting)
counts = options(
    click.option(
        "--min-workers", type=click.IntRange(0), metavar="N", help="Go on with as few as this."
    ),
    click.option(
        "--max-workers", type=click.IntRange(0), metavar="N", help="Use no more than this."
    ),
)
changing = options(
    flag("-y", "--yes", help="End running jobs without asking."),
    flag("--all-ray", help="Stop all of this user's Ray on the hosts, not only this cluster's."),
    flag("--dry-run", help="Say what would be done, and change nothing."),
)
