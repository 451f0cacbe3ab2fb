from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.lab", "tests.release.compare")
pytest_plugins = ["tests.lab.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_LONG = Path(__file__).with_name("long")
# The longest tests begin first, so that the run does not end on one of them.
_FIRST = (
    "test_shipping",
    "test_training",
    "test_keep_alive",
    "test_containers",
    "test_watch",
    "test_up",
    "test_upgrade",
    "test_pool",
    "test_allocation",
    "test_jobs",
    "test_daily_use",
    "test_faults",
    "test_failed_looks",
    "test_tls_and_secrets",
    "test_down",
    "test_limits",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in (item for item in items if item.path.is_relative_to(_LONG)):
        item.add_marker("long")
    rank = {name: index for index, name in enumerate(_FIRST)}
    items.sort(key=lambda item: ("pure" in item.path.parts, rank.get(item.path.stem, len(rank))))
