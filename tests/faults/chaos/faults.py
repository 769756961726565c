"""The faults. Each breaks a replica, the database or the provider, and then mends it."""

import asyncio
import contextlib
import random
import signal
from dataclasses import dataclass, field

from tests.support.postgres import PostgresCluster
from tests.support.proxy import DatabaseProxy
from tests.support.servers import Process

LEASE_SECONDS = 1
# An idle machine does several times this. A busy one deals more slowly, lest faults find no work.
REPLIES_A_FAULT = 4


@dataclass
class Replica:
    server: Process
    proxy: DatabaseProxy
    surprises: list[str]
    broken: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def start(self):
        """As a supervisor does: a server exits if it starts while the database is away."""
        async with asyncio.timeout(120):
            while True:
                with contextlib.suppress(RuntimeError):
                    return await self.server.start()
                await self.server.process.wait()

    async def end(self, number, expected_code):
        if (code := await asyncio.wait_for(self.server.signal(number), 60)) != expected_code:
            self.surprises.append(f"a server exited with {code} on {number.name}")


@dataclass
class Database:
    """The standby is synchronous, so a failover may lose nothing that was acknowledged."""

    primary: PostgresCluster
    standby: PostgresCluster
    broken: asyncio.Lock = field(default_factory=asyncio.Lock)


async def kill(replica, _dice):
    await replica.end(signal.SIGKILL, -signal.SIGKILL)
    await replica.start()


async def terminate(replica, _dice):
    await replica.end(signal.SIGTERM, 0)
    await replica.start()


async def freeze(replica, dice):
    replica.server.process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(LEASE_SECONDS * dice.uniform(1.2, 2))
    replica.server.process.send_signal(signal.SIGCONT)


async def cut_connections(replica, dice):
    replica.proxy.cut()
    await asyncio.sleep(LEASE_SECONDS * dice.choice([0, 0.3, 1.5]))
    replica.proxy.heal()


async def stall_connections(replica, dice):
    replica.proxy.stall()
    await asyncio.sleep(dice.choice([0.4, 1.3, 2.4]))  # A query is given up after 2 seconds.
    replica.proxy.heal()


async def lose_commit_reply(replica, _dice):
    """It is over only once a reply has been lost, so that the count is true."""
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(replica.proxy.lose_commit_reply().wait(), 2)


async def restart_database(database, dice):
    await asyncio.to_thread(database.primary.stop)
    await asyncio.sleep(LEASE_SECONDS * dice.choice([0, 1.2]))
    await asyncio.to_thread(database.primary.start)


async def crash_database(database, _dice):
    await asyncio.to_thread(database.primary.crash)
    await asyncio.to_thread(database.primary.start)


async def fail_over(database, _dice):
    """The primary is killed, the standby is promoted, and the two have changed places."""
    old, new = database.primary, database.standby
    await asyncio.to_thread(old.wait_for_standby)  # It may be rejoining after the last fault.
    await asyncio.to_thread(old.crash)
    await asyncio.to_thread(new.promote)
    await asyncio.to_thread(old.follow, new)
    database.primary, database.standby = new, old


async def provider_outage(provider, dice):
    await provider.refuse(503, dice.uniform(2, 4), share=1)


async def provider_throttling(provider, dice):
    await provider.refuse(429, dice.uniform(1, 2), share=0.6)


PROVIDER_FAULTS = {provider_outage: 1, provider_throttling: 1}
DATABASE_FAULTS = {restart_database: 1, crash_database: 1, fail_over: 1}
# How many of each are in a deck. Each deck is shuffled and dealt to its end.
FAULTS = {
    kill: 3,
    terminate: 2,
    freeze: 4,
    cut_connections: 4,
    stall_connections: 4,
    lose_commit_reply: 6,
    **DATABASE_FAULTS,
    **PROVIDER_FAULTS,
}


async def inject(count, seed, deck, gap, replicas, database, provider, tally):
    """Faults overlap, but each target has one at a time. The seed fixes kinds and their order."""
    dice = random.Random(f"{seed} faults")
    cards = []
    shared = dict.fromkeys(DATABASE_FAULTS, database) | dict.fromkeys(PROVIDER_FAULTS, provider)

    async def suffer(fault, target, own_dice):
        try:
            await fault(target, own_dice)
            tally[fault.__name__] += 1
            await asyncio.sleep(0.2)  # It gets some work before its next fault.
        finally:
            target.broken.release()

    async with asyncio.TaskGroup() as group:
        for dealt in range(count):
            cards = cards or dice.sample(list(deck), sum(deck.values()), counts=deck.values())
            fault, order = cards.pop(), dice.sample(replicas, len(replicas))
            await asyncio.sleep(dice.uniform(0, 2 * gap))
            await provider.replied(dealt * REPLIES_A_FAULT)
            target = await _first_free([shared[fault]] if fault in shared else order)
            group.create_task(suffer(fault, target, random.Random(dice.random())))


async def _first_free(targets):
    while True:
        for target in targets:
            if not target.broken.locked():
                await target.broken.acquire()
                return target
        await asyncio.sleep(0.05)
