"""The text of a call's arguments."""

import json
import re

import msgspec

_ANOTHER_OBJECT = re.compile(r"\}\s*\{")
_SPACE = re.compile(r"\s*")


def argument_text(raw: msgspec.Raw) -> str:
    """Arguments that came as a JSON string or as an object, with every digit kept."""
    data = bytes(raw)
    if data.startswith(b'"'):
        return msgspec.json.decode(data, type=str)
    return "" if data == b"null" else data.decode(errors="replace")


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def said_once(text: str) -> str:
    """Some servers send the arguments in pieces and also whole. Objects that differ are kept."""
    if not _ANOTHER_OBJECT.search(text) or is_json(text):
        return text
    # Numbers are compared as written, since floats would make near ones equal.
    decoder = json.JSONDecoder(parse_float=lambda digits: {"\0": digits})
    rest, start, first, meanings = text.strip(), 0, "", set[str]()
    try:
        while start < len(rest) and len(meanings) < 2:
            value, end = decoder.raw_decode(rest, start)
            first = first or rest[:end]
            meanings.add(json.dumps(value, sort_keys=True))
            space = _SPACE.match(rest, end)
            start = space.end() if space else end
    except (ValueError, RecursionError):
        return text
    return first if len(meanings) == 1 else text
