"""A replica's connections as streams grow, and its idle queries as stored sessions grow."""

import asyncio
import time

from tests.bench.filling import fill

OPEN = """SELECT count(*) FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid != pg_backend_pid()"""
WORK = """SELECT coalesce(sum(calls), 0), coalesce(sum(shared_blks_hit + shared_blks_read), 0)
    FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'"""


async def measure(stack, load, size):
    postgres = stack.postgres
    count_queries(postgres)
    server = await stack.launch()
    figures = await idle_queries("empty", postgres, size)
    server.kill()

    await fill(stack, size.stored_sessions // 2)
    await fill(stack, size.stored_sessions // 2, waiting=True)
    server = await stack.launch()
    await server.client.indexed()  # Until then, a store that was just filled is not idle.
    figures |= await idle_queries("full", postgres, size)
    streams = 0
    for wanted in (size.in_flight, size.live_streams):
        await load.in_flight(server.api, wanted - streams)
        streams = wanted
        figures[f"connections_at_{streams}_turns"] = int(postgres.sql(OPEN))
    return figures


def count_queries(postgres):
    postgres.sql("ALTER SYSTEM SET shared_preload_libraries = 'pg_stat_statements'")
    postgres.restart()
    postgres.sql("CREATE EXTENSION pg_stat_statements")


async def idle_queries(name, postgres, size):
    await asyncio.sleep(1)  # For what a replica does once, as it starts.
    postgres.sql("SELECT pg_stat_statements_reset()")
    start = time.monotonic()
    await asyncio.sleep(max(size.seconds * 2, 1))
    queries, pages = map(int, postgres.sql(WORK).split("|"))
    seconds = time.monotonic() - start
    return {
        f"{name}_idle_connections": int(postgres.sql(OPEN)),
        f"{name}_idle_queries_per_s": queries / seconds,
        f"{name}_idle_pages_per_s": pages / seconds,
    }
