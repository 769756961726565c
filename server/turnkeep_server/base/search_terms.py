"""Divides a text, in any language, into the terms that a full text index holds.

The databases' own parsers disagree, and neither divides scripts that have no spaces. So a store is
given finished terms, both to index and to search for, and no text is ever read as query syntax.
Changing the terms means indexing again all that is stored.
"""

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby

from turnkeep_server.base import limits

# Accents, the optional vowel signs of Hebrew and Arabic, and characters that do not show.
_IGNORED = re.compile(
    "[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\u200c\u200d\ufe00-\ufe0f]"
)
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
# In Han and Hangul one character can be a word. Korean has spaces, but not before its particles.
_IDEOGRAPHS = re.compile("[\u3005\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af]")
# Thai, Lao, Tibetan, Burmese, Khmer and kana.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff]")
_LONGEST_TERM = 64
_ASCII_WORD = re.compile(f"([a-z0-9]{{1,{_LONGEST_TERM}}})[a-z0-9]*")
_SHORTEST_STEM, _USUAL_STEM, _LONGEST_ENDING = 3, 5, 3


class _Kind(Enum):
    GAP = auto()
    SPACED = auto()
    UNSPACED = auto()
    SYMBOL = auto()


def words(text: str) -> list[str]:
    """Without case or accents. In a script with no spaces, each pair of characters is one."""
    if text.isascii():  # The same words, several times faster.
        if text.isalnum():
            return [text[:_LONGEST_TERM].lower()]
        return list(dict.fromkeys(_ASCII_WORD.findall(text.lower())))
    return list(dict.fromkeys(word for word, _ in _words(text)))


def terms(text: str) -> list[str]:
    """The words and then their beginnings, so that `allergy` finds `allergic`."""
    found = dict(_words(text))
    stems = (stem for word, is_spaced in found.items() if is_spaced for stem in _stems(word))
    return list(dict.fromkeys([*found, *stems]))


def query_terms(query: str) -> list[str]:
    return terms(query[: limits.QUERY_CHARACTERS])[: limits.QUERY_TERMS]


def _words(text: str) -> Iterator[tuple[str, bool]]:
    """Each with whether its script has spaces."""
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    for kind, characters in groupby(unicodedata.normalize("NFC", bare).translate(_PLAIN), _kind):
        run = "".join(characters)
        if kind is _Kind.SPACED:
            yield run[:_LONGEST_TERM], True
        elif kind is _Kind.SYMBOL:
            yield from ((symbol, False) for symbol in run)
        elif kind is _Kind.UNSPACED:
            pairs = [run[at : at + 2] for at in range(max(len(run) - 1, 1))]
            yield from ((word, False) for word in pairs + _IDEOGRAPHS.findall(run))


def _stems(word: str) -> list[str]:
    if any(map(str.isdigit, word)):
        return []
    lengths = range(max(len(word) - _LONGEST_ENDING, _SHORTEST_STEM), len(word))
    return [word[:length] for length in (*lengths, _USUAL_STEM)]


@lru_cache(4096)
def _kind(character: str) -> _Kind:
    category = unicodedata.category(character)
    if category[0] not in "LMN":
        return _Kind.SYMBOL if category == "So" else _Kind.GAP
    is_unspaced = _IDEOGRAPHS.match(character) or _UNSPACED.match(character)
    return _Kind.UNSPACED if is_unspaced else _Kind.SPACED
