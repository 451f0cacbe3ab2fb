"""Numbers as messages and the cluster file give them."""

import re


def bytes_of(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MGT])(?:I?B)?", text.strip().upper())
    return int(float(match[1]) * 1024 ** (2 + "MGT".index(match[2]))) if match else None


def size(count: float) -> str:
    if 0 < count < 1e6:
        return f"{max(1, count / 1e3):.0f} kB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
