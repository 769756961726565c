"""Signatures that any scripted server can check, with no memory of having made them."""

import base64
import hashlib


def sign(wire_format, model, text=""):
    digest = hashlib.sha256(ascii((wire_format, model, text)).encode()).digest()
    return base64.b64encode(digest).decode()
