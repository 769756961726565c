"""Carries halves of surrogate pairs past msgspec, which refuses them.

A provider may split a pair over two deltas. Each half is disguised as a noncharacter and four hex
digits while its frame is decoded; `mend` then joins neighbours and turns strays into U+FFFD.
"""

import re

from turnkeep_server.base.text import mended

_ESCAPE = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u(d[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_DISGUISED = re.compile("\ufdd0(d[89a-f][0-9a-f]{2})")
_OPEN_PAIR = re.compile("\ufdd0d[89ab][0-9a-f]{2}")


def disguise(json_text: str) -> str:
    return _ESCAPE.sub(lambda m: "\ufdd0" + m[1].lower() if m[1] else m[0], json_text)


def mend(text: str) -> str:
    return mended(_DISGUISED.sub(lambda m: chr(int(m[1], 16)), text))


def split_open_pair(text: str) -> tuple[str, str]:
    """Parts the text from a final first half, whose second may be yet to come."""
    return (text[:-5], text[-5:]) if _OPEN_PAIR.fullmatch(text[-5:]) else (text, "")


def without_strays(json_text: str) -> str:
    return mend(disguise(json_text)) if "\\u" in json_text else json_text
