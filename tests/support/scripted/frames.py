"""Server-sent event framing."""

import json


def frame(payload, named=False):
    name = f"event: {payload['type']}\n" if named else ""
    return f"{name}data: {json.dumps(payload, separators=(',', ':'))}\n\n".encode()


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]
