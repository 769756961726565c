"""Keeps a prompt's images within a model's limits. What is stored does not change."""

import functools
import hashlib
import io
from dataclasses import replace

from turnkeep_server.base import limits
from turnkeep_server.base.processes.checkers import Checkers
from turnkeep_server.core.log.conversation.messages import Media, Message
from turnkeep_server.models.fitting import scaling
from turnkeep_server.models.quirks.table import Quirks

# Within every limit known, so that a copy stays the same as more images join it. Models scale
# larger images down to about this themselves.
_SCALED_SIDE = 2000
_SCALED_BYTES = 3 * limits.MIB
_COPIES_BYTES = 32 * limits.MIB
_CPU_SECONDS = 30


async def fitted(messages: list[Message], quirks: Quirks) -> list[Message]:
    count = sum(_is_image(media) for message in messages for media in message.attachments)
    if not count:
        return messages
    surplus = max(count - (quirks.most_images or count), 0)
    side = quirks.image_side
    if quirks.many_images and count - surplus > quirks.many_images[0]:
        side = quirks.many_images[1]

    fitting = []
    for message in messages:
        kept, notes = [], ""
        for media in message.attachments:
            if not _is_image(media):
                kept.append(media)
            elif surplus:
                surplus -= 1
                name = media.name or media.media_type
                notes += f"\n[An image ({name}) is left out, to make room for newer ones.]"
            else:
                kept.append(await _within(media, side, quirks.image_bytes))
        changed = replace(message, text=message.text + notes, attachments=tuple(kept), encoded={})
        fitting.append(changed if message.attachments else message)
    return fitting


def _is_image(media: Media) -> bool:
    return media.media_type.startswith("image/")


async def _within(media: Media, side: int | None, size: int | None) -> Media:
    if not (size and len(media.data) > size) and not (side and _longest_side(media.data) > side):
        return media
    side, size = min(side or _SCALED_SIDE, _SCALED_SIDE), min(size or _SCALED_BYTES, _SCALED_BYTES)
    copy = await _scaler().copy_of(media.data, side, size)
    return Media(copy[0], media.name, data=copy[1]) if copy else media


def _longest_side(data: bytes) -> int:
    """Reads the header alone. An image that cannot be read is for the provider to refuse."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=scaling.FORMATS) as image:
            return max(image.size)
    except Exception:  # Pillow's decoders raise many types.
        return 0


class _Scaler:
    """Keeps the latest copies, since each call of a session needs the same ones again."""

    def __init__(self) -> None:
        self._children = Checkers(scaling.__name__, at_once=2, for_each_owner=1)
        self._copies: dict[tuple[bytes, int, int], tuple[str, bytes]] = {}

    async def copy_of(self, data: bytes, side: int, size: int) -> tuple[str, bytes] | None:
        key = (hashlib.sha256(data).digest(), side, size)
        copy = self._copies.pop(key, None) or await self._children.ask(
            data, side, size, cpu_seconds=_CPU_SECONDS, if_too_expensive=None
        )
        if copy:
            self._copies[key] = copy
            while sum(len(kept) for _, kept in self._copies.values()) > _COPIES_BYTES:
                del self._copies[next(iter(self._copies))]
        return copy


@functools.cache
def _scaler() -> _Scaler:
    return _Scaler()
