"""Tries the next model when one's provider fails."""

from collections.abc import Sequence

from turnkeep import v1
from turnkeep_server.core.log.replies import Reply
from turnkeep_server.models.model import Draft, Model, ModelError, Prompt

# An overflow or a bad attachment lies in the prompt, and the turn runner has its own cure for each.
_PROVIDER_SIDE = (
    v1.ERROR_REASON_PROVIDER_UNAVAILABLE,
    v1.ERROR_REASON_PROVIDER_RATE_LIMITED,
    v1.ERROR_REASON_PROVIDER_AUTHENTICATION,
    v1.ERROR_REASON_PROVIDER_QUOTA,
    v1.ERROR_REASON_PROVIDER_REJECTED,
    v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY,
    v1.ERROR_REASON_PROVIDER_NOT_CONFIGURED,
)


class Fallback:
    """If every model fails, the error is the last one's."""

    def __init__(self, models: Sequence[Model]) -> None:
        *self._preferred, self._last = models

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        for model in self._preferred:
            try:
                return await model.reply(prompt, draft)
            except ModelError as error:
                if error.reason not in _PROVIDER_SIDE:
                    raise
                await draft.restart(str(error))
        return await self._last.reply(prompt, draft)
