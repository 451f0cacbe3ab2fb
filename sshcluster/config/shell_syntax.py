"""A thin view of bash syntax: the simple commands in a script, and edits to its text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from sshcluster import quoting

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


@dataclass(frozen=True)
class SimpleCommand:
    start: int  # includes leading VAR=x assignments
    end: int
    words: tuple[Word, ...]
    substituted: bool  # inside $(...)
    piped: bool
    condition: bool  # decides an `if` or a `while`
    in_branch: bool  # of an `if`
    background: bool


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
        source, pieces, position = self.text.encode(), [], 0
        for start, end, text in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
            if start >= position:
                pieces += [source[position:start], text.encode()]
                position = end
        return b"".join([*pieces, source[position:]]).decode()


def parse(text: str) -> Script:
    root = Parser(_BASH).parse(text.encode()).root_node
    nodes = list(_walk(root))
    return Script(
        text,
        tuple(_command(node) for node in nodes if node.type == "command"),
        tuple(span for node in nodes if (span := _written_file(node))),
        tuple((n.start_byte, n.end_byte) for n in nodes if n.type == "while_statement"),
        not root.has_error,
    )


def _walk(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(node.children))


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _command(node: Node) -> SimpleCommand:
    parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
    lineage = [node]
    while lineage[-1].parent:
        lineage.append(lineage[-1].parent)
    # The grammar files the words after a redirection under that redirection.
    for outer in lineage:
        body = outer.child_by_field_name("body") if outer.type == "redirected_statement" else None
        for redirect in (
            outer.children_by_field_name("redirect")
            if body and body.end_byte == node.end_byte
            else ()
        ):
            parts += redirect.children_by_field_name("destination")[1:]
    return SimpleCommand(
        node.start_byte,
        node.end_byte,
        tuple(_word(part) for part in parts),
        substituted=any(outer.type in _SUBSTITUTIONS for outer in lineage),
        piped=any(outer.type == "pipeline" for outer in lineage),
        condition=any(_is_condition(outer) for outer in lineage),
        in_branch=any(outer.type == "if_statement" for outer in lineage),
        background=any(outer.next_sibling and outer.next_sibling.type == "&" for outer in lineage),
    )


def _is_condition(node: Node) -> bool:
    return bool(node.parent and node in node.parent.children_by_field_name("condition"))


def _word(node: Node) -> Word:
    text = _text(node)
    literal = not any(part.type in _EXPANSIONS for part in _walk(node))
    try:
        value = " ".join(quoting.split(text))
    except ValueError:
        value, literal = text, False
    return Word(node.start_byte, node.end_byte, text, value, literal)


def _written_file(node: Node) -> tuple[int, int] | None:
    if node.type != "file_redirect" or not any(">" in child.type for child in node.children):
        return None
    target = node.child_by_field_name("destination")
    if target is None or target.type == "number":
        return None
    return target.start_byte, target.end_byte
