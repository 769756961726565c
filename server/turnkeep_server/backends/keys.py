"""Keeps providers' keys out of a CLI's sandbox: it gets stand-ins, which the proxy swaps back."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from yarl import URL

from turnkeep_server.sandbox.grants import ModelRoute


@dataclass(frozen=True, slots=True)
class Provider:
    """The variables by which a CLI, or the provider's own library, finds the provider."""

    keys: tuple[str, ...]
    url_variable: str
    default_url: str
    paths: str  # A regular expression for its model calls, under that URL.
    headers_variable: str = ""  # A `Name: value` on each line, which may be a gateway's key.

    def url(self, environ: Mapping[str, str]) -> str:
        return environ.get(self.url_variable) or self.default_url

    def has_key(self, environ: Mapping[str, str]) -> bool:
        return any(map(environ.get, self.keys))


ANTHROPIC = Provider(
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    "ANTHROPIC_BASE_URL",
    "https://api.anthropic.com",
    r"/v1/messages(/count_tokens)?",
    "ANTHROPIC_CUSTOM_HEADERS",
)
OPENAI = Provider(
    ("CODEX_API_KEY", "OPENAI_API_KEY"),
    "OPENAI_BASE_URL",
    "https://api.openai.com/v1",
    r"/responses(/compact)?|/chat/completions",
)
GOOGLE = Provider(
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "GOOGLE_GEMINI_BASE_URL",
    "https://generativelanguage.googleapis.com",
    r"/v1(alpha|beta)?/models/[\w.-]+:(streamGenerateContent|generateContent|countTokens)",
)
PROVIDERS = (ANTHROPIC, OPENAI, GOOGLE)


@dataclass(slots=True)
class StandIns:
    """Those of one sandbox."""

    routes: list[ModelRoute] = field(default_factory=list)
    _keys: dict[str, str] = field(default_factory=dict)
    _providers: list[Provider] = field(default_factory=list)

    @classmethod
    def of(cls, providers: Sequence[Provider], environ: Mapping[str, str]) -> "StandIns":
        """A key goes only to the first provider that names its variable."""
        made = cls()
        for provider in providers:
            lines = environ.get(provider.headers_variable, "").splitlines()
            pairs = (line.partition(":") for line in lines if ":" in line)
            headers = {name.strip().lower(): value.strip() for name, _, value in pairs}
            for name in provider.keys:
                if environ.get(name) and name not in made._keys:
                    stand_in = made._keys[name] = f"stand-in-{secrets.token_hex(16)}"
                    url, key = provider.url(environ), environ[name]
                    made.routes.append(ModelRoute(url, provider.paths, stand_in, key, headers))
                    made._providers.append(provider)
        return made

    def applied_to(self, environ: Mapping[str, str], models_url: str) -> dict[str, str]:
        withheld = [each.headers_variable for each in self._providers]
        urls = {each.url_variable: models_url for each in self._providers if each.url_variable}
        return {k: v for k, v in environ.items() if k not in withheld} | urls | self._keys


def hosts_of(urls: Iterable[str]) -> tuple[str, ...]:
    """The entries of `hosts` that let these URLs be reached. A malformed one is a `ValueError`."""
    return tuple(f"{url.host_subcomponent}:{url.port}" for url in map(URL, urls) if url.host)
