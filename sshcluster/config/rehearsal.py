"""Turns the command that starts Ray into one that only looks at what Ray would get."""

import re
from collections.abc import Sequence

from sshcluster.config.commands import INSTALLERS, RayCall, activates, read, start_calls
from sshcluster.config.shell_syntax import Edit, Script, SimpleCommand

# These answer a question and change nothing, so a rehearsal may branch on them.
_READ_ONLY = re.compile(r"which|grep|hostname|uname|id|nvidia-smi|true|false|echo|test|\[")
# Builtins that act on the world rather than on the shell.
_ACTS = {"kill", "wait", "exec", "trap", "command", "builtin"}
_BUILDS_ENVIRONMENT = re.compile(
    r"\b(uv sync|venv \S|virtualenv \S|(pip3?|poetry|pixi) install|(conda|mamba) (env )?create)"
)

# Descriptor 8 carries the answer past the user's own redirections and pipes. Sourced scripts and
# functions have to run, so the usual ways for them to end or delete things are disarmed.
_PRELUDE = """\
exec 8>&1
[[ ${BASH_ALIASES[ray]-} || $(declare -F ray) ]] && sshcluster_own_ray=yes
for name in ray rm kill pkill killall sudo; do eval "function $name { :; }"; done
function sshcluster_shapes {
    case $(type -t -- "${1-}") in
    builtin | function) true ;;
    alias) [[ ${BASH_ALIASES[$1]} =~ ^(source|\\.|cd|export|module|[a-z]+\\ activate)\\  ]] ;;
    *) false ;;
    esac
}
"""


def rehearsal(entries: Sequence[str], probe: str) -> str | None:
    """The probe is given the `ray` program and the expanded arguments of `ray start`.

    What shapes the shell is kept; whatever could change the host (`rm`, `pkill`, `> log`) is left
    out. It exits with 0 and no answer where it finds no `ray` program to stand in for: in a branch
    that does not start Ray, or behind an alias.
    """
    entry = next((entry for entry in entries if start_calls(entry)), None)
    if entry is None:
        return None
    script, calls = read(entry)
    by_command = {call.command: call for call in calls}
    last = start_calls(entry)[-1].command
    edits: list[Edit] = [(start, end, "/dev/null") for start, end in script.file_writes]
    # A loop ahead of the start is waiting for something, such as the head, that will not come.
    edits += [(start, end, "true") for start, end in script.loops if end <= last.start]
    skipped = False
    for command in script.commands:
        call = by_command.get(command)
        stand_in = None
        if call and call.verb == "start":
            stand_in = _probe_call(script, call, probe)
        elif command.start > last.start and (call or not command.context.depth):
            stand_in = "(exit $?)"
        elif call:
            stand_in = "true"
        elif stand_in := _ahead_of_start(script, command, skipped):
            skipped = True
        if stand_in:
            edits.append((command.start, command.end, stand_in))
            past_redirection = (word for word in command.words if word.start > command.end)
            edits += [(word.start, word.end, "") for word in past_redirection]
    return f"{_PRELUDE}{script.edited(edits)}\n{'wait $!' if last.background else ''}"


def builds_own_environment(entries: Sequence[str]) -> bool:
    """Whether the start commands make what they then activate, which a rehearsal cannot do."""
    scripts = [read(entry)[0] for entry in entries]
    written = {script.between(*span) for script in scripts for span in script.file_writes}
    for command in (command for script in scripts for command in script.commands):
        words = [word.text for word in command.words]
        sources_own_file = activates(command) and written.intersection(words)
        if sources_own_file or _BUILDS_ENVIRONMENT.search(" ".join(words)):
            return True
    return False


def _probe_call(script: Script, call: RayCall, probe: str) -> str:
    runner = script.between(call.command.start, call.program.start)
    words = " ".join(word.text for word in (call.program, *call.arguments))
    if call.command.words[0].text == "ray":
        runner = "[[ ${sshcluster_own_ray-} ]] && exit 0; " + runner
    return f"{{ {runner}{probe} {words} >&8 2>&8; exit; }}"


def _ahead_of_start(script: Script, command: SimpleCommand, after_a_skip: bool) -> str | None:
    """What stands in for a command; None keeps it."""
    context = command.context
    if not command.words or context.depth:
        return None
    name = command.words[0]
    text = script.between(command.start, command.end)
    if name.value == "cd" and after_a_skip:
        return f"{{ {text} || true; }}"  # a skipped command may be what makes the folder
    if _READ_ONLY.fullmatch(name.value) or activates(command) or text.startswith("command -v "):
        return None
    # An `if` may hang on a program that we skipped, so its `exit` proves nothing.
    guessed_exit = name.value == "exit" and context.in_branch
    if name.value in _ACTS | INSTALLERS or context.piped or context.background or guessed_exit:
        return "true"
    # Only a builtin, a function or an alias can change the shell; a program cannot.
    otherwise = "false" if context.condition else "true"
    return f"if sshcluster_shapes {name.text}; then {text}; else {otherwise}; fi"
