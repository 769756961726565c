"""Merges the operator's and the caller's own fields into a request's body."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from turnkeep import v1
from turnkeep_server.base.errors import quoted
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.models.model import ModelError
from turnkeep_server.models.wire.format import Json
from turnkeep_server.models.wire.surrogates import without_strays

# Matched without case or punctuation, as some servers read a field under several spellings.
_RESERVED = re.compile(
    r"models?|modelid|fallbacks|deploymentid|customllmprovider|preset"  # Who answers.
    r"|messages|input|contents|prompt|system|instructions|systeminstruction"  # What is said.
    r"|previousresponseid|conversation|cachedcontent|container|continuationtoken"  # Others' state.
    r"|tools|functions|toolchoice|functioncall|toolconfig|mcpservers|websearchoptions"
    r"|stream|streamoptions|background|n"  # How the reply comes.
    r"|key|apikey|authorization|apibase|baseurl|headers|extraheaders|extrabody|anthropicversion"
)
_CREDENTIAL = re.compile(r"key|token|secret|passw|auth|credential|signature", re.IGNORECASE)


def reserved_option(keys: Iterable[str]) -> str | None:
    """The first of a caller's options that only the server may set."""
    return next((k for k in keys if _RESERVED.fullmatch(re.sub(r"[\W_]", "", k.casefold()))), None)


def with_options(body: Json, config: ProviderConfig, options_json: str) -> Json:
    body = _merged(body, config.extra_body)
    if options_json:
        options = msgspec.json.decode(without_strays(options_json))
        if key := reserved_option(options):
            problem = f"was not called: provider_options_json may not set {quoted(key)}"
            raise ModelError(v1.ERROR_REASON_PROVIDER_REJECTED, problem)
        body = _merged(body, options)
    for path in config.omit_body:
        body = _without(body, path)
    return body


def without_credentials(body_json: str, config: ProviderConfig) -> str:
    """Hides each text of the operator's `extra_body` that a name marks as a credential."""
    for secret in _credentials(config.extra_body, is_marked=False):
        body_json = body_json.replace(msgspec.json.encode(secret).decode(), '"[redacted]"')
    return body_json


def _credentials(value: object, *, is_marked: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _credentials(each, is_marked=is_marked or bool(_CREDENTIAL.search(name)))
    elif isinstance(value, list):
        for each in value:
            yield from _credentials(each, is_marked=is_marked)
    elif is_marked and value and isinstance(value, str):
        yield value


def _merged(body: Json, extra: Json) -> Json:
    merged = dict(body)
    for key, value in extra.items():
        ours = body.get(key)
        both_tables = isinstance(ours, dict) and isinstance(value, dict)
        merged[key] = _merged(body[key], value) if both_tables else value
    return merged


def _without(body: Json, path: str) -> Json:
    key, _, rest = path.partition(".")
    if not rest:
        return {name: value for name, value in body.items() if name != key}
    return {**body, key: _without(body[key], rest)} if isinstance(body.get(key), dict) else body
