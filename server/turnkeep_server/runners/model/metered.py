"""Wraps a model of an owner who has a spend limit, so that each call is reserved and counted."""

from collections.abc import Awaitable, Callable

from turnkeep import v1
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.engine.job import Job
from turnkeep_server.models.model import Draft, Model, ModelError, Prompt
from turnkeep_server.models.prices import FREE, cost_of
from turnkeep_server.runners.model import compaction
from turnkeep_server.runners.spending import Spending

# In tokens. The first is set aside for a reply that has no limit of its own. The second is counted
# for one whose length the provider never reports.
LONGEST_REPLY = 32_000
USUAL_REPLY = 4_000


class MeteredModel:
    def __init__(
        self, model: Model, name: str, spending: Spending, job: Job, session_id: str
    ) -> None:
        self._model = model
        self._name = name
        self._spending = spending
        self._job = job
        self._session_id = session_id

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        price = await self._spending.model_price(self._name)
        if price is FREE:
            return await self._model.reply(prompt, draft)
        measured = self._job.live.folded(self._session_id).history.measured
        sent = compaction.estimate(prompt, measured if prompt.cache_key else (0, 0))
        longest = prompt.max_output_tokens or LONGEST_REPLY
        most, estimate = (
            cost_of(v1.Usage(input_tokens=sent, output_tokens=tokens), price)
            for tokens in (longest, min(longest, USUAL_REPLY))
        )
        await self._spending.reserve(self._job, self._session_id, most, estimate)
        await self._job.wait_until_trusted()
        attempts = _Attempts(draft, lambda: self._spending.money_left(prompt.owner))
        try:
            reply = await self._model.reply(prompt, attempts)
        except ModelError:
            await self._spending.settle(self._job, self._session_id, attempts.answered * estimate)
            raise
        usage = reply.usage
        cost = usage.cost_micros if usage.input_tokens or usage.output_tokens else estimate
        await self._spending.settle(self._job, self._session_id, cost + attempts.cut * estimate)
        return reply


class _Attempts:
    """Stands before the real draft, to count the attempts that the provider began to answer."""

    def __init__(self, draft: Draft, check_money: Callable[[], Awaitable[object]]) -> None:
        self._draft = draft
        self._check_money = check_money
        self._has_begun = False
        self.cut = 0

    @property
    def answered(self) -> int:
        return self.cut + self._has_begun

    def add_text(self, text: str) -> None:
        self._has_begun = True
        self._draft.add_text(text)

    def add_reasoning(self, text: str) -> None:
        self._has_begun = True
        self._draft.add_reasoning(text)

    def add_arguments(self, index: int, name: str, text: str) -> None:
        self._has_begun = True
        self._draft.add_arguments(index, name, text)

    async def restart(self, reason: str) -> None:
        self.cut, self._has_begun = self.answered, False
        await self._draft.restart(reason)

    async def waiting(self, reason: str) -> None:
        if not reason:  # The calls that it waited behind may have cost more than was held for them.
            await self._check_money()
        await self._draft.waiting(reason)
