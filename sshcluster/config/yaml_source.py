"""File -> YAML node tree, within limits that are far above real use."""

import json
import re
from typing import Any, NoReturn

import yaml

from sshcluster.base.errors import bad_input

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 200_000  # with aliases expanded

_CLUSTER = "a cluster file"
_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_tree(path: str, kind: str = _CLUSTER) -> tuple[yaml.MappingNode, str]:
    text = _read_text(path, kind)
    try:
        _check_limits(path, text)
        documents = [node for node in yaml.compose_all(text, _Loader) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        _refuse_syntax(path, text, error)
    except yaml.reader.ReaderError as error:
        character = chr(error.character) if isinstance(error.character, int) else error.character
        line = text.count("\n", 0, text.find(character)) + 1
        _refuse(f"{path}:{line}", f"holds the control character {character!r}", "Remove it.")
    is_cluster = kind == _CLUSTER
    if not documents:
        fix = "`sshcluster init HEAD WORKER...` writes one." if is_cluster else "Fill it in."
        _refuse(path, "the file is empty", fix)
    if len(documents) > 1:
        where = f"{path}:{documents[1].start_mark.line + 1}"
        _refuse(where, "a second YAML document starts here", "Keep one in a file.")
    if not isinstance(documents[0], yaml.MappingNode):
        key = "provider" if is_cluster else "pip"
        _refuse(path, f"this is not {kind}", f"It should hold keys such as `{key}:`.")
    return documents[0], text


def _refuse(where: str, message: str, fix: str) -> NoReturn:
    raise bad_input("config", f"{where}: {message}", fix)


def _read_text(path: str, kind: str) -> str:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        _refuse(path, f"cannot be read: {error.strerror}", f"Give the path of {kind}.")
    if len(raw) > MAX_BYTES:
        _refuse(path, f"is larger than {MAX_BYTES} bytes", f"Give the path of {kind}.")
    try:
        # YAML 1.2 tells its encodings apart as JSON does; PyYAML knows fewer of them.
        return re.sub(r"\r\n?", "\n", raw.decode(json.detect_encoding(raw)))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        _refuse(f"{path}:{line}", "is not UTF-8 or UTF-16 text", "Save the file as UTF-8.")


def _check_limits(path: str, text: str) -> None:
    """Count on the event stream, before anything is built or expanded."""
    sizes: dict[str | None, tuple[int, int]] = {}  # anchor -> values, depth
    opened: list[tuple[str | None, int, int]] = []  # anchor, values before it, deepest before it
    values = deepest = 0
    for event in yaml.parse(text, _Loader):
        where = f"{path}:{event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, deepest))
            sizes.pop(event.anchor, None)
            values = values + 1
            deepest = len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, deepest_before = opened.pop()
            sizes[anchor] = (values - before, deepest - len(opened))
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = (1 + len(event.value) // 100, 0)
            values += sizes[event.anchor][0]
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                message = f"*{event.anchor} does not name an anchor that ends above it"
                _refuse(where, message, "If the * is meant as text, put the value in quotes.")
            size, depth = sizes[event.anchor]
            values = values + size
            deepest = max(deepest, len(opened) + depth)
        if deepest > MAX_DEPTH:
            _refuse(where, f"nested more than {MAX_DEPTH} levels deep", "Flatten it.")
        if values > MAX_VALUES:
            _refuse(where, f"expands to more than {MAX_VALUES} values", "Use fewer aliases.")


def _refuse_syntax(path: str, text: str, error: yaml.MarkedYAMLError) -> NoReturn:
    mark = error.problem_mark or error.context_mark
    assert mark is not None
    line = (text.split("\n")[mark.line : mark.line + 1] or [""])[0]
    if re.match(r" *\t", line):
        fix = "Indent with spaces: YAML does not allow tabs."
    elif odd := re.search(r"(^|[:-])\u00a0", text[: mark.index + len(line)], re.M):
        number = text.count("\n", 0, odd.end()) + 1
        fix = f"Line {number} has a no-break space, as from a web page: retype it."
    elif line.startswith("```"):
        fix = "Remove the ``` lines, which are Markdown."
    elif placeholder := re.match(r"%\w+%", line[mark.column :]):
        fix = f"{placeholder[0]} looks like a template's placeholder: fill it in."
    elif re.search(r"\w\[\d|\[[0-9a-f]{0,4}:", line.partition("[")[2]):
        fix = 'Inside [...], put a range or an IPv6 address in quotes: ["gpu[01-16]"].'
    else:
        fix = "Check the indentation, brackets and quotes on this line and the one above."
    problem = " ".join(filter(None, [error.problem, error.context and f"({error.context})"]))
    _refuse(f"{path}:{mark.line + 1}:{mark.column + 1}", f"not valid YAML: {problem}", fix)
