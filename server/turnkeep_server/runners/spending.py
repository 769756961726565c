"""Holds each owner to its `usd_per_day`.

A call starts only while what the owner has spent, and what its calls in flight may yet cost, is
under the limit. Otherwise it waits for those calls, and fails only once the money is really gone.
"""

import asyncio
import contextlib
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from turnkeep import v1
from turnkeep_server.backends.catalog import Backends
from turnkeep_server.base.errors import Refusal, quoted
from turnkeep_server.base.limits import DAY, NOTICEABLE_SECONDS, SECOND
from turnkeep_server.config.providers import Price
from turnkeep_server.config.schema import LimitsConfig
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.log.tool_names import BACKEND_PREFIX
from turnkeep_server.core.rules import spend
from turnkeep_server.core.rules.change import Change
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.engine.job import Job, outlasting_trouble
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.prices import FREE, cost_of
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Reservation

POLL_SECONDS = 0.25  # For calls that end on other replicas, or are cut off.
# A CLI's turn is many model calls. This stands for them until the CLI says what they cost.
CLI_USAGE = v1.Usage(input_tokens=200_000, output_tokens=8_000)
CLI_PRICE = Price(input=3, output=15)


class _Line:
    """One owner's calls that wait to reserve, in the order in which they came."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.settled = asyncio.Event()
        self.being_stored = Counter[int]()  # Reserved, by day, but maybe not yet in the tally.


class Spending:
    def __init__(
        self,
        store: Store,
        limits_of: Callable[[str], LimitsConfig],
        models: Callable[[], Models],
        backends: Backends,
    ) -> None:
        self._store = store
        self._limits_of = limits_of
        self._models = models
        self._backends = backends
        self._lines = WeakValueDictionary[str, _Line]()

    def is_limited(self, owner: str) -> bool:
        return self._limits_of(owner).usd_per_day is not None

    async def check(self, owner: str, requested: v1.AgentConfig, agents: Agents) -> None:
        """Refuses a message whose turn could not be counted, or for which no money is left."""
        if not self.is_limited(owner):
            return
        prices = []
        for each in agents.with_subagents(agents.resolve(requested)):
            clis = [(each.backend, each.model)] if each.backend else []
            clis += [(tool, "") for tool in each.tools if tool.startswith(BACKEND_PREFIX)]
            for backend, model in clis:
                prices.append(await self.cli_price(backend.removeprefix(BACKEND_PREFIX), model))
            if not each.backend:
                names = [each.model or agents.default_model, *each.fallback_models]
                prices += [await self.model_price(name) for name in names]
        if prices[0] is not FREE:
            await self._left(owner)

    async def model_price(self, name: str) -> Price:
        figures = self._models().for_turn(name, start_time=0).figures  # Even if it was removed.
        if (price := await figures.price(name)) is None:
            raise _unpriced(f"{quoted(name)} has no price")
        return price

    async def cli_price(self, backend: str, model: str) -> Price:
        """That of any provider's model of this name or, for a CLI that reports costs, a guess."""
        if price := await self._models().figures.price_by_name(model):
            return price
        if self._backends.get(backend).reports_cost:
            return CLI_PRICE
        raise _unpriced(f"{quoted(backend)} reports no cost, and its config.model has no price")

    async def price_of_cli_model(self, config: v1.AgentConfig) -> Price | None:
        """None if there is none, or if the CLI says itself what its work costs."""
        price = await self._models().figures.price_by_name(config.model)
        return price if price and not self._backends.get(config.backend).reports_cost else None

    async def reserve_for_cli(self, job: Job, session: SessionState) -> None:
        if self.is_limited(session.origin.owner):
            price = await self.cli_price(session.config.backend, session.config.model)
            estimate = cost_of(CLI_USAGE, price)
            await self.reserve(job, session.id, estimate, estimate)

    async def reserve(self, job: Job, session_id: str, most: int, estimate: int) -> None:
        """Returns once the session's call may be made. Raises `Refusal` if it may not be."""
        owner = job.live.head.owner
        line = self._lines.setdefault(owner, _Line())
        held = max(most, 1)
        waiting = asyncio.ensure_future(self._wait_for_room(owner, line, held))
        try:
            if not (await asyncio.wait([waiting], timeout=NOTICEABLE_SECONDS))[0]:
                await self._record(job, session_id, _say_why_it_waits)
            reservation = Reservation(held=held, estimate=estimate, day=await waiting)
            await self._record(job, session_id, partial(spend.reserve, reservation=reservation))
        finally:
            if not waiting.cancel() and not waiting.cancelled() and not waiting.exception():
                line.being_stored[waiting.result()] -= held

    async def settle(self, job: Job, session_id: str, cost: int) -> None:
        await self._record(job, session_id, partial(spend.settle, cost=cost))
        if line := self._lines.get(job.live.head.owner):
            line.settled.set()

    async def _wait_for_room(self, owner: str, line: _Line, held: int) -> int:
        """Returns the day that the call counts toward."""
        async with line.lock:
            while True:
                line.settled.clear()
                day = self._store.now() // DAY
                # In this order, so that an amount on its way from one to the next is not missed.
                in_flight = line.being_stored[day]
                in_flight += await self._tally(spend.held_tally(day), owner)
                if in_flight < await self.money_left(owner):
                    line.being_stored[day] += held
                    return day
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await line.settled.wait()

    async def money_left(self, owner: str) -> int:
        """For a turn's work, which waits out the store's troubles. Refuses if none is left."""
        return await outlasting_trouble(lambda: self._left(owner))

    async def _tally(self, name: str, owner: str) -> int:
        return await outlasting_trouble(lambda: self._store.tally(name, owner))

    async def _left(self, owner: str) -> int:
        """What the owner has not yet spent today. Refuses if that is nothing."""
        dollars, now = self._limits_of(owner).usd_per_day, self._store.now()
        if dollars is None:  # A reload has lifted the limit since this call began.
            return sys.maxsize
        left = round(dollars * 1e6) - await self._store.tally(spend.spent_tally(now // DAY), owner)
        if left <= 0:
            text = (
                f"you have spent your limit of ${dollars:g} a day; it starts anew at midnight UTC"
            )
            raise Refusal(v1.ERROR_REASON_SPEND_LIMIT, text, retry_after=(DAY - now % DAY) / SECOND)
        return left

    @staticmethod
    async def _record(
        job: Job, session_id: str, decide: Callable[[Change, SessionState, Turn], None]
    ) -> None:
        calling = job.live.tree.session(session_id).active

        def if_still_calling(change: Change) -> None:
            session = change.session(session_id)
            turn = session.active
            if turn and calling and turn.id == calling.id and turn.message_id:
                decide(change, session, turn)

        await job.record(if_still_calling)


def _say_why_it_waits(change: Change, session: SessionState, _: Turn) -> None:
    change.announce(session, wait_reason="spend_limit")


def _unpriced(why: str) -> Refusal:
    text = (
        f"your owner has a usd_per_day, but {why}, so its calls could not be counted; use a "
        "model that has one, or ask the operator to add it to the provider's `prices`"
    )
    return Refusal(v1.ERROR_REASON_PRICE_UNKNOWN, text)
