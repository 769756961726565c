"""Blobs that are stored in parts, so that versions of one long text share what they have in common.

Such a blob's own row holds only a list of its parts, each of which is an ordinary blob.
"""

import io
import zlib
from collections.abc import Iterable

from turnkeep_server.base.limits import KIB

MARK = "_parts"  # It ends the id.
_SHORTEST, _LONGEST = 8 * KIB, 128 * KIB
_LINES_PER_CUT = 256


def split(text: bytes) -> list[bytes]:
    """A line's content decides whether a part ends there, so an insertion moves no later cut."""
    parts, start, end = [], 0, 0
    for line in io.BytesIO(text):
        end += len(line)
        is_cut = end - start >= _SHORTEST and zlib.crc32(line) % _LINES_PER_CUT == 0
        if is_cut or end - start >= _LONGEST or end == len(text):
            parts.append(text[start:end])
            start = end
    return parts


def listing(parts: Iterable[tuple[str, int]]) -> bytes:
    return "".join(f"{blob_id} {size}\n" for blob_id, size in parts).encode()


def listed(data: bytes) -> list[tuple[str, int]]:
    """Each part's id and size."""
    return [(blob_id, int(size)) for blob_id, size in map(str.split, data.decode().splitlines())]
