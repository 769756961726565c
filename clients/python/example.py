"""Streams an answer that uses a tool. Start `turnkeep serve`, then run this."""

import os

from turnkeep.client import Client


def stock(item: str) -> int:
    """How many of an item the shop has."""
    return {"kettle": 3}.get(item, 0)


with Client(os.environ.get("TURNKEEP_SERVER", "127.0.0.1:50051")) as client:
    for text in client.stream("How many of the item 'kettle' are left?", tools=[stock]).text():
        print(text, end="", flush=True)
    print()
