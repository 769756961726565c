"""Takes secrets and lone surrogates out of what a program printed."""

import json
from collections.abc import Iterable
from typing import Any

from turnkeep_server.core.text import mended

HIDDEN = "[secret]"


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted(set(filter(None, secrets)), key=len, reverse=True)
        self._escaped = [_dump(secret)[1:-1] for secret in self._secrets]

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return mended(text)

    def json(self, value: object) -> str:
        text = _dump(value)
        if any(secret in text for secret in self._escaped):
            text = _dump(self._within(value))  # Replacing in the text could break a number.
        return mended(text)

    def split(self, text: str) -> tuple[str, str]:
        """What is safe to show of a stream, and its end, which may be half a secret or pair."""
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        cut = len(text) - ("\ud800" <= text[-1:] <= "\udbff")
        for secret in self._secrets:
            start = text.find(secret[0], max(0, len(text) - len(secret)))
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            if start >= 0:
                cut = min(cut, start)
        return mended(text[:cut]), text[cut:]

    def _within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._within(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._within(inner) for inner in value]
        return self.text(value) if isinstance(value, str) else value


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
