"""Signs a webhook by Standard Webhooks 1.0.0, with HMAC-SHA256."""

import base64
import hmac
from collections.abc import Sequence

SHORTEST_KEY_BYTES = 24


def key_from(secret: str) -> bytes:
    """Raises a `ValueError` that does not quote the secret."""
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise ValueError("is not whsec_ followed by base64") from None
    if len(key) < SHORTEST_KEY_BYTES:
        raise ValueError(f"holds {len(key)} bytes, and needs at least {SHORTEST_KEY_BYTES}")
    return key


def signed_headers(
    keys: Sequence[bytes], delivery_id: str, unix_time: int, body: bytes
) -> dict[str, str]:
    signed = f"{delivery_id}.{unix_time}.".encode() + body
    signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys)
    return {
        "webhook-id": delivery_id,
        "webhook-timestamp": str(unix_time),
        "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
    }
