"""Tries a provider's address and key by asking for its list of models, which costs nothing."""

import asyncio
import re
from collections.abc import Mapping

import aiohttp
from yarl import URL

from turnkeep_server.base.errors import SetupError
from turnkeep_server.checkup.finding import Finding
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.models.figures import Figures
from turnkeep_server.models.model import ModelError
from turnkeep_server.models.provider import Provider, load_provider

ANSWER_SECONDS = 15
_ANSWER_BYTES = 4096
_BAD_KEY = re.compile(rb"(?i)(incorrect|invalid) api key|token .{0,40}is (invalid|expired)")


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
        status, answer = await _ask(provider)
    except ModelError as error:
        return Finding("problem", subject, f"it {error}: {error.detail}")
    except TimeoutError:
        return Finding("problem", subject, f"{host} did not answer in {ANSWER_SECONDS} s")
    except (aiohttp.ClientError, OSError) as error:
        # Other errors quote the URL, whose query may hold a key.
        cause = str(error) if isinstance(error, OSError) else type(error).__name__
        return Finding("problem", subject, provider.redact(f"cannot reach {host}: {cause}"))
    said = f"{host} answers HTTP {status}"
    if status < 300:
        return Finding(
            "ok",
            subject,
            f"{host} {'takes the key' if provider.host.check_path else 'lists its models'}",
        )
    # Gemini and xAI answer a bad key with 400, and Bedrock with 403.
    is_about_key = provider.format.name == "gemini" and status == 400
    if status == 401 or is_about_key or (status in (400, 403) and _BAD_KEY.search(answer)):
        return Finding("problem", subject, f"{said}; check {provider.key_variable}")
    if status < 400 or status == 407 or (status >= 500 and status != 501):
        return Finding("problem", subject, said)
    if provider.identity is not None:
        found = f"{provider.identity.name} credentials were found, and {host} answers"
        return Finding("unsure", subject, f"{found}; only a turn shows what they may call")
    # A gateway may have no such list, and a key may be limited to making replies.
    return Finding("unsure", subject, f"{said} for its list of models; try a turn")


async def _ask(provider: Provider) -> tuple[int, bytes]:
    """The answer's status, and the start of its body."""
    request = await provider.request("GET", _list_url(provider))
    async with (
        asyncio.timeout(ANSWER_SECONDS),
        aiohttp.ClientSession() as session,
        session.get(
            request.url,
            headers=request.headers,
            proxy=provider.proxy,
            allow_redirects=False,  # A redirect would carry the key to another host.
        ) as response,
    ):
        return response.status, await response.content.read(_ANSWER_BYTES)


def _list_url(provider: Provider) -> URL:
    base, parent = provider.base_url, provider.url("any").parent
    if provider.host.check_path:
        return (base / provider.host.check_path).with_query(base.query)
    match provider.format.name:
        case "gemini":
            return parent.with_query(base.query)
        case "anthropic":
            return (parent / "models").with_query(base.query)
        case "openai":
            return (parent.parent / "models").with_query(base.query)
        case _:
            return (base / "models").with_query(base.query)


async def check_figures(name: str, figures: Figures, has_spend_limit: bool) -> Finding:
    """Says what a model is taken to cost, and when its sessions are compacted."""
    price, window = await figures.price(name), await figures.context_window(name)
    said = "no price is known"
    if price is not None:
        said = f"${price.input:g} in and ${price.output:g} out for a million tokens"
    elif has_spend_limit:
        said += ", so owners with a usd_per_day cannot use it"
    said += f"; a window of {window:,} tokens" if window else "; no context window is known"
    is_cut_silently = window is None and name.startswith("ollama:")
    if is_cut_silently:
        said += ", and Ollama silently cuts longer prompts: set context_windows"
    is_unsure = is_cut_silently or (has_spend_limit and price is None)
    return Finding("unsure" if is_unsure else "ok", f"model {name}", said)
