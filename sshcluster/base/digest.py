"""Short names for what we leave on nodes. Later releases look for them, so this never changes."""

import hashlib


def digest(*parts: str, length: int = 20) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:length]
