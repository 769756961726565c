"""Merges the operator's and the caller's own fields into a request's body."""

import re
from collections.abc import Iterable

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
