"""Files that come as `data:` URLs. The server fetches no other kind for a caller."""

import base64
from urllib.parse import unquote_to_bytes

from turnkeep import v1
from turnkeep_server.base.errors import invalid


def attachment_of(url: str, field: str, name: str = "") -> v1.Attachment:
    heading, comma, content = url.partition(",")
    if not comma or heading[:5].lower() != "data:":
        raise invalid(field, "a file must be a data: URL, since this server fetches no address")
    media_type = heading[5:].removesuffix(";base64")
    if media_type == heading[5:]:
        data = unquote_to_bytes(content)
    else:
        try:
            data = base64.b64decode(content, validate=True)
        except ValueError:
            raise invalid(field, "the content of a data: URL is not base64") from None
    return v1.Attachment(media_type=media_type or "text/plain", name=name, data=data)
