"""Tries a provider's address and key by asking for its list of models, which costs nothing."""

import asyncio
from collections.abc import Mapping

import aiohttp
from yarl import URL

from turnkeep_server.base.errors import SetupError
from turnkeep_server.checkup.finding import Finding
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.models.provider import Provider, load_provider

ANSWER_SECONDS = 15


async def check_provider(name: str, section: ProviderConfig, environ: Mapping[str, str]) -> Finding:
    subject = f"provider {name}"
    try:
        provider = load_provider(name, section, environ)
    except SetupError as error:
        return Finding("problem", subject, str(error))
    if provider.lacks_key:
        return Finding("problem", subject, f"it needs a key: set {provider.key_variable}")
    host = provider.base_url.origin()
    try:
        status = await _status(provider)
    except TimeoutError:
        return Finding("problem", subject, f"{host} did not answer in {ANSWER_SECONDS} s")
    except (aiohttp.ClientError, OSError) as error:
        # Other errors quote the URL, whose query may hold a key.
        cause = str(error) if isinstance(error, OSError) else type(error).__name__
        return Finding("problem", subject, provider.redact(f"cannot reach {host}: {cause}"))
    said = f"{host} answers HTTP {status}"
    if status < 300:
        return Finding("ok", subject, f"{host} lists its models")
    # Gemini answers a bad key with 400.
    if status == 401 or (status == 400 and provider.format.name == "gemini"):
        return Finding("problem", subject, f"{said}; check {provider.key_variable}")
    if status < 400 or status == 407 or (status >= 500 and status != 501):
        return Finding("problem", subject, said)
    # A gateway may have no such list, and a key may be limited to making replies.
    return Finding("unsure", subject, f"{said} for its list of models; try a turn")


async def _status(provider: Provider) -> int:
    async with (
        asyncio.timeout(ANSWER_SECONDS),
        aiohttp.ClientSession() as session,
        session.get(
            _list_url(provider),
            headers=provider.headers,
            proxy=provider.proxy,
            allow_redirects=False,  # A redirect would carry the key to another host.
        ) as response,
    ):
        return response.status


def _list_url(provider: Provider) -> URL:
    base, parent = provider.base_url, provider.url("any").parent
    match provider.format.name:
        case "gemini":
            return parent.with_query(base.query)
        case "anthropic":
            return (parent / "models").with_query(base.query)
        case _:
            return (base / "models").with_query(base.query)
