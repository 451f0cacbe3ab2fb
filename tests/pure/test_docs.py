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


def test_links_between_the_pages_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    links = [
        (page.parent / path if path else page, anchor)
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 20
    assert [
        (page.name, anchor)
        for page, anchor in links
        if not page.exists() or (anchor and anchor not in anchors(page))
    ] == []
