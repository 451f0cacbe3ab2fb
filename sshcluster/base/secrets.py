"""Blanks what is known to be a secret, and what looks like one."""

import re
from collections.abc import Iterable

_WORDS = r"token|secret|passw(?:or)?d|passphrase|credential|apikey"
SECRET_NAME = rf"(?:{_WORDS}|[_-](?:key|pass|pwd)(?![a-z]))\w{{0,30}}"
_ANYWHERE = [
    r"(\b(?:Bearer|Authorization: Basic) +)\S+",
    r"(://)[^/\s@]+(?=@)",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-]*",
]
_IN_LOGS = [
    rf"""({SECRET_NAME}\\*["']?[ \t]*[=:][ \t]*)(?:\\*"[^"\n]*"|'[^'\n]*'|[^\s,;&]+)""",
    rf"""(--[\w-]{{0,40}}{SECRET_NAME}(?: +|["'], *))\S+""",
]
# Code and commands are full of tokenizers and `max_tokens=512`. There, the name has to end with the
# word, and the value to be long and have both letters and digits. A password may be shorter.
_KEY = r"(?:token|secret|credential|apikey|[_-]key)"
_BETWEEN = r"""["']?[ \t]*[=: ][ \t]*["']?"""
_IN_CODE = [
    rf"({_KEY}{_BETWEEN})(?=[\w/+-]*\d)(?=[\w/+-]*[a-z])[\w/+-]{{16,}}",
    r"""(passw(?:or)?d["']?[ \t]*[=:][ \t]*["'])[^"'\n]+""",
    r"(--[\w-]{0,40}passw(?:or)?d[= ])\S+",
    r"(passw(?:or)?d[ \t]*[=:][ \t]*)(?=[^\s(\[]*[\d!@#%^&])[^\s(\[]+(?!\S)",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?s:.*?)(?=-----END|\Z)",
]


def without_secrets(text: str, known: Iterable[str], in_code: bool = False) -> str:
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, "***")
    for pattern in (*(_IN_CODE if in_code else _IN_LOGS), *_ANYWHERE):
        text = re.sub(pattern, r"\1***", text, flags=re.I)
    return text
