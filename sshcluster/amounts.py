"""Numbers as messages give them."""


def size(count: float) -> str:
    if 0 < count < 1e6:
        return f"{max(1, count / 1e3):.0f} kB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
