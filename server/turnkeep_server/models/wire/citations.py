"""The sources that a provider's search gives for an answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from turnkeep import v1
from turnkeep_server.base import limits


@dataclass(slots=True)
class Source:
    """Its fields are as the provider sent them, so of any type. Its place is in code points."""

    url: Any
    title: Any = ""
    quote: Any = ""
    start: int = 0
    end: int = 0

    @property
    def is_a_web_page(self) -> bool:
        """Readers make links of these, so no other scheme passes."""
        url = self.url if isinstance(self.url, str) else ""
        return url.lower().startswith(("http://", "https://")) and len(url) <= limits.URL_CHARACTERS


def annotated(annotation: dict[str, Any], offset: int = 0) -> Source:
    """From a `url_citation` of either OpenAI format, on text that begins at `offset`."""
    source = Source(annotation.get("url"), annotation.get("title"), annotation.get("content"))
    start, end = annotation.get("start_index"), annotation.get("end_index")
    if isinstance(start, int) and isinstance(end, int):
        source.start, source.end = offset + start, offset + end
    return source


def citations(
    sources: Sequence[Source], text: str, mend: Callable[[str], str]
) -> list[v1.Citation]:
    places = [(s.start, s.end) if 0 <= s.start < s.end <= len(text) else (0, 0) for s in sources]
    in_bytes, last = {0: 0}, 0
    for point in sorted({point for place in places for point in place}):
        in_bytes[point] = in_bytes[last] + len(text[last:point].encode())
        last = point
    return [
        v1.Citation(
            url=mend(source.url),
            title=mend(str(source.title or "")),
            quote=mend(str(source.quote or "")),
            start_offset=in_bytes[start],
            end_offset=in_bytes[end],
        )
        for source, (start, end) in zip(sources, places, strict=True)
    ]
