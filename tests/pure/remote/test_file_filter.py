"""Without rsync, we leave out what rsync would."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sshcluster.remote.file_filter import FileFilter

FILES = ["a", "b.c", "d/a", "d/b.c", "d/d/a", "d/e/b", "e/d", "e/a/a", ".g/x", "d/.g/x"]
PARTS = st.sampled_from(["a", "b", "d", "e", ".g", "*", "*.c", "?", "[a-b]", "[!a]", "**"])
patterns = st.builds(
    lambda start, parts, end: start + "/".join(parts) + end,
    st.sampled_from(["", "/"]),
    st.lists(PARTS, min_size=1, max_size=3),
    st.sampled_from(["", "", "/"]),
)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for name in FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@settings(max_examples=80)
@given(excludes=st.lists(patterns, max_size=1), ignored=patterns)
def test_the_same_files_as_rsync(tree, excludes, ignored):
    (tree / "d/.ignore").write_text(f"# note\n\n{ignored}\n")
    rules = FileFilter(excludes, [".ignore"])
    listing = subprocess.check_output(
        ["rsync", "-r", "--list-only", *rules.rsync_options, f"{tree}/"], text=True
    )
    assert sorted([".", *rules.walk(str(tree))]) == sorted(
        line.split()[-1] for line in listing.splitlines()
    )


@settings(max_examples=60)
@given(excludes=st.lists(patterns, max_size=1), includes=st.lists(patterns, min_size=1, max_size=2))
def test_includes_choose_the_same_files_as_rsync(tree, excludes, includes):
    rules = FileFilter(excludes, includes=includes)
    listing = subprocess.check_output(
        ["rsync", "-r", "--list-only", *rules.rsync_options, f"{tree}/"], text=True
    )
    assert {".", *rules.walk(str(tree))} == {
        ".",
        *(line.split()[-1] for line in listing.splitlines()),
    }
