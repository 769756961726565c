"""Sends turns, compares every reply in full with its script, and meters what they cost."""

import asyncio
import contextlib
import itertools
import math
import time
from dataclasses import dataclass, field

import aiohttp
import grpc

from tests.bench.clients import TurnError
from tests.bench.processes import cpu_ms
from tests.bench.script import TOKEN_CHARACTERS, TOOL_RESULT, Turn
from turnkeep import v1

TURN_LIMIT_SECONDS = 300
TURN_ERRORS = (TurnError, TimeoutError, aiohttp.ClientError, grpc.RpcError)
FEWEST_ROUNDS = 3  # Of a burst, however slow the server is.
SETTLING_SECONDS = 0.15  # For work that a server does after it has closed the stream.


def percentile(values, percent):
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def ms_since(start):
    return (time.monotonic() - start) * 1000


@dataclass
class Reply:
    turn: Turn
    started: float = field(default_factory=time.monotonic)
    deltas: list[tuple[float, int]] = field(
        default_factory=list
    )  # Arrival, and the length by then.
    seconds: float = 0.0
    whole: bool = False

    @property
    def first_ms(self):
        return (self.deltas[0][0] - self.started) * 1000

    @property
    def token_arrivals(self):
        arrivals = []
        for arrival, length in self.deltas:
            arrivals += [arrival] * (length // TOKEN_CHARACTERS - len(arrivals))
        return arrivals

    @property
    def gaps_ms(self):
        return [
            (later[0] - earlier[0]) * 1000 for earlier, later in itertools.pairwise(self.deltas)
        ]


@dataclass
class Cost:
    """What a stretch of load took. CPU is for each turn."""

    server_ms: float = 0.0
    database_ms: float = 0.0
    turns_per_second: float = 0.0


class Load:
    def __init__(self, stack):
        self.stack = stack
        self.turns = 0
        self.failures = []

    def check(self, passed, failure):
        self.turns += 1
        if not passed:
            self.failures.append(failure[:300])
        return passed

    def check_result(self, turn, result):
        whole = result.state == v1.AGENT_STATE_COMPLETED and result.output == turn.reply
        self.check(whole, f"{v1.AgentState.Name(result.state)} {result.error.message}")

    async def read(self, turn, texts):
        reply, text, problem = Reply(turn), "", ""
        try:
            async with asyncio.timeout(TURN_LIMIT_SECONDS), contextlib.aclosing(texts):
                async for piece in texts:
                    text += piece
                    reply.deltas.append((time.monotonic(), len(text)))
        except TURN_ERRORS as error:
            problem = repr(error)
        reply.seconds = time.monotonic() - reply.started
        failure = problem or f"a wrong reply, of {len(text)} characters"
        reply.whole = self.check(not problem and text == turn.reply, failure)
        return reply

    async def turn(self, client, turn=None, **fields):
        turn = turn or Turn()
        return await self.read(turn, client.send(turn, **fields))

    async def many(self, client, callers, each=1, script=""):
        """Each caller takes its turns one after another, in new sessions. Gives the whole ones."""

        async def call():
            return [await self.turn(client, Turn(script)) for _ in range(each)]

        batches = await asyncio.gather(*(call() for _ in range(callers)))
        return [reply for batch in batches for reply in batch if reply.whole]

    async def flat_out(self, clients, seconds, new_turn=Turn, **fields):
        """A caller for each client takes turns in new sessions until the time is up."""
        end = time.monotonic() + seconds

        async def call(client):
            for count in itertools.count(1):
                await self.turn(client, new_turn(), **fields)
                if count >= FEWEST_ROUNDS and time.monotonic() > end:
                    return

        await asyncio.gather(*map(call, clients))

    async def in_flight(self, api, count):
        """Starts turns that hang at the model after one token. Gives each with its session id."""

        async def start(turn):
            stream = api.RunStream(task=turn.message)
            async for response in stream:
                if response.event.HasField("delta"):
                    stream.cancel()
                    return turn, response.event.session_id
            raise TurnError("the turn ended with no delta")

        return await asyncio.gather(*(start(Turn("hang")) for _ in range(count)))

    async def recovered(self, api, flying):
        """Waits for those turns to finish. Gives the time at which the last ran again."""
        results = await asyncio.gather(*(api.wait(session_id) for _, session_id in flying))
        turns = [turn for turn, _ in flying]
        for turn, result in zip(turns, results, strict=True):
            self.check_result(turn, result)
        return max(calls[1]["started"] for calls in await self.stack.model.calls(turns))

    async def answer_tool(self, api, turn, session_id):
        (call,) = (await api.status(session_id)).pending_tool_calls
        await api.answer(session_id, call, TOOL_RESULT)
        self.check_result(turn, await api.wait(session_id))

    async def delays_ms(self, replies):
        """For each token of these paced replies, the time from the model's write to its arrival."""
        calls = await self.stack.model.calls([reply.turn for reply in replies])
        return [
            (arrival - sent) * 1000
            for reply, made in zip(replies, calls, strict=True)
            for sent, arrival in zip(made[-1]["sent"], reply.token_arrivals, strict=True)
        ]

    @contextlib.asynccontextmanager
    async def metered(self, *servers):
        """Gives a `Cost`, which is filled in on leaving."""

        def clocks():
            return sum(cpu_ms(server.pid) for server in servers), self.stack.database_cpu_ms()

        async def catch_up():
            """turnkeep indexes turns for searches up to half a minute later, which must count."""
            if self.stack.target.is_turnkeep:
                await servers[0].client.indexed()

        await catch_up()
        await asyncio.sleep(SETTLING_SECONDS)
        cost, before, turns, start = Cost(), clocks(), self.turns, time.monotonic()
        yield cost
        await catch_up()
        turns = self.turns - turns
        cost.turns_per_second = turns / (time.monotonic() - start)
        await asyncio.sleep(SETTLING_SECONDS)
        cost.server_ms, cost.database_ms = (
            (now - then) / turns for now, then in zip(clocks(), before, strict=True)
        )
