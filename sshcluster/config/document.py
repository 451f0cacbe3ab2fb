"""A cluster file as plain data that fits the schema, with the line of every value.

The schema decides each scalar's type, not YAML: `no` stays a host name and "4" becomes a number.
"""

import difflib
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import jsonschema
import yaml

from sshcluster.base import quoting
from sshcluster.base.model import Finding, Severity
from sshcluster.config.yaml_source import read_tree

SCHEMA_FILE = Path(__file__).with_name("schema.json")
_SCHEMA = json.loads(SCHEMA_FILE.read_text())
VARIABLE = re.compile(r"\$[\w{(]")
VARIABLE_FIX = "Variables are not expanded here: write the value itself, or leave it out."

Key = tuple[str | int, ...]
Schema = dict[str, Any]

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TYPE_NAMES = {
    "object": "a section of `key: value` lines",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}


def check_names() -> list[str]:
    """The checks that can be waived."""
    return list(_SCHEMA["definitions"]["checks"]["items"]["enum"])


def _is_block_mapping(node: yaml.Node) -> bool:
    return isinstance(node, yaml.MappingNode) and not node.flow_style


class Document:
    def __init__(self, path: str | None, hosts: Sequence[str] = (), folder: str = "") -> None:
        """`hosts`, the head first, take the place of the file's; with them, no file is needed."""
        self.path = path or ""
        self.folder = folder  # where relative paths start; empty for the current folder
        self.findings: list[Finding] = []
        self._reported: set[Key] = set()
        self._lines: dict[Key, int] = {}
        root, self._text = read_tree(path) if path else (yaml.MappingNode("", []), "")
        self.data: dict[str, Any] = self._mapping(root, _SCHEMA, ())
        if hosts:
            provider = self.data.setdefault("provider", {})
            provider |= {"type": "local", "head_ip": hosts[0], "worker_ips": list(hosts[1:])}
            self.data = {key: value for key, value in self.data.items() if "_workers" not in key}
            provider.pop("external_head_ip", None)
            self.settings.pop("scheduler", None)
        for error in list(jsonschema.Draft7Validator(_SCHEMA).iter_errors(self.data)):
            self._report(error)

    @property
    def settings(self) -> dict[str, Any]:
        """Our own section, `provider.sshcluster`."""
        return cast(dict[str, Any], self.data.get("provider", {}).get("sshcluster", {}))

    def error(self, key: Key, message: str, fix: str) -> None:
        self._note("error", key, message, fix)

    def warn(self, key: Key, message: str, fix: str) -> None:
        self._note("warning", key, message, fix)

    def _note(self, severity: Severity, key: Key, message: str, fix: str) -> None:
        self._reported.add(key)
        known = (self._lines.get(key[:length]) for length in range(len(key), 0, -1))
        line = next(filter(None, known), 1)
        name = ".".join(part for part in key if isinstance(part, str))
        message = quoting.without_tokens(f"{self.path}:{line}: {name}: {message}")
        self.findings.append(Finding("config", severity, (), message, quoting.without_tokens(fix)))

    def _value(self, node: yaml.Node, schema: Schema, key: Key) -> Any:
        """The node as the schema's type; None for a null, or after reporting a mismatch."""
        if "$ref" in schema:
            schema = _SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]]
        wanted = schema["type"]
        if node.tag.endswith(":null"):
            return None
        if wanted == "object" and isinstance(node, yaml.MappingNode):
            return self._mapping(node, schema, key)
        if "x-shorthand" in schema and isinstance(node, yaml.ScalarNode):
            name = schema["x-shorthand"]
            text = self._value(node, schema["properties"][name], key)
            return {name: text} if text else None
        if wanted == "array" and not isinstance(node, yaml.MappingNode):
            return list(self._items(node, schema["items"], key))
        if isinstance(node, yaml.ScalarNode):
            if (value := self._scalar(node, schema, key)) is not None:
                return value
        elif wanted == "string" and isinstance(key[-1], int) and _is_block_mapping(node):
            written = self._text.split("\n")[node.start_mark.line][node.start_mark.column :]
            fix = f"Put it in quotes: - {json.dumps(written.strip(), ensure_ascii=False)}"
            self.error(key, "YAML read this as a mapping, not as text, because of its `: `", fix)
            return None
        elif not node.value:
            return None
        fix = schema.get("description", "Correct it.")
        if isinstance(node, yaml.ScalarNode) and VARIABLE.search(node.value):
            fix = VARIABLE_FIX
        self.error(key, f"should be {_TYPE_NAMES[wanted]}", fix)
        return None

    def _items(self, node: yaml.Node, schema: Schema, key: Key) -> Iterator[Any]:
        index = 0
        for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            self._lines[(*key, index)] = item.start_mark.line + 1
            if (value := self._value(item, schema, (*key, index))) not in (None, ""):
                yield value
                index += 1

    def _scalar(self, node: yaml.ScalarNode, schema: Schema, key: Key) -> Any:
        text: str = node.value
        if "\0" in text or any("\ud800" <= character <= "\udfff" for character in text):
            return None
        if not node.tag.startswith("tag:yaml.org,2002:") or "/" in node.tag:
            self.error(key, f"the YAML tag {node.tag} is not supported", "Put the value in quotes.")
        if schema["type"] == "string":
            return text.strip().lower() if "enum" in schema else text
        if schema["type"] == "boolean":
            return _BOOLEANS.get(text.strip().lower())
        try:
            number = float(text)
        except ValueError:
            return None
        if number.is_integer() and schema["type"] in ("integer", "number"):
            return int(number)
        return number if schema["type"] == "number" and math.isfinite(number) else None

    def _pairs(self, node: yaml.MappingNode, key: Key) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for name, value in node.value:
            if name.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(source, yaml.MappingNode):
                        merged = self._pairs(source, key) | merged
                    else:
                        self.error(key, "`<<` can only merge a mapping", "Correct the alias.")
            elif not isinstance(name, yaml.ScalarNode):
                self.error(key, "has a key that is not text", "Fill in any {{placeholder}}.")
            else:
                if name.value in own:
                    self._lines[(*key, name.value)] = name.start_mark.line + 1
                    first = own[name.value][0].start_mark.line + 1
                    message = f"also set on line {first}; this later one wins"
                    self.warn((*key, name.value), message, "Remove one of the two.")
                own[name.value] = (name, value)
        return merged | own

    def _mapping(self, node: yaml.MappingNode, schema: Schema, parent: Key) -> dict[str, Any]:
        data = {}
        known = schema.get("properties", {})
        for name, (name_node, value_node) in self._pairs(node, parent).items():
            key = (*parent, name)
            self._lines[key] = name_node.start_mark.line + 1
            rule = known.get(name, schema.get("additionalProperties"))
            if not isinstance(rule, dict):
                self._unknown(key, list(known), strict=rule is False)
            elif "type" not in rule and "$ref" not in rule:
                self._not_ours(key, rule, value_node)
            elif (value := self._value(value_node, rule, key)) is not None:
                data[name] = value
            elif rule.get("type") == "array" and name in schema.get("else", {}).get("required", ()):
                data[name] = []
        return data

    def _not_ours(self, key: Key, rule: Schema, node: yaml.Node) -> None:
        """Warns of a key of Ray's that does nothing here, if its value asks for something."""
        empty = not node.value or str(node.value).lower() in ("false", "no", "null", "~")
        if "x-severity" in rule and not empty:
            self._note(rule["x-severity"], key, rule["description"], rule["x-fix"])

    def _unknown(self, key: Key, known: list[str], strict: bool) -> None:
        name = str(key[-1]).lower().replace("-", "_")
        close = difflib.get_close_matches(name, known, 1, 0.7)
        # Ray refuses unknown top-level keys too, so a near miss there is surely a slip.
        slip = len(key) == 1 and difflib.get_close_matches(name, known, 1, 0.88)
        fix = f"Did you mean `{close[0]}`?" if close else "Remove it, unless another tool reads it."
        if strict or slip:
            self.error(key, "unknown key", fix if close else f"Known here: {', '.join(known)}.")
        else:
            self.warn(key, "unknown key, ignored", fix)

    def _report(self, error: Any) -> None:
        key = tuple(error.absolute_path)
        if error.validator == "enum" and len(error.validator_value) > 5:
            close = difflib.get_close_matches(error.instance, error.validator_value, 1)
            fix = f"Did you mean `{close[0]}`?" if close else error.schema["description"]
            self.error(key, f"{error.instance!r} is not known", fix)
        elif error.validator != "required":
            self.error(key, error.message, error.schema.get("description", "Correct it."))
        else:
            for name in error.validator_value:
                if name not in error.instance and (*key, name) not in self._reported:
                    fix = error.schema["properties"][name]["description"]
                    self.error((*key, name), "is missing", fix)
