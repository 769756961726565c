"""Who hears of a fault run's events: readers of the feed, and a webhook that sometimes fails."""

import asyncio

from aiohttp import web

FAILING_SHARE = 0.03


def flaky(dice, evidence):
    async def answer(arrival):
        await asyncio.sleep(dice.uniform(0, 0.02))
        if dice.random() < FAILING_SHARE:
            return web.Response(status=503)
        evidence.webhooks.append((*arrival.place, arrival.id))
        return web.Response()

    return answer


async def read_feed(client, evidence):
    evidence.feeds.append(seen := [])
    try:
        async for response in client.feed(from_oldest=True):
            if response.HasField("event"):
                seen.append(response)
    except Exception as error:
        evidence.surprises.append(f"a reader of the feed: {error!r}")


async def caught_up(client, evidence):
    """Returns once nothing is left to deliver, and each reader is at the end of the feed."""

    async def is_done():
        end = (await anext(client.feed())).cursor
        is_read = all(seen and seen[-1].cursor == end for seen in evidence.feeds)
        return is_read and not (await client.call("ListDeliveries", page_size=1)).deliveries

    while not await is_done():  # noqa: ASYNC110
        await asyncio.sleep(0.1)
