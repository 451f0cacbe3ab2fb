"""Finds the `ray start` and `ray stop` calls in a user's commands, and makes our few edits.

docs/configuration.md lists the edits. Everything else in a command is opaque shell.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from posixpath import basename

from sshcluster import quoting
from sshcluster.config.shell_syntax import Command, Edit, Script, Word, parse
from sshcluster.model import NodeSpec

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
# These answer a question and change nothing, so a rehearsal may branch on them.
_READ_ONLY = {"which", "grep", "hostname", "uname", "id", "nvidia-smi", "true", "false"}
# Builtins and shell functions that act on the world rather than on the shell.
_ACTS = {"kill", "wait", "exec", "trap", "command"}
_INSTALLERS = {"conda", "mamba", "micromamba", "spack", "pyenv"}
_ACTIVATING_VERBS = {"activate", "deactivate", "load", "unload", "shell"}


@dataclass(frozen=True)
class RayCall:
    verb: str
    command: Command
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
    def flags(self) -> list[str]:
        return [w.value.partition("=")[0] for w in self.arguments if w.value.startswith("--")]


@cache
def _read(entry: str) -> tuple[Script, tuple[RayCall, ...]]:
    script = parse(entry)
    return script, tuple(call for command in script.commands if (call := _ray_call(command)))


def _ray_call(command: Command) -> RayCall | None:
    words = command.words
    values = [word.value for word in words]
    for index, value in enumerate(values):
        as_module = index >= 2 and values[index - 1 : index + 1] == ["-m", "ray.scripts.scripts"]
        if basename(value) == "ray" or as_module:
            verb = index + 1
            while verb < len(values) and values[verb].startswith("--logging-"):
                verb += 1 if "=" in values[verb] else 2
            if values[verb : verb + 1] in (["start"], ["stop"]):
                program = words[index - 2 if as_module else index]
                return RayCall(values[verb], command, program, words[verb + 1 :])
        if not _RUNNER.fullmatch(basename(values[0])):
            break
    return None


def _start_calls(entry: str) -> list[RayCall]:
    return [call for call in _read(entry)[1] if call.verb == "start"]


def start_call(entries: Sequence[str]) -> RayCall | None:
    """The first `ray start` in a list of commands; None when a wrapper hides it."""
    return next((call for entry in entries for call in _start_calls(entry)), None)


def is_well_formed(entry: str) -> bool:
    return _read(entry)[0].well_formed


def final_commands(entries: Sequence[str], extra_flags: Sequence[str] = ()) -> list[str]:
    """The entries as we run them. One that did nothing but stop Ray is left out."""
    return [_final(entry, extra_flags) for entry in entries if not _only_stops(entry)]


def activated(node: NodeSpec, command: str) -> str:
    return f"{{ {node.activate}\n}} || exit\n{command}" if node.activate else command


def start_commands(node: NodeSpec, added: Mapping[str, str]) -> list[str]:
    flags = [f"{name}={value}" for name, value in added.items()]
    return [activated(node, entry) for entry in final_commands(node.start, flags)]


def _only_stops(entry: str) -> bool:
    script, calls = _read(entry)
    stops = [call.command for call in calls if call.verb == "stop"]
    return bool(stops) and all(c in stops or _activates(c) for c in script.commands)


def _final(entry: str, extra_flags: Sequence[str]) -> str:
    script, calls = _read(entry)
    edits: list[Edit] = []
    for call in calls:
        if call.verb == "stop":
            edits.append((call.command.start, call.command.end, "true"))
            continue
        dropped = [w for w in call.arguments if w.value == "--block"]
        dropped += filter(None, [call.option("--autoscaling-config")])
        # The blank before a word goes with it, unless that would join a continued line.
        source = entry.encode()
        edits += [(w.start - (source[w.start - 1] == ord(" ")), w.end, "") for w in dropped]
        if extra_flags:
            edits.append((call.command.end, call.command.end, " " + quoting.join(extra_flags)))
    return script.edited(edits)


def _activates(command: Command) -> bool:
    name, *arguments = [word.value for word in command.words] or [""]
    if name in _INSTALLERS:
        return bool(_ACTIVATING_VERBS.intersection(arguments[:2]))
    return name in ("source", ".", "workon", "module", "ml", "cd")


def activation(entries: Sequence[str]) -> str | None:
    """The last command in these entries that activates an environment, as it was written."""
    found = None
    for entry in entries:
        for command in _read(entry)[0].commands:
            if _activates(command) and command.words[0].value != "cd":
                found = " ".join(word.text for word in command.words)
    return found


def rehearsal(entries: Sequence[str], probe: str) -> str | None:
    """The command that starts Ray, turned into one that runs `probe` in Ray's place.

    The probe is given the `ray` program and the expanded arguments of `ray start`. What shapes
    the shell is kept; whatever could change the host (`rm`, `pkill`, `> log`) is left out. It exits
    with 0 and no answer only where it takes a branch that does not start Ray.
    """
    entry = next((entry for entry in entries if _start_calls(entry)), None)
    if entry is None:
        return None
    script, calls = _read(entry)
    by_command = {call.command: call for call in calls}
    last_start = _start_calls(entry)[-1].command.start
    edits: list[Edit] = [(start, end, "/dev/null") for start, end in script.file_writes]
    # A loop ahead of the start is waiting for something, such as the head, that will not come.
    edits += [(start, end, "true") for start, end in script.loops if end <= last_start]
    skipped = False
    for command in script.commands:
        call = by_command.get(command)
        if call and call.verb == "start":
            runner = entry.encode()[command.start : call.program.start].decode()
            words = " ".join(word.text for word in (call.program, *call.arguments))
            edits.append((command.start, command.end, f"{{ {runner}{probe} {words} >&8 2>&8; }}"))
        elif command.start > last_start and (call or not command.substituted):
            edits.append((command.start, command.end, "(exit $?)"))
        elif call:
            edits.append((command.start, command.end, "true"))
        elif (stand_in := _rehearsed(command, entry, skipped)) is not None:
            edits.append((command.start, command.end, stand_in))
            skipped = True
    # Descriptor 8 carries the answer past the user's own redirections and pipes.
    ending = "wait $!" if _start_calls(entry)[-1].command.background else ""
    return f"exec 8>&1\n{script.edited(edits)}\n{ending}"


def _rehearsed(command: Command, entry: str, after_a_skip: bool) -> str | None:
    """What stands in for a command ahead of `ray start`; None keeps it."""
    if not command.words or command.substituted:
        return None
    name = command.words[0]
    text = entry.encode()[command.start : command.end].decode()
    if name.value == "cd" and after_a_skip:
        return f"{{ {text} || true; }}"  # a skipped command may be what makes the folder
    if name.value in _READ_ONLY or name.value in ("echo", "test", "[") or _activates(command):
        return None
    if [word.value for word in command.words[:2]] == ["command", "-v"]:
        return None
    if name.value in _ACTS | _INSTALLERS or command.piped or command.background:
        return "true"
    # Only a builtin, a function or an alias can change the shell; a program cannot.
    skip = "false" if command.condition else "true"
    return f"case $(type -t {name.text}) in file) {skip};; *) {text};; esac"
