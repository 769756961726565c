"""Reads the bytes of an image or of text. For images and large texts it runs as a child process."""

import codecs
import io
from typing import NamedTuple

from turnkeep_server.base.processes.checker_main import answer_questions

MAX_PIXELS = 80_000_000
MEMORY_BYTES = 1 << 30
# Pillow holds four copies of a WebP's pixels, so of a larger one only the container is checked.
_DECODED_WEBP_PIXELS = MAX_PIXELS // 4
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

# Each byte-order mark, and the codecs that read it. UTF-32's first: one begins like UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: ("utf-32", "utf-32-le"),
    codecs.BOM_UTF32_BE: ("utf-32", "utf-32-be"),
    codecs.BOM_UTF16_LE: ("utf-16", "utf-16-le"),
    codecs.BOM_UTF16_BE: ("utf-16", "utf-16-be"),
    codecs.BOM_UTF8: ("utf-8", "utf-8-sig"),
}
_PYTHONS_OWN_CODECS = ("idna", "punycode", "raw-unicode-escape", "unicode-escape")
# The registered names of Windows' Japanese and Thai code pages, which Python 3.11 lacks.
_CODEC_NAMES = {"windows-31j": "cp932", "windows-874": "cp874"}


class Found(NamedTuple):
    problem: str = ""
    image_type: str = ""
    utf8: bytes | None = None  # Of text that came in another charset.


def read_text(data: bytes, charset: str) -> Found:
    """With no charset, the text must be UTF-8."""
    expected = charset or "UTF-8"
    advice = "save it as UTF-8, or give its charset in the media type, as in `text/csv; charset={}`"
    try:
        codec = codecs.lookup(_CODEC_NAMES.get(expected.lower(), expected)).name
        if codec in _PYTHONS_OWN_CODECS:
            raise LookupError
        marked = next((names for mark, names in _MARKS.items() if data.startswith(mark)), None)
        if marked and codec not in marked:
            cause = f"the text has the byte-order mark of {marked[1].upper()}, so is not {expected}"
            return Found(f"{cause}: {advice.format(marked[0])}")
        text = data.decode(codec)
        # Unmarked UTF-16 is often valid UTF-8, with a NUL beside each letter.
        if "\0" in text[:2]:
            cause = f"read as {expected}, the text opens with a NUL, as UTF-16 and binary files do"
            return Found(f"{cause}: {advice.format('utf-16le')}")
        return Found(utf8=None if codec == "utf-8" else text.removeprefix("\ufeff").encode())
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        cause = f"the text is not {expected} at byte {error.start:,}"
        return Found(f"{cause}: {advice.format('windows-1252')}")
    except (LookupError, ValueError):
        return Found(f"the charset {charset!r} is not known: use one such as utf-8 or windows-1252")


def read_image(data: bytes) -> Found:
    from PIL import Image

    formats = [each.removeprefix("image/").upper() for each in IMAGE_TYPES]
    too_large = Found(f"the image has more than {MAX_PIXELS:,} pixels: scale it down")
    try:
        with Image.open(io.BytesIO(data), formats=formats) as image:
            # Phones write JPEGs with extra pictures inside, which Pillow calls MPO.
            found = "JPEG" if image.format == "MPO" else str(image.format)
            if image.width * image.height > MAX_PIXELS:
                return too_large
            image.draft(None, (1, 1))  # A JPEG is then read whole, but kept at an eighth the size.
            if found != "WEBP" or image.width * image.height <= _DECODED_WEBP_PIXELS:
                image.load()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return too_large
    except Exception:  # Pillow's decoders raise many types.
        return Found(
            "the data does not decode as a PNG, JPEG, GIF or WebP image:"
            " it is damaged, cut short or in another format"
        )
    return Found(image_type=f"image/{found.lower()}")


def _answer(data: bytes, charset: str | None) -> tuple[object, ...]:
    # A plain tuple, since a class defined in `__main__` cannot be unpickled by the server.
    return tuple(read_image(data) if charset is None else read_text(data, charset))


if __name__ == "__main__":
    import PIL.Image  # So that a spare child is ready for its first image.

    PIL.Image.preinit()
    answer_questions(_answer, MEMORY_BYTES)
