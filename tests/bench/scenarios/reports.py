"""Searches, and a month's usage, in a store that is full of sessions.

Each session has one call in the ledger, by one of 1,000 users and 100 customers, and 60 words. Of
those, one is in every session, one in each half of them, and the rest are drawn from 50,000.
"""

import random
import statistics
import time
from dataclasses import replace

from tests.bench.filling import Recording, opened, record, write_many
from tests.bench.processes import cpu_ms
from turnkeep_server.base.limits import DAY
from turnkeep_server.store.search import term_for

CALLS = 7
SEARCHES = {"common": "every", "rare": "w7", "absent": "nowhere", "apart": "half0 half1"}
GROUPS = {"total": [], "day": ["day", "model"], "user": ["user"], "label": ["label:customer"]}
MOST = {f"search_{name}_ms": 200 for name in SEARCHES} | {f"usage_{n}_ms": 200 for n in GROUPS}


async def measure(stack, load, size):
    count, now = size.stored_sessions, time.time_ns() // 1000
    await _fill(stack, count, now)
    server = await stack.launch()
    month, figures = {"seconds": (now - 31 * DAY) // 10**6}, {}

    def cpu():
        return cpu_ms(server.pid) + stack.database_cpu_ms()

    async def timed(name, method, **fields):
        times, before = [], cpu()
        for _ in range(CALLS):
            start = time.perf_counter()
            response = await method(**fields)
            times.append((time.perf_counter() - start) * 1000)
        figures[f"{name}_ms"] = statistics.median(times)
        figures[f"{name}_cpu_ms"] = (cpu() - before) / CALLS
        return response

    for name, query in SEARCHES.items():
        page = await timed(f"search_{name}", server.api.ListSessions, query=query)
        assert not page.incomplete
        assert name == "rare" or len(page.sessions) == (50 if name == "common" else 0)
    for name, groups in GROUPS.items():
        page = await timed(f"usage_{name}", server.api.GetUsage, start_time=month, group_by=groups)
        assert sum(row.calls for row in page.rows) == count
    await load.turn(server.client)
    return figures


async def _fill(stack, count, now):
    recording, numbers = await record(stack), iter(range(count))
    [used] = recording.commits[-1].appends[0].usage
    [commit] = recording.squashed().commits

    def add(store):
        n = next(numbers)
        when, labels = now - 30 * DAY * (count - n) // count, {"customer": f"c{n % 100}"}
        usage = [replace(used, time=when, user_id=f"user {n % 1000}", labels=labels)]
        its = replace(commit, appends=[replace(commit.appends[0], usage=usage)])
        return Recording(recording.turn, [its]).copy_into(store)

    await write_many(stack, count, add)
    every, *halves = (term_for(word, is_note=False) for word in ("every", "half0", "half1"))
    others, pick = [term_for(f"w{n}", is_note=False) for n in range(50_000)], random.Random(0)
    async with opened(stack) as store:
        while tails := await store.search.tails(1 << 62):
            for tail in tails:
                terms = [every, halves[tail.position % 2], *pick.choices(others, k=58)]
                tail.terms = " ".join([*terms, ""])
            await store.search.index.add(tails)
    if stack.postgres:
        stack.postgres.sql("VACUUM ANALYZE")
