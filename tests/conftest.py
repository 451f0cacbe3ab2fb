from hypothesis import settings

pytest_plugins = ["tests.lab.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The tests that mostly wait begin first, so that the run does not end on one of them.
_FIRST = (
    "test_watch",
    "test_pool",
    "test_allocation",
    "test_up",
    "test_faults",
    "test_jobs",
    "test_containers",
)


def pytest_collection_modifyitems(items):
    rank = {name: index for index, name in enumerate(_FIRST)}
    items.sort(key=lambda item: ("pure" in item.path.parts, rank.get(item.path.stem, len(rank))))
