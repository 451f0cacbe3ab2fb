"""What import-linter cannot hold: the words in the core, and a keeper's allow list."""

import ast
import re
import sys
from collections import Counter
from pathlib import Path

import sshcluster

PACKAGE = Path(sshcluster.__file__).parent
CORE = ("base", "remote", "cluster", "content")
# The typed form of the cluster file and of the report, and the table of paths.
SCHEMA = {"base/model.py", "base/paths.py"}
FEATURE_WORDS = re.compile(
    r"keeper|keep.alive|(?<!SLOW_)storage|notebook|jupyter|log.budget|pylock|sshcluster-jobs"
    r"|SSHCLUSTER_ENVIRONMENT|(spec|cluster)\.environment|EnvironmentSpec|\bfeatures[./]\w",
    re.IGNORECASE,
)
KEEPER_MAY_IMPORT = {"sshcluster", *sys.stdlib_module_names}


def sources(*folders):
    files = (path for folder in folders for path in (PACKAGE / folder).rglob("*"))
    return [path for path in files if path.suffix in (".py", ".sh")]


def test_the_core_names_no_feature():
    files = {str(path.relative_to(PACKAGE)): path.read_text() for path in sources(*CORE)}
    assert len(files) > 80
    assert FEATURE_WORDS.search(files["base/model.py"])
    named = {name: FEATURE_WORDS.search(text) for name, text in files.items() if name not in SCHEMA}
    assert {name: match[0] for name, match in named.items() if match} == {}


def test_every_feature_with_hooks_is_in_the_list():
    from sshcluster.commands.features import FEATURES

    listed = {feature.__module__.split(".")[2] for feature in FEATURES}
    assert listed == {path.parent.name for path in PACKAGE.glob("features/*/feature.py")}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_keeper_imports_only_the_standard_library():
    waiting = sources("keeper")
    seen = set(waiting)
    libraries = set()
    while waiting:
        for top, *parts in (name.split(".") for name in imported_by(waiting.pop())):
            libraries.add(top)
            for count in range(1, len(parts) + 1) if top == "sshcluster" else ():
                module = PACKAGE.joinpath(*parts[:count])
                found = {
                    p for p in (module.with_suffix(".py"), module / "__init__.py") if p.exists()
                }
                waiting += found - seen
                seen |= found
    assert PACKAGE / "cluster/observe/judge.py" in seen
    assert libraries - KEEPER_MAY_IMPORT == set()


def test_no_two_classes_have_one_name():
    trees = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    classes = (node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    names = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []


def test_nothing_on_a_node_needs_a_program_that_a_bare_host_lacks():
    called = re.compile(r"(?:^\s*|\| |&& |; |\$\()(?:sed|awk|tar|gzip|cmp|perl|ps|pgrep) ", re.M)
    using = {path.name for path in sources(".") if called.search(path.read_text())}
    assert using == {"grid_engine.py", "container.py"}  # hosts with those are not bare
