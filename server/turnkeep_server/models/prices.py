"""Puts a price on a model's replies."""

from turnkeep_server.config.schema import Price
from turnkeep_server.core.replies import Reply
from turnkeep_server.models.model import Draft, Model, Prompt


class Priced:
    def __init__(self, model: Model, price: Price) -> None:
        self._model = model
        self._price = price

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        reply = await self._model.reply(prompt, draft)
        usage, price = reply.usage, self._price
        cached = min(usage.cached_input_tokens, usage.input_tokens)
        # Dollars for a million tokens are millionths of a dollar for one.
        usage.cost_micros = round(
            (usage.input_tokens - cached) * price.input
            + cached * (price.input if price.cached_input is None else price.cached_input)
            + usage.output_tokens * price.output
        )
        return reply
