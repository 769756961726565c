"""Puts a price on a model's replies."""

from collections.abc import Awaitable, Callable

from turnkeep import v1
from turnkeep_server.config.providers import Price, Rates
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.models.model import Draft, Model, Prompt

FREE = Price(input=0, output=0)
# Times the price of input, as Anthropic and OpenAI charge. For prices that name no rate for writes.
_CACHE_WRITE = 1.25
_CACHE_WRITE_1H = 2.0


def cost_of(usage: v1.Usage, price: Price, long_cache_write_tokens: int = 0) -> int:
    """In millionths of a dollar, which is what one token costs at a dollar for a million."""
    passed = [tier for tier in price.tiers if usage.input_tokens > tier.above]
    rates: Rates = max(passed, key=lambda tier: tier.above) if passed else price
    read = min(usage.cached_input_tokens, usage.input_tokens)
    written = min(usage.cache_write_tokens, usage.input_tokens - read)
    for_long = min(long_cache_write_tokens, written)
    return round(
        (usage.input_tokens - read - written) * rates.input
        + read * _given(rates.cached_input, rates.input)
        + (written - for_long) * _given(rates.cache_write, rates.input * _CACHE_WRITE)
        + for_long * _given(rates.cache_write_1h, rates.input * _CACHE_WRITE_1H)
        + usage.output_tokens * rates.output
        + usage.web_searches * _given(price.web_search, 0) * 1000
    )


def _given(rate: float | None, otherwise: float) -> float:
    return otherwise if rate is None else rate


class Priced:
    def __init__(self, model: Model, price: Callable[[], Awaitable[Price | None]]) -> None:
        self._model = model
        self._price = price

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        price = await self._price()  # Before the call, so that no paid reply waits for it.
        reply = await self._model.reply(prompt, draft)
        if price is not None:
            reply.usage.cost_micros = sum(
                cost_of(bill.usage, price, bill.long_cache_write_tokens) for bill in reply.bills
            )
        return reply
