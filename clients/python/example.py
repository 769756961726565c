"""Streams an answer that uses a tool. Start `turnkeep serve`, then run: example.py [HOST:PORT]"""

import sys

from turnkeep.client import Client


def stock(item: str) -> int:
    """How many of an item the shop has."""
    return {"kettle": 3}.get(item, 0)


with Client(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051") as client:
    for text in client.stream("How many of the item 'kettle' are left?", tools=[stock]).text():
        print(text, end="", flush=True)
    print()
