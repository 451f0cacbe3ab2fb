"""The lock step with the real micromamba, on made-up packages."""

from dataclasses import replace

import pytest

from tests.lab.hosts import CACHE
from tests.pure.features.environment.made_up import NODES

pytestmark = pytest.mark.long
FILES = {"environment.yml": "dependencies: [python=3.12, app]"}


@pytest.mark.parametrize(
    ("has_micromamba", "expected"),
    [(True, {"shaper": "3", "toolkit": "early"}), (False, {"shaper": "1", "toolkit": "late"})],
)
def test_of_two_solutions_condas_is_taken(laptop, has_micromamba, expected):
    """The toolkit's latest build holds the shaper back. Each solver gives up another of the two."""
    channel = laptop.channel
    if has_micromamba:
        program = f'#!/bin/sh\nexec {CACHE}/micromamba/bin/micromamba "$@"'
        channel.add("micromamba", "2.0", {"bin/micromamba": program})
    channel.add("pip", "25")
    # Only the nodes have these, so micromamba must have been told about them.
    channel.add("app", "1", depends=["toolkit", "shaper", "__cuda ==12.4", "__glibc ==2.28"])
    for version in "123":
        channel.add("shaper", version)
    channel.add("toolkit", "1", build="early", number=0, depends=["shaper"])
    channel.add("toolkit", "1", build="late", number=1, depends=["shaper <2"])

    lock = laptop.lock(FILES, nodes=replace(NODES, cuda="12.4"), conda="environment.yml")
    found = {each["name"]: each for each in lock.conda}
    assert {"shaper": found["shaper"]["version"], "toolkit": found["toolkit"]["build"]} == expected
    assert ("conda might choose others" in str(laptop.notes)) != has_micromamba


def test_a_failure_of_condas_solver_is_told(laptop):
    program = "#!/bin/sh\necho out of memory >&2; exit 1"
    laptop.channel.add("micromamba", "2.0", {"bin/micromamba": program})
    laptop.channel.add("app", "1")
    laptop.channel.add("pip", "25")

    assert laptop.lock(FILES, conda="environment.yml").has("app")
    [note] = laptop.notes
    assert "conda might choose others" in note
    assert "out of memory" in note
