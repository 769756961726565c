"""Makes an attachment of a file. Its suffix gives the media type, which the server checks."""

import mimetypes
import os
from pathlib import Path

from turnkeep import v1

REQUEST_BYTES = 32 * 1024 * 1024
_SENT_AS_THEY_ARE = ("image/png", "image/jpeg", "image/gif", "application/pdf", "application/json")
_OFFICE = "application/vnd.openxmlformats-officedocument"
# These are missing from some systems' tables, or differ between them.
_BY_SUFFIX = {
    ".csv": "text/csv",
    ".jfif": "image/jpeg",
    ".webp": "image/webp",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}


def attachment(source: str | os.PathLike[str] | v1.Attachment) -> v1.Attachment:
    if isinstance(source, v1.Attachment):
        return source
    path = Path(source)
    with path.open("rb") as file:
        data = file.read(REQUEST_BYTES + 1)
    if len(data) > REQUEST_BYTES:
        raise ValueError(f"{path} is too large to attach: a request may have 32 MiB")
    name = path.name.encode(errors="replace").decode()
    return v1.Attachment(name=name, media_type=_media_type(path.suffix.lower(), data), data=data)


def _media_type(suffix: str, data: bytes) -> str:
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    guess = mimetypes.guess_type(f"file{suffix}")[0] or "text/plain"
    # The tables call TypeScript a video, so any other guess is believed only of binary data.
    believed = guess in _SENT_AS_THEY_ARE or guess.startswith("text/") or b"\0" in data
    return guess if believed else "text/plain"
