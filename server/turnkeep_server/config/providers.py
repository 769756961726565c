"""The keys of `[providers.NAME]`."""

from typing import Annotated, Any, Literal

import msgspec

from turnkeep_server.config.sections import Count, Dollars, Positive, Seconds, Section

WireFormat = Literal["openai", "openai-responses", "anthropic", "gemini"]


class Rates(Section, frozen=True):
    """US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


class Tier(Rates, frozen=True, kw_only=True):
    """The rates for every token of a call whose prompt has more than `above` tokens."""

    above: Count


class Price(Rates, frozen=True):
    web_search: Dollars | None = None  # For a thousand searches.
    tiers: tuple[Tier, ...] = ()


class ProviderConfig(Section, frozen=True):
    # A section needs one of these two, unless it is named for a built-in prefix.
    format: WireFormat | None = None
    kind: str | None = None  # The built-in prefix that it is like.
    region: str | None = None
    project: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_file: str | None = None
    api_key_from: str | None = None  # "module:function", which gives each user's own.
    folder: str = "."  # Where that module is looked for, besides the installed packages.
    headers: dict[str, str] = {}
    headers_env: dict[str, str] = {}
    extra_body: dict[str, Any] = {}
    omit_body: tuple[str, ...] = ()  # Fields to leave out of each request, as dotted paths.
    max_attempts: Positive | None = None  # Unset, an outage is waited out.
    first_backoff: Seconds = Seconds(0.5)
    idle_timeout: Seconds = Seconds(300)
    context_windows: dict[str, Annotated[int, msgspec.Meta(ge=1000)]] = {}  # Tokens, by model.
    prices: dict[str, Price] = {}
    max_concurrent: Positive | None = None
