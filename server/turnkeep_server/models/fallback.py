"""Tries the next model when one's provider fails."""

from collections.abc import Sequence
from dataclasses import replace

from turnkeep import v1
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.models.model import Draft, Model, ModelError, Postponed, Prompt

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


class OverflowsFallback(ModelError):
    """If the prompt cannot be shortened to fit, the call can still wait for an earlier model."""

    def __init__(self, overflow: ModelError, otherwise: Postponed) -> None:
        super().__init__(overflow.reason, str(overflow))
        self.otherwise = otherwise


class Fallback:
    """If every model fails, the call waits for the one that may be back first.

    If there is none to wait for, the outcome is a model's refusal, or else the last one's error.
    """

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = models

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        postponed: list[Postponed] = []
        refusal, why = None, ""
        for place, model in enumerate(self._models, 1):
            is_last = place == len(self._models)
            if why:
                await draft.restart(why)
                prompt = prompt._replace(options_json="")  # They are in the first one's words.
            try:
                reply = await model.reply(prompt, draft)
            except ModelError as error:
                why = str(error)
                if isinstance(error, Postponed):
                    postponed.append(error)
                elif postponed and error.reason == v1.ERROR_REASON_CONTEXT_OVERFLOW:
                    raise OverflowsFallback(error, _soonest(postponed)) from None
                elif postponed:
                    continue  # The model that is down may take what this one cannot.
                elif error.reason not in _PROVIDER_SIDE or (is_last and not refusal):
                    raise
            else:
                if is_last or not reply.refuses_input:
                    return reply
                refusal, why = reply, f"{reply.model} refused to answer"
        if postponed:
            raise _soonest(postponed)
        assert refusal is not None
        await draft.restart(why)
        return replace(refusal, text="", reasoning="", calls=[], native=b"")


def _soonest(postponed: Sequence[Postponed]) -> Postponed:
    return min(postponed, key=lambda each: each.wait.seconds)
