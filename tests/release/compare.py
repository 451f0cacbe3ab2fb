"""Compares today's JSON with the release's."""


def fields(value, path=""):
    """Each field's path, and its type unless it is null."""
    yield path
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from fields(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, f"{path}[]")
    if value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def assert_same_answer(old, new):
    missing = set(fields(old)) - set(fields(new))
    assert not missing, f"the release's JSON has {sorted(missing)}"
