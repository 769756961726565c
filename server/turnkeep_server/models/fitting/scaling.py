"""Scales an image down. It runs as a child process, since decoding takes time and memory."""

import io

from turnkeep_server.base.processes.checker_main import answer_questions

FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_MEMORY_BYTES = 2 << 30


def scaled(data: bytes, side: int, size: int) -> tuple[str, bytes] | None:
    """The media type and bytes of a copy within both limits. The same input gives the same copy."""
    from PIL import Image, ImageOps

    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
        kind = "JPEG" if image.format in ("JPEG", "MPO") else "PNG"
        image.draft(None, (side, side))
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image if image.mode == mode else image.convert(mode)
        image.thumbnail((side, side), Image.Resampling.LANCZOS)
        image = ImageOps.exif_transpose(image)  # The copy has no tag to say which way is up.
        while True:
            image.save(file := io.BytesIO(), kind, quality=85)
            if file.tell() <= size:
                return f"image/{kind.lower()}", file.getvalue()
            if kind == "PNG" and mode == "RGB":
                kind = "JPEG"
            else:
                image.thumbnail((max(image.size) * 3 // 4,) * 2, Image.Resampling.LANCZOS)
    except Exception:  # Pillow's decoders raise many types.
        return None


if __name__ == "__main__":
    answer_questions(scaled, _MEMORY_BYTES)
