"""--env and --env-file. No error here shows a value."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from sshcluster.base import quoting
from sshcluster.base.errors import ConfigError, bad_input
from sshcluster.base.scripts import Scripts
from sshcluster.features.jobs.project.files import read_users_file

_SCRIPTS = Scripts(__file__)
MAX_BYTES = 100_000  # Linux passes no longer variable to a program
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

Setting = tuple[str, str | None]  # without a value, it takes the one that we have


def read_variables(settings: Iterable[Setting], files: Iterable[str]) -> dict[str, str]:
    """A later file overrules an earlier one, and the settings overrule the files."""
    found = {}
    # A slip can put a secret where a name belongs, and few secrets are all capitals.
    given = (
        (name if re.fullmatch("[A-Z_]+", name) else f"--env number {number}", name, value)
        for number, (name, value) in enumerate(settings, 1)
    )
    for where, name, value in (*(each for file in files for each in _in_file(file)), *given):
        if not _NAME.fullmatch(name) or name.startswith("SSHCLUSTER_"):
            fix = "Write NAME=VALUE. A name has letters, digits and _, and SSHCLUSTER_... are ours."
            fix = "For a file, use --env-file." if os.path.isfile(name) else fix
            raise _refusal(f"{where} does not begin with the name of a variable", fix)
        if (value := os.environ.get(name) if value is None else value) is None:
            fix = "Export it first, or write NAME=VALUE."
            raise _refusal(f"{where} names a variable that is not set on this machine", fix)
        if "\0" in value or re.search("[\ud800-\udfff]", value):
            raise _refusal(f"the value of {name} is not text", "Encode it, as with base64.")
        if name == "PATH" and not {"/bin", "/usr/bin"}.intersection(value.split(":")):
            fix = "No $ is expanded, so write it in full. Or set it in a script that you submit."
            raise _refusal("that PATH lacks /usr/bin, so no job could start", fix)
        found[name] = value
    if len(json.dumps(found)) > MAX_BYTES:
        fix = "Put large values in a file of the project."
        raise _refusal(f"the variables hold more than {MAX_BYTES} bytes", fix)
    return found


def as_setting(text: str) -> Setting:
    name, equals, value = text.partition("=")
    return name, value if equals else None


def module_files(variables: Mapping[str, str]) -> dict[str, str]:
    """Ray's own `env_vars` would put the values on command lines and in logs, and expand a $."""
    return {"__init__.py": _SCRIPTS.text("job_variables.py"), "values.json": json.dumps(variables)}


def _in_file(file: str) -> Iterator[tuple[str, str, str | None]]:
    for entry in parse_stream(io.StringIO(read_users_file(Path(file), "env"))):
        text = entry.original.string  # with the blank lines before it
        line = entry.original.line + text.count("\n", 0, len(text) - len(text.lstrip()))
        if entry.error:
            raise _refusal(f"{file}:{line} is not NAME=VALUE", "Check its = and its quotes.")
        if entry.key is not None:
            yield f"{file}:{line}", entry.key, entry.value


def _refusal(message: str, fix: str) -> ConfigError:
    return bad_input("env", message, fix)


def setting_script(values: Mapping[str, str]) -> str:
    """Shell that sets them, for a command and for the tasks of any driver that it starts."""
    words = [word for pair in module_files(values).items() for word in pair]
    for_tasks = _SCRIPTS.bash("exec_variables.sh", _SCRIPTS.text("job_site.py"), *words)
    with_site = "export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}\n"
    return for_tasks + quoting.exports(values) + with_site
