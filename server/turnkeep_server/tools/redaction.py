"""Takes the server's secrets out of text that a tool wrote."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

import msgspec

from turnkeep_server.config.schema import Config

_HIDDEN = "[hidden]"
_SHORTEST_SECRET = 6  # Hiding "1" or "true" everywhere would only garble the text.
_SECRET_NAME = r"(?i)KEY|TOKEN|SECRET|PASSW|PASS$|CREDENTIAL|AUTH(?!OR_)|DSN|HEADERS"
_URL_PASSWORD = r"(://[^\s/:@]{0,256}:)([^\s/]{1,1024})@"


class Redactor:
    """Hides variables that the configuration names or that look secret, and URLs' passwords."""

    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        named = set(_named_variables(config))
        secrets: set[str] = set()
        for name, value in environ.items():
            if name in named or re.search(_SECRET_NAME, name):
                secrets.update(line.strip() for line in value.splitlines())
                secrets.add(re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip()))
            secrets.update(unquote(password) for _, password in re.findall(_URL_PASSWORD, value))
        spellings = {
            spelling
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
            for spelling in (secret, repr(secret)[1:-1], quote(secret, safe="", errors="replace"))
        }
        self._secrets = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        return re.sub(_URL_PASSWORD, rf"\1{_HIDDEN}@", text)


def _named_variables(value: object, is_named: bool = False) -> Iterator[str]:
    if isinstance(value, msgspec.Struct):
        for field in value.__struct_fields__:
            yield from _named_variables(getattr(value, field), field.endswith("_env"))
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _named_variables(inner, is_named)
    elif is_named and isinstance(value, str):
        yield value
