"""Anthropic Messages."""

from turnkeep_server.models.wire.anthropic.reply import Reader
from turnkeep_server.models.wire.anthropic.request import NAME, request_body
from turnkeep_server.models.wire.format import Format

# Its successor, 2026-10-21, has no `temperature`, and not every host serves it for every model.
_API_VERSION = "2023-06-01"

FORMAT = Format(
    name=NAME,
    base_url="https://api.anthropic.com",
    base_url_variable="ANTHROPIC_BASE_URL",
    key_variables=("ANTHROPIC_API_KEY",),
    headers=lambda key: {"anthropic-version": _API_VERSION} | ({"x-api-key": key} if key else {}),
    path=lambda base, model: f"{base.removesuffix('/v1')}/v1/messages",
    body=request_body,
    reader=Reader,
)
