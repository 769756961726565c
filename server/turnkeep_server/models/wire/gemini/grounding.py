"""What Google Search found for a reply, and for which parts of it."""

from collections.abc import Iterator

from msgspec import Struct

from turnkeep_server.base import limits
from turnkeep_server.models.wire.citations import Source


class _Page(Struct):
    uri: str = ""
    title: str = ""


class _Chunk(Struct):
    web: _Page | None = None


class _Segment(Struct, rename="camel"):
    start_index: int = 0  # In UTF-8 bytes.
    end_index: int = 0
    text: str = ""


class _Support(Struct, rename="camel"):
    segment: _Segment | None = None
    grounding_chunk_indices: list[int] = []


class Grounding(Struct, rename="camel"):
    web_search_queries: list[str] = []
    grounding_chunks: list[_Chunk] = []
    grounding_supports: list[_Support] = []

    def extend(self, more: "Grounding") -> None:
        """A stream's indexes count the chunks of all its frames, unless a frame repeats them."""
        self.web_search_queries += more.web_search_queries
        for name in ("grounding_chunks", "grounding_supports"):
            known, added = getattr(self, name), getattr(more, name)
            known += added[len(known) :] if added[: len(known)] == known else added


def searches_of(grounding: Grounding, bills_each: bool) -> int:
    if bills_each:
        return len(set(filter(None, grounding.web_search_queries)))
    return int(any(chunk.web for chunk in grounding.grounding_chunks))


def sources_of(grounding: Grounding, text: str, start: int) -> Iterator[Source]:
    """`start` is where this response's text begins in the reply's."""
    pages = {i: chunk.web for i, chunk in enumerate(grounding.grounding_chunks) if chunk.web}
    unplaced = dict(pages)
    written = text[start:].encode()
    for support in grounding.grounding_supports[: limits.CITATIONS]:
        segment = support.segment or _Segment()
        passage = segment.text or written[segment.start_index : segment.end_index].decode(
            errors="ignore"
        )
        at = start + len(written[: segment.start_index].decode(errors="ignore"))
        if not text.startswith(passage, at):  # The offsets may count from a later part's start.
            at = text.find(passage, start)
        for index in support.grounding_chunk_indices:
            if page := pages.get(index):
                unplaced.pop(index, None)
                yield Source(page.uri, page.title, start=at, end=at + len(passage))
    for page in unplaced.values():
        yield Source(page.uri, page.title)
