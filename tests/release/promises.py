"""Prints what the installed sshcluster promises its users, one promise a line.

It runs under the release's Python and under today's, so it names no private module.
"""

import enum
import inspect
import json
import os
from importlib import metadata
from pathlib import Path

import click

import sshcluster


def of_command(name, command):
    yield f"command: {name}"
    parameters = command.get_params(click.Context(command, **command.context_settings))
    arguments = [each for each in parameters if isinstance(each, click.Argument)]
    required = [each for each in parameters if each.required]
    yield f"command: {name} requires {[each.opts for each in required if each not in arguments]}"
    yield f"command: {name} requires {sum(each in arguments for each in required)} arguments"
    for position, argument in enumerate(arguments):
        yield f"argument: {name} {position}"
        if argument.nargs < 0:
            yield f"argument: {name} {position} may be repeated"
    for option in (each for each in parameters if each not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            yield from (f"flag: {name} {flag} {fact}" for fact in of_option(option))
    for sub_name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from of_command(sub_name, command.get_command(None, sub_name))


def of_option(option):
    yield "stands alone" if option.is_flag or option.count else "takes a value"
    yield from (f"accepts {choice}" for choice in getattr(option.type, "choices", ()))
    if option.multiple or option.count:
        yield "may be repeated"
    if default := option.to_info_dict()["default"]:
        yield f"defaults to {default}"


def of_key(path, rule, schema):
    if "$ref" in rule:
        rule = schema["definitions"][rule["$ref"].rpartition("/")[2]]
    yield f"key: {path}"
    kinds = rule.get("type", [])
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        yield f"key: {path} may be {kind}"
    yield from (f"key: {path} accepts {value}" for value in rule.get("enum", ()))
    others = {"[]": rule.get("items"), "*": rule.get("additionalProperties")}
    for name, inner in (rule.get("properties", {}) | others).items():
        if isinstance(inner, dict):
            yield from of_key(f"{path}/{name}", inner, schema)


def of_signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty]
    yield f"python: {name} requires {required}"
    for position, each in enumerate(parameters):
        yield f"python: {name} takes {each.name}"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"python: {name} takes {each.name} at {position}"
        if each.default is not each.empty:
            yield f"python: {name} has {each.name}={each.default!r}"


def of_name(name, value):
    yield f"python: {name}"
    if isinstance(value, enum.EnumMeta):
        yield from (f"python: {name}.{each.name} is {each.value!r}" for each in value)
    elif inspect.isfunction(value):
        yield from of_signature(name, value)
    elif inspect.isclass(value):
        if name != "Cluster":  # only `load` makes one
            yield from of_signature(name, value)
        for base in value.__mro__:
            if base.__module__ == "builtins":
                yield f"python: {name} is a kind of {base.__name__}"
        for member in (each for each in dir(value) if not each.startswith("_")):
            yield from of_name(f"{name}.{member}", getattr(value, member))


def show(group, *_, **__):
    [schema] = (
        json.loads(path.read_text())
        for path in Path(sshcluster.__file__).parent.rglob("schema.json")
    )
    promises = [*of_command("sshcluster", group), *of_key("", schema, schema)]
    promises += [f"exit code: {each.value} is {each.name}" for each in sshcluster.Outcome]
    for name in sshcluster.__all__:
        promises += of_name(name, getattr(sshcluster, name))
    print(*promises, sep="\n", flush=True)
    os._exit(0)


# The program's own entry point hands over its commands, wherever it keeps them.
click.Command.main = show
metadata.entry_points(group="console_scripts")["sshcluster"].load()()
