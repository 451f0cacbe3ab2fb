"""The cluster files that the docs show are ones that load without a word."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCKS = {
    f"{page.name}-{number}": block
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    for number, block in enumerate(re.findall(r"```ya?ml\n(.*?)```", page.read_text(), re.S), 1)
}


def test_the_readme_shows_a_cluster_file():
    """pytest would skip the next test, not fail it, if the search found nothing."""
    assert "head_ip" in BLOCKS["README.md-1"]


@pytest.mark.parametrize("name", BLOCKS)
def test_a_yaml_block_loads_without_a_warning(read, name):
    assert read(BLOCKS[name]).warnings == ()
