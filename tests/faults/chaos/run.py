"""One fault run: three servers, PostgreSQL and its standby, a scripted model, clients, faults."""

import asyncio
import collections
import contextlib
import itertools
import random
import signal

from tests.faults.chaos.agents import SECTIONS
from tests.faults.chaos.client import Client
from tests.faults.chaos.evidence import Evidence, read_effects, read_logs
from tests.faults.chaos.faults import FAULTS, LEASE_SECONDS, Database, Replica, inject
from tests.faults.chaos.model import Responder
from tests.faults.chaos.schedules import keep_schedules, put_schedules
from tests.faults.chaos.server_tools import JOURNAL
from tests.faults.chaos.subscribers import caught_up, flaky, read_feed
from tests.faults.chaos.workers import work
from tests.faults.chaos.workload import Conversation
from tests.support.postgres import PostgresCluster, with_ports
from tests.support.proxy import DatabaseProxy
from tests.support.scripted import ScriptedModel
from tests.support.servers import Process, write_config
from tests.support.webhooks import ENVIRON, Receiver

REPLICAS = 3
CLIENTS = 32
WORKERS = 12
FEED_READERS = 2
# Schedules and webhooks work off what piled up under the faults, so they get more than a client.
BACKLOG_PATIENCE = 2
# Otherwise each failover would leave the killed primary's segments in /dev/shm.
IN_FOLDER = {"dynamic_shared_memory_type": "mmap"}
# Room is short, so that turns queue and move. So is the grace, so that some leases are handed back.
SETTINGS = """
[server]
max_running_sessions = 10
drain = "500ms"
worker_heartbeat = "500ms"

[providers.openai]
first_backoff = "50ms"
"""


async def fault_run(folder, faults, seed, *, deck=FAULTS, kind=Process, gap=0.65, patience=60):
    """Gives the evidence. Once the faults are over, clients get `patience` seconds to finish.

    Faults come `gap` seconds apart on average, if their targets are free.
    """
    evidence = Evidence()
    async with contextlib.AsyncExitStack() as stack:
        # Hashing a password for each new connection would take a tenth of the CPU.
        primary = stack.enter_context(
            PostgresCluster(auth="trust", synchronous_standby_names="*", **IN_FOLDER)
        )
        standby = stack.enter_context(PostgresCluster(standby_of=primary, **IN_FOLDER))
        database = Database(primary, standby)
        url = with_ports(primary.url(), primary.port, database.standby.port)
        model = await stack.enter_async_context(ScriptedModel())
        model.respond, model.requests = Responder(seed), collections.deque(maxlen=1)
        receiver, dice = await stack.enter_async_context(Receiver()), random.Random(seed)
        receiver.answers["hook"] = flaky(dice, evidence)
        config = write_config(folder / "turnkeep.toml", SETTINGS + SECTIONS + receiver.toml())
        flags = ["--lease-seconds", str(LEASE_SECONDS)]
        replicas = []
        for _ in range(REPLICAS):
            proxy = await stack.enter_async_context(DatabaseProxy(url))
            server = kind(config, model.environ | ENVIRON, proxy.url, flags)
            stack.push_async_callback(server.close)
            replicas.append(Replica(server, proxy, evidence.surprises))
        await asyncio.gather(*(replica.server.start() for replica in replicas))

        apis, over = [replica.server.api for replica in replicas], asyncio.Event()
        planner = Client(apis, dice, evidence)
        await put_schedules(planner, evidence)
        clients = [
            asyncio.create_task(_converse(f"c{number}", seed, apis, evidence, over))
            for number in range(CLIENTS)
        ]
        keeping = keep_schedules(planner, dice, evidence, over, database)
        keeper = asyncio.create_task(_noting_failure("the schedules", keeping, evidence))
        workers = [
            asyncio.create_task(_work(f"w{number}", seed, apis, evidence))
            for number in range(WORKERS)
        ]
        subscriber = Client(apis, dice, evidence)
        readers = [
            asyncio.create_task(read_feed(subscriber, evidence)) for _ in range(FEED_READERS)
        ]
        try:
            await inject(
                faults, seed, deck, gap, replicas, database, model.respond, evidence.faults
            )
            over.set()
            _, stuck = await asyncio.wait(clients, timeout=patience)
            _, behind = await asyncio.wait([keeper], timeout=BACKLOG_PATIENCE * patience)
            with contextlib.suppress(TimeoutError):  # The checker says what is missing.
                await asyncio.wait_for(caught_up(subscriber, evidence), BACKLOG_PATIENCE * patience)
        finally:
            for task in (tasks := [*clients, keeper, *workers, *readers]):
                task.cancel()
            await asyncio.wait(tasks)
        if stuck:
            evidence.surprises.append(f"{len(stuck)} clients still waited after {patience} s")
        if behind:
            evidence.surprises.append("the schedules never caught up")

        await asyncio.gather(*(replica.end(signal.SIGTERM, 0) for replica in replicas))
        for replica in replicas:
            evidence.surprises += filter(_is_error, replica.server.log)
        evidence.surprises += [f"a webhook was badly signed: {raw}" for raw in receiver.forged]
        evidence.invalid_histories = model.violations
        evidence.effects += read_effects(folder / JOURNAL)
        evidence.logs = await read_logs(database.primary.url())
    return evidence


async def _converse(name, seed, apis, evidence, over):
    for number in itertools.count():
        dice = random.Random(f"{seed} {name} {number}")
        client = Client(apis, dice, evidence)
        conversation = Conversation(f"{name}-{number}", client, dice, evidence.effects)
        evidence.diaries.append(conversation.diary)
        try:
            await conversation.hold()
        except Exception as error:
            evidence.surprises.append(f"{conversation.diary.session_id}: {error!r}")
        if over.is_set():
            return


async def _work(name, seed, apis, evidence):
    dice = random.Random(f"{seed} {name}")
    await _noting_failure(name, work(name, Client(apis, dice, evidence), dice, evidence), evidence)


async def _noting_failure(name, coroutine, evidence):
    try:
        await coroutine
    except Exception as error:
        evidence.surprises.append(f"{name}: {error!r}")


def _is_error(line):
    return '"level":"error"' in line.replace(" ", "") or line.startswith("Traceback")
