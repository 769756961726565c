"""The keys of `[providers.NAME]`."""

from typing import Annotated, Any, Literal

import msgspec

from turnkeep_server.config.sections import Dollars, Positive, Seconds, Section

WireFormat = Literal["openai", "openai-responses", "anthropic", "gemini"]


class Price(Section, frozen=True):
    """US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None


class ProviderConfig(Section, frozen=True):
    format: WireFormat | None = None  # Needed unless the section is named for a format.
    base_url: str | None = None
    api_key_env: str | None = None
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
