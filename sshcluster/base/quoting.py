"""Every piece of text that becomes part of a shell command is quoted here."""

import base64
import re
import shlex
from collections.abc import Iterable, Mapping

# The only command line a login shell ever sees. It means the same in sh, zsh, tcsh and fish;
# the script follows on stdin, ended by a NUL, so it is in no process list either.
BOOTSTRAP = ("bash", "--norc", "-c", 'IFS= read -r -d "" script && eval "$script"')


def quote(text: str) -> str:
    if "\0" in text:
        raise ValueError("a shell command cannot hold a NUL character")
    return shlex.quote(text)


def join(words: Iterable[object]) -> str:
    return " ".join(quote(str(word)) for word in words)


def split(command: str) -> list[str]:
    return shlex.split(command)


def quote_path(path: str) -> str:
    """Quote a path on a node, leaving a leading ~ for that node to expand."""
    if path == "~" or path.startswith("~/"):
        return '"$HOME"' + quote(path[1:])
    return quote(path if path.startswith("/") else f"./{path}")


def exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {quote(f'{name}={value}')}\n" for name, value in variables.items())


def armoured(script: str) -> str:
    """`bash -c SCRIPT` in a form that runners which expand or requote arguments cannot spoil."""
    encoded = base64.b64encode(script.encode()).decode()
    return join(["bash", "--norc", "-c", f'eval "$(echo {encoded} | base64 -d)"', "sshcluster"])


def for_systemd(words: Iterable[str]) -> str:
    """An ExecStart line, where % and $ are special even inside quotes."""
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "%": "%%", "$": "$$"}
    return " ".join('"' + "".join(escapes.get(c, c) for c in word) + '"' for word in words)


def without_passwords(text: str) -> str:
    """Leave out what URLs hold for logging in. conda's tokens are part of the path."""
    text = re.sub(r"""(https?://)[^/\s"']+@""", r"\1", text)
    return re.sub(r"(https?://[^/\s]+)/t/[^/\s]+(?=/)", r"\1", text)


def without_tokens(text: str) -> str:
    """Hide a token that the user wrote into a command."""
    return re.sub(r"""(RAY_AUTH_TOKEN=)("[^"]*"|'[^']*'|[^\s;&|']+)""", r"\1***", text)
