"""The index that finds sessions by their words, their agent and when they were made.

No commit writes to it. Each session's row says how much of its log the index takes in, and
`sessions/search.py` reads the rest. It holds a digest of each word, and never the word.
"""

import hashlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from turnkeep_server.base import limits, search_terms
from turnkeep_server.store.sql import Fetch

SMALL_RECORD_BYTES = 16 * limits.KIB
_DIGEST_BYTES = 6
_SESSIONS_AT_ONCE = 100
_RECORDS_AT_ONCE = 600


@dataclass(slots=True)
class Tail:
    """Records that the index lacks and, once they have been read, what they add to it."""

    position: int
    session_id: str
    after: int
    through: int
    is_whole: bool  # The log ended there.
    terms: str = ""  # Each has a space after it. A few may be repeated, which does no harm.
    agent_id: str | None = None  # None leaves it as it is.
    create_time: int | None = None

    def add(self, terms: str) -> None:
        self.terms += terms
        if len(self.terms) > limits.SEARCHED_WORDS * (2 * _DIGEST_BYTES + 1):
            self.terms = distinct(self.terms)


class SearchIndex(Protocol):
    async def records(self, tails: Sequence[Tail]) -> Sequence[tuple[int, int, bytes | None]]:
        """The position, sequence and data of each, in order. A record that is not small is None."""

    async def add(self, tails: Sequence[Tail]) -> None:
        """It passes over a session that is gone, or whose tail another server has added."""

    def purge(self) -> AsyncIterator[None]:
        """Drops, a step at a time, the digests that the index has only marked as deleted."""


@dataclass(frozen=True)
class SearchTable:
    _fetch: Fetch
    index: SearchIndex

    async def tails(self, before: int) -> list[Tail]:
        """Some, from before that position, newest first. Only the last may not be whole."""
        rows = await self._fetch(
            f"""SELECT position, id, searched_sequence, last_sequence FROM $schema.sessions
            WHERE searched_sequence < last_sequence AND position < $1
            ORDER BY position DESC LIMIT {_SESSIONS_AT_ONCE}""",
            before,
        )
        tails, room = [], _RECORDS_AT_ONCE
        for position, session_id, after, last in rows:
            through = min(last, after + room)
            tails.append(Tail(position, session_id, after, through, through == last))
            if not (room := room - (through - after)):
                break
        return tails


def term_for(word: str, *, is_note: bool) -> str:
    """A note's words have terms of their own, for which an end user's search never asks."""
    kind = b"note" if is_note else b""
    return hashlib.blake2s(word.encode(), digest_size=_DIGEST_BYTES, person=kind).hexdigest()


def distinct(terms: str) -> str:
    """The first of them, as many as a session may have."""
    return " ".join([*islice(dict.fromkeys(terms.split()), limits.SEARCHED_WORDS), ""])


def terms_to_find(query: str, *, with_notes: bool) -> list[list[str]]:
    """For `SessionQuery.terms`."""
    if not query:
        return []
    if len(query) > limits.QUERY_CHARACTERS:  # Half a word would find nothing.
        query = "".join(query[: limits.QUERY_CHARACTERS].rsplit(maxsplit=1)[:1])
    words = search_terms.words(query)
    kinds = (False, True) if with_notes else (False,)
    # No session has the empty word, so a query without words finds nothing.
    wanted = words[: limits.QUERY_TERMS] or [""]
    return [[term_for(word, is_note=kind) for kind in kinds] for word in wanted]
