"""Checks that an attachment is what it claims to be, before a provider chokes on it."""

import asyncio
import functools
import io
import re
from concurrent.futures import ThreadPoolExecutor

from turnkeep import v1
from turnkeep_server.core.errors import Refusal, quoted

MAX_PIXELS = 80_000_000

_IMAGE_FORMATS = {
    "image/png": "PNG",
    "image/jpeg": "JPEG",
    "image/gif": "GIF",
    "image/webp": "WEBP",
}
_ALIASES = {"image/jpg": "image/jpeg"}
_TEXT_TYPES = re.compile(
    r"text/[a-z0-9][a-z0-9.+_-]{0,126}"
    r"|application/([a-z0-9._-]{1,120}\+)?(json|xml|yaml)"
    r"|application/(javascript|jsonl|sql|toml|x-ndjson|x-sh|x-yaml)"
)
_PDF_HEADER_WINDOW = 1024  # Readers accept this much before the header.


async def check_attachment(media_type: str, data: bytes, field: str) -> str:
    """Returns the media type in lower case, without parameters or aliases."""
    essence = media_type.partition(";")[0].strip().lower()
    essence = _ALIASES.get(essence, essence)
    if problem := await _problem(essence, data):
        raise Refusal(v1.ERROR_REASON_INVALID_ATTACHMENT, problem, field=field)
    return essence


async def _problem(media_type: str, data: bytes) -> str | None:
    if not data:
        return "the file is empty"
    if media_type in _IMAGE_FORMATS:
        return await asyncio.wrap_future(_decoders().submit(_image_problem, media_type, data))
    if media_type == "application/pdf":
        is_pdf = b"%PDF-" in data[:_PDF_HEADER_WINDOW]
        return None if is_pdf else "the data is not a PDF: it lacks the %PDF- header"
    if _TEXT_TYPES.fullmatch(media_type):
        try:
            data.decode()
        except UnicodeDecodeError as error:
            return f"the text is not UTF-8 at byte {error.start:,}: save it as UTF-8"
        return None
    return (
        f"the media type {quoted(media_type)} is not supported: use {', '.join(_IMAGE_FORMATS)},"
        " application/pdf, or a type of text such as text/plain or application/json"
    )


@functools.cache
def _decoders() -> ThreadPoolExecutor:
    # Few, because each may hold a whole decoded image.
    return ThreadPoolExecutor(2, thread_name_prefix="images")


def _image_problem(media_type: str, data: bytes) -> str | None:
    from PIL import Image

    too_large = f"the image has more than {MAX_PIXELS:,} pixels: scale it down"
    try:
        with Image.open(io.BytesIO(data), formats=list(_IMAGE_FORMATS.values())) as image:
            # Phones write JPEGs with extra pictures inside, which Pillow calls MPO.
            found = "JPEG" if image.format == "MPO" else str(image.format)
            if found != _IMAGE_FORMATS[media_type]:
                return f"the data is image/{found.lower()}, not {media_type}"
            if image.width * image.height > MAX_PIXELS:
                return too_large
            image.draft(None, (1, 1))  # A JPEG is then read whole, but kept at an eighth the size.
            image.load()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return too_large
    except Exception:  # Pillow's decoders raise many types.
        return f"the data does not decode as {media_type}: it is damaged, cut short or no image"
    return None
