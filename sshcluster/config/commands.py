"""Finds the `ray start` and `ray stop` calls in a user's commands, and makes our few edits.

docs/configuration.md lists the edits. Everything else in a command is opaque shell.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from posixpath import basename

from sshcluster.base.model import NodeSpec
from sshcluster.config.shell_syntax import Edit, Script, SimpleCommand, Word, parse

# Programs that run the rest of their arguments as a command, on this host and as this user.
_RUNNER = re.compile(
    r"env|exec|command|time|nohup|setsid|nice|ionice|chrt|numactl|taskset|prlimit|stdbuf|timeout"
    r"|uvx?|poetry|pipenv|pdm|pixi|hatch|rye|conda|mamba|micromamba|pyenv|python[\d.]*"
)
RETIRED_FLAGS = {
    "--redis-port": "Use --port.",
    "--redis-address": "Use --address.",
    "--webui-host": "Use --dashboard-host.",
    "--include-webui": "Use --include-dashboard.",
}
INSTALLERS = {"conda", "mamba", "micromamba", "spack", "pyenv"}
_ACTIVATING_VERBS = {"activate", "deactivate", "load", "unload", "shell"}


@dataclass(frozen=True)
class RayCall:
    verb: str
    command: SimpleCommand
    program: Word  # `ray`, or the python of `python -m ray.scripts.scripts`
    arguments: tuple[Word, ...]  # after the verb

    def option(self, *names: str) -> Word | None:
        """The value of the last of these options, in either spelling."""
        found = None
        for index, word in enumerate(self.arguments):
            name, equals, value = word.value.partition("=")
            if name in names and equals:
                found = Word(word.start, word.end, word.text, value, word.literal)
            elif name in names and index + 1 < len(self.arguments):
                after = self.arguments[index + 1]
                found = Word(word.start, after.end, after.text, after.value, after.literal)
        return found

    @property
    def has_hidden_flags(self) -> bool:
        """Whether a variable stands where a flag could, as in `ray start --head $OPTIONS`."""
        before = ["--head", *(word.value for word in self.arguments)]
        return any(
            not (word.literal or word.value.startswith("--"))
            and (flag in ("--head", "--block") or "=" in flag or not flag.startswith("--"))
            for flag, word in zip(before, self.arguments, strict=False)
        )

    @property
    def flags(self) -> list[str]:
        return [w.value.partition("=")[0] for w in self.arguments if w.value.startswith("--")]


@cache
def read(entry: str) -> tuple[Script, tuple[RayCall, ...]]:
    script = parse(entry)
    return script, tuple(call for command in script.commands if (call := _ray_call(command)))


def _ray_call(command: SimpleCommand) -> RayCall | None:
    words = command.words
    values = [word.value for word in words]
    for index, value in enumerate(values):
        as_module = index >= 2 and values[index - 1 : index + 1] == ["-m", "ray.scripts.scripts"]
        if basename(value) == "ray" or as_module:
            verb = index + 1
            while verb < len(values) and values[verb].startswith("--logging-"):
                verb += 1 if "=" in values[verb] else 2
            if values[verb : verb + 1] in (["start"], ["stop"]):
                program = words[index]
                if as_module:
                    program = words[index - 2]
                elif index and basename(values[index - 1]).startswith("python"):
                    program = words[index - 1]
                return RayCall(values[verb], command, program, words[verb + 1 :])
        if not _RUNNER.fullmatch(basename(values[0])):
            break
    return None


def start_calls(entry: str) -> list[RayCall]:
    return [call for call in read(entry)[1] if call.verb == "start"]


def start_call(entries: Sequence[str]) -> RayCall | None:
    """The first `ray start` in a list of commands; None when a wrapper hides it."""
    return next((call for entry in entries for call in start_calls(entry)), None)


def ends_with_start(entries: Sequence[str]) -> bool:
    script, calls = read(entries[-1])
    outer = [command for command in script.commands if not command.context.depth][-1:]
    return any(
        call.verb == "start" and call.command in outer and not call.command.background
        for call in calls
    )


def hides_a_stop(entry: str) -> bool:
    """A `ray stop` in a string, as for `bash -c` or `tmux`, is out of our reach."""
    return any(
        re.search(r"\bray stop\b", word.value)
        for command in read(entry)[0].commands
        for word in command.words
        if command.words[0].value not in ("echo", "printf")
    )


def final_commands(entries: Sequence[str], flags: str = "") -> list[str]:
    """The entries as we run them. One that did nothing but stop Ray is left out."""
    return [_final(entry, flags) for entry in entries if not _only_stops(entry)]


def with_flags(
    entries: Sequence[str], first: Sequence[str], last: Sequence[str]
) -> tuple[str, ...]:
    """Shell words around the arguments of each `ray start`, where a later flag wins."""

    def edited(entry: str) -> str:
        edits: list[Edit] = []
        for call in start_calls(entry):
            words = call.command.words
            begin = words[-len(call.arguments) - 1].end
            end = words[-1].end
            before, after = ("".join(f" {word}" for word in each) for each in (first, last))
            edits += [(begin, begin, before), (end, end, after)]
        return read(entry)[0].edited(edits)

    return tuple(map(edited, entries))


def activated(node: NodeSpec, command: str) -> str:
    return f"{{ {node.activate}\n}} || exit\n{command}" if node.activate else command


def start_commands(node: NodeSpec) -> list[list[str]]:
    """Each in pieces, cut where flags can be added to a `ray start`."""
    cut = "\0"  # no command can hold one
    return [activated(node, entry).split(cut) for entry in final_commands(node.start, cut)]


def _only_stops(entry: str) -> bool:
    script, calls = read(entry)
    stops = {call.command for call in calls if call.verb == "stop"}
    return bool(stops) and all(c in stops or activates(c) for c in script.commands)


def _final(entry: str, flags: str) -> str:
    script, calls = read(entry)
    source = entry.encode()
    edits: list[Edit] = []
    for call in calls:
        if call.verb == "stop":
            edits.append((call.command.start, call.command.end, "true"))
            continue
        dropped = [w for w in call.arguments if w.value == "--block"]
        dropped += filter(None, [call.option("--autoscaling-config")])
        # The blank before a word goes with it, unless that would join a continued line.
        for word in dropped:
            start = word.start - 1 if source[word.start - 1] == ord(" ") else word.start
            edits.append((start, word.end, ""))
        edits.append((call.command.end, call.command.end, flags))
    return script.edited(edits)


def activates(command: SimpleCommand) -> bool:
    name, *arguments = [word.value for word in command.words] or [""]
    if name in INSTALLERS:
        return bool(_ACTIVATING_VERBS.intersection(arguments[:2]))
    return name in ("source", ".", "workon", "module", "ml", "cd")


def activation(entries: Sequence[str]) -> str | None:
    """The last command in these entries that activates an environment, as it was written."""
    found = None
    for entry in entries:
        for command in read(entry)[0].commands:
            if activates(command) and command.words[0].value != "cd":
                found = " ".join(word.text for word in command.words)
    return found
