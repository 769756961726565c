"""Puts a price on a model's replies."""

from turnkeep import v1
from turnkeep_server.config.providers import Price
from turnkeep_server.core.log.replies import Reply
from turnkeep_server.models.model import Draft, Model, Prompt

FREE = Price(input=0, output=0)


def cost_of(usage: v1.Usage, price: Price) -> int:
    """In millionths of a dollar, which is what one token costs at a dollar for a million."""
    cached = min(usage.cached_input_tokens, usage.input_tokens)
    return round(
        (usage.input_tokens - cached) * price.input
        + cached * (price.input if price.cached_input is None else price.cached_input)
        + usage.output_tokens * price.output
    )


class Priced:
    def __init__(self, model: Model, price: Price) -> None:
        self._model = model
        self._price = price

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        reply = await self._model.reply(prompt, draft)
        reply.usage.cost_micros = cost_of(reply.usage, self._price)
        return reply
