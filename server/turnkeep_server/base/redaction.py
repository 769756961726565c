"""Takes secrets, and the server's paths and hosts, out of text before it is logged or shown."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote
from weakref import WeakSet

from turnkeep_server.base.text import mended

_SHORTEST_SECRET = 6  # Hiding "1", "true" or a dummy key `x` everywhere would only garble the text.
_URL_PASSWORD = r"(://[^\s/:@]{0,256}:)([^\s/]{1,1024})@"
_WORD = r"""[^\s'"`()<>\[\],;]"""
_PATHS_AND_HOSTS = (
    # Within a URL, brackets hold an IPv6 address, or the marker that replaced a password.
    (rf"\b[a-zA-Z][\w+]{{0,30}}://(?:\[[\w:.%]+\]|{_WORD})*", "[address]"),
    (r"""(?<=['"`])~?/[^'"`\n]{1,1000}(?=['"`])""", "[path]"),  # In quotes, it may hold spaces.
    # One slash within a word is more often a media type or a model's name.
    (rf"(?<!{_WORD})(?:[~.]{{0,2}}/{_WORD}+|(?={_WORD}*(?:[=:]/|/[^/\s]*/)){_WORD}+)", "[path]"),
    (r"(?<![\w.-])[\w.-]+@[a-zA-Z][\w.-]*", "[host]"),
    (r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b", "[host]"),
    (
        r"(?i)(?<![\w:])\[?(?=[\da-f:]*::|(?:[\da-f]+:){7})[\da-f:]{3,}(?:\]:\d+|\])?(?!\w)",
        "[host]",
    ),
    (r"(?<![\w.-])(?:[\w-]+\.)+[a-zA-Z][\w-]+(?::\d+)?", "[name]"),  # A host's, or a file's.
    (r"(?<![\w.-])(?:[a-zA-Z][\w-]*(?::\d{2,5}\b| port \d+)|localhost\b)", "[host]"),
    (r"""(?i)\b(host(?:name)?[:=] ?['"]?|hostname |ENOTFOUND |EAI_AGAIN )[\w-]+""", r"\1[host]"),
)
_SEARCHED_CHARACTERS = 1500


class Redactor:
    """Replaces secrets with a marker, whether they are plain, escaped or URL-encoded.

    Call it on an error or a log line. `text`, `json` and `split` are for content, such as an
    agent's answer: they hide only the given secrets, and leave a sample URL's password alone.
    All of them return text with no half of a surrogate pair, which protobuf would refuse.
    """

    def __init__(
        self, secrets: Iterable[str], *, marker: str = "[hidden]", shortest: int = _SHORTEST_SECRET
    ) -> None:
        self._given: set[str] = set()
        self._marker, self._shortest = marker, shortest
        self._derived = WeakSet[Redactor]()
        self.learn(secrets)

    def learn(self, secrets: Iterable[str]) -> None:
        """From now on it hides these too, and so does each that `plus` has made of it."""
        self._given = self._given.union(secrets)
        spellings = {
            spelling
            for secret in self._given
            if len(secret) >= self._shortest
            for spelling in (secret, repr(secret)[1:-1], quote(secret, safe="", errors="replace"))
        }
        self._secrets = sorted(spellings, key=len, reverse=True)
        self._escaped = [_dump(secret)[1:-1] for secret in self._secrets]
        for each in self._derived:
            each.learn(self._given)

    def __call__(self, text: str) -> str:
        """Hides the secrets, and the password of any URL."""
        return re.sub(_URL_PASSWORD, rf"\1{self._marker}@", self.text(text))

    def plus(self, secrets: Iterable[str]) -> "Redactor":
        """One that also hides these, such as a user's credentials while they are in use."""
        wider = Redactor([*self._given, *secrets], marker=self._marker, shortest=self._shortest)
        self._derived.add(wider)
        return wider

    def text(self, text: str) -> str:
        return mended(self._replaced(text))

    def json(self, value: object) -> str:
        text = _dump(value)
        if any(secret in text for secret in self._escaped):
            text = _dump(self._within(value))  # Replacing in the text could break a number.
        return mended(text)

    def split(self, text: str) -> tuple[str, str]:
        """What is safe to show of a stream, and its end, which may be half a secret or pair."""
        text = self._replaced(text)
        cut = len(text) - ("\ud800" <= text[-1:] <= "\udbff")
        for secret in self._secrets:
            start = text.find(secret[0], max(0, len(text) - len(secret)))
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            if start >= 0:
                cut = min(cut, start)
        return mended(text[:cut]), text[cut:]

    def finds(self, data: bytes) -> bool:
        return any(secret.encode(errors="replace") in data for secret in self._secrets)

    def _replaced(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, self._marker)
        return text

    def _within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._within(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._within(inner) for inner in value]
        return self.text(value) if isinstance(value, str) else value


def url_passwords(text: str) -> list[str]:
    return [unquote(password) for _, password in re.findall(_URL_PASSWORD, text)]


def without_paths_and_hosts(text: str) -> str:
    """Makes a program's error fit for an owner to read.

    It goes by shape, and errs toward hiding. Take secrets out first, since this may split one.
    """
    text = text[:_SEARCHED_CHARACTERS]
    for pattern, marker in _PATHS_AND_HOSTS:
        text = re.sub(pattern, marker, text)
    return text


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
