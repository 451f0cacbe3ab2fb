"""Numbers as messages and the cluster file give them."""

import re

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT = "days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s"


def bytes_of(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MGT])(?:I?B)?", text.strip().upper())
    return int(float(match[1]) * 1024 ** (2 + "MGT".index(match[2]))) if match else None


def duration_of(text: str) -> float | None:
    """The seconds in `2h`, `1.5 hours` or `1d12h`. A number needs its unit."""
    part = rf"\s*([0-9]{{1,9}}(?:\.[0-9]+)?) ?({_UNIT})"
    if not re.fullmatch(f"(?:{part})+", text := text.strip().lower()):
        return None
    return sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(part, text))


def size(count: float) -> str:
    if 0 < count < 1e6:
        return f"{max(1, count / 1e3):.0f} kB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
