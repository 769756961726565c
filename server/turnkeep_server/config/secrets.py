"""Finds the secrets in the server's environment and files, so that they can be hidden."""

import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from turnkeep_server.base import limits
from turnkeep_server.base.errors import SetupError
from turnkeep_server.base.redaction import Redactor, url_passwords
from turnkeep_server.config.schema import Config

_SECRET_NAME = (
    r"(?i)KEY|TOKEN|SECRET|PASSW|PASS$|CREDENTIAL|AUTH(?!OR_)|DSN|HEADERS|IDENTITY_HEADER"
)


def redactor_for(config: Config, environ: Mapping[str, str]) -> Redactor:
    return Redactor(secrets_of(config, environ))


def secrets_of(config: Config, environ: Mapping[str, str]) -> set[str]:
    """Variables and files that it names, variables that look secret, and URLs' passwords."""
    secrets = secrets_in(environ, set(_named_variables(config)))
    for path in secret_files(config):
        with suppress(SetupError):  # Whatever needs the secret says so.
            secrets.add(read_secret(path, ""))
    return secrets


def secret_files(config: Config) -> list[str]:
    tokens = (each.token_file for each in (config.auth.tokens if config.auth else ()))
    keys = (each.api_key_file for each in config.providers.values())
    return [path for path in (*tokens, *keys) if path]


def read_secret(path: str, key: str) -> str:
    """An error leaves out the path, which may be the secret itself, pasted in the wrong place."""
    try:
        if not (file := Path(path)).is_file():  # A pipe would hold up the server.
            raise SetupError(f"{key}: there is no such file")
        if file.stat().st_size > limits.SECRET_FILE_BYTES:
            raise SetupError(f"{key}: the file has over {limits.SECRET_FILE_BYTES:,} bytes")
        secret = file.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise SetupError(f"{key}: cannot read the file: {error.strerror}") from None
    if not secret:
        raise SetupError(f"{key}: the file is empty")
    return secret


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
