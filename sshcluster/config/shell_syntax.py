"""A thin view of bash syntax: the simple commands in a script, and edits to its text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from sshcluster.base import quoting

MAX_BYTES = 128 * 1024  # Linux passes no longer string to a program
MAX_OPERATORS = 2500  # in some shapes, the parser's time and memory go with their square
MAX_DEPTH = 50
_LONGEST_PATH = 4096

_BASH = Language(tree_sitter_bash.language())
_EXPANSIONS = {"simple_expansion", "expansion", "command_substitution", "arithmetic_expansion"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}

Edit = tuple[int, int, str]  # replace these bytes with this text


@dataclass(frozen=True)
class Word:
    start: int
    end: int
    text: str
    value: str  # without its quotes; expansions stay as written
    literal: bool


class Context(NamedTuple):
    """What a piece of syntax stands in."""

    depth: int = 0  # of $(...)
    piped: bool = False
    condition: bool = False  # decides an `if` or a `while`
    in_branch: bool = False  # of an `if`
    background: bool = False


@dataclass(frozen=True)
class SimpleCommand:
    start: int  # includes leading VAR=x assignments
    end: int
    words: tuple[Word, ...]
    context: Context

    @property
    def background(self) -> bool:
        return self.context.background


@dataclass(frozen=True)
class Script:
    text: str
    commands: tuple[SimpleCommand, ...]
    file_writes: tuple[tuple[int, int], ...]  # where redirections name a file to write
    loops: tuple[tuple[int, int], ...]  # `while` and `until`
    well_formed: bool

    def between(self, start: int, end: int) -> str:
        return self.text.encode()[start:end].decode()

    def edited(self, edits: Iterable[Edit]) -> str:
        """Apply edits; one that lies inside an earlier one is dropped with the text it was in."""
        source = self.text.encode()
        pieces = []
        position = 0
        for start, end, text in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
            if start >= position:
                pieces += [source[position:start], text.encode()]
                position = end
        return b"".join([*pieces, source[position:]]).decode()


def exceeded_limit(text: str) -> str | None:
    """Why this text is not to be given to `parse`."""
    if len(text.encode()) > MAX_BYTES:
        return f"is longer than {MAX_BYTES} bytes"
    if len(re.findall(r"[$(|]", text.replace("||", ""))) > MAX_OPERATORS:
        return f"has more than {MAX_OPERATORS} of the characters $, ( and |"
    if any(context.depth > MAX_DEPTH for _, context in _walk(_root(text))):
        return f"nests $(...) more than {MAX_DEPTH} levels deep"
    return None


def parse(text: str) -> Script:
    root = _root(text)
    commands = []
    writes = []
    loops = []
    # The grammar files the words after a redirection under that redirection.
    later_words: dict[int, list[Node]] = {}  # by where their command ends
    for node, context in _walk(root):
        if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            for redirect in reversed(node.children_by_field_name("redirect")):
                words = redirect.children_by_field_name("destination")[1:]
                later_words.setdefault(body.end_byte, [])[:0] = words
        elif node.type == "command":
            words = node.children_by_field_name("name") + node.children_by_field_name("argument")
            words += later_words.get(node.end_byte, [])
            commands.append(SimpleCommand(*node.byte_range, tuple(map(_word, words)), context))
        elif node.type == "while_statement":
            loops.append(node.byte_range)
        elif target := _written_file(node):
            writes.append(target.byte_range)
    return Script(text, tuple(commands), tuple(writes), tuple(loops), not root.has_error)


@lru_cache(maxsize=1)
def _root(text: str) -> Node:
    return Parser(_BASH).parse(text.encode()).root_node


def _walk(root: Node) -> Iterator[tuple[Node, Context]]:
    """The context is handed down, since a && chain nests and `Node.parent` starts from the root."""
    stack = [(root, Context())]
    while stack:
        node, outer = stack.pop()
        yield node, outer
        conditions = {child.id for child in node.children_by_field_name("condition")}
        following = ""
        for child in reversed(node.children):
            context = Context(
                outer.depth + 1 if node.type in _SUBSTITUTIONS else outer.depth,
                outer.piped or node.type == "pipeline",
                outer.condition or child.id in conditions,
                outer.in_branch or node.type == "if_statement",
                outer.background or following == "&",
            )
            stack.append((child, context))
            following = child.type


def _word(node: Node) -> Word:
    text = (node.text or b"").decode()
    literal = not any(part.type in _EXPANSIONS for part, _ in _walk(node))
    try:
        # Unquoting is slow, and a longer word is data: neither a program nor a flag that we read.
        value = text if len(text) > _LONGEST_PATH else " ".join(quoting.split(text))
    except ValueError:
        value = text
        literal = False
    return Word(*node.byte_range, text, value, literal)


def _written_file(node: Node) -> Node | None:
    if node.type != "file_redirect" or not any(">" in child.type for child in node.children):
        return None
    target = node.child_by_field_name("destination")
    return target if target and target.type != "number" else None
