"""Finds the secrets in the server's environment, so that they can be hidden."""

import re
from collections.abc import Container, Iterator, Mapping

import msgspec

from turnkeep_server.base.redaction import Redactor, url_passwords
from turnkeep_server.config.schema import Config

_SECRET_NAME = (
    r"(?i)KEY|TOKEN|SECRET|PASSW|PASS$|CREDENTIAL|AUTH(?!OR_)|DSN|HEADERS|IDENTITY_HEADER"
)


def redactor_for(config: Config, environ: Mapping[str, str]) -> Redactor:
    """Hides variables that the configuration names or that look secret, and URLs' passwords."""
    return Redactor(secrets_in(environ, set(_named_variables(config))))


def secrets_in(environ: Mapping[str, str], named: Container[str] = ()) -> set[str]:
    secrets: set[str] = set()
    for name, value in environ.items():
        if name in named or re.search(_SECRET_NAME, name):
            secrets.update(line.strip() for line in value.splitlines())
            secrets.add(re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip()))
        secrets.update(url_passwords(value))
    return secrets


def _named_variables(value: object, is_named: bool = False) -> Iterator[str]:
    if isinstance(value, msgspec.Struct):
        for field in value.__struct_fields__:
            yield from _named_variables(getattr(value, field), field.endswith("_env"))
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _named_variables(inner, is_named)
    elif is_named and isinstance(value, str):
        yield value
