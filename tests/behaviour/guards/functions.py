"""The operator's functions in these tests. The server imports this very module."""

import asyncio
import threading

from turnkeep.context import ToolContext, ToolError
from turnkeep.guards import Ask, Block

seen = []  # Each text or call that a guard was given, with its context.
refunds = []
holding = threading.Event()  # A guard has begun to wait.


def words(text, context):
    seen.append((text, context))
    if "FORBIDDEN" in text:
        return Block("not that word")
    if "CRASH" in text:
        raise RuntimeError("an INNER error")
    odd = {"ASK": Ask("?"), "FALSE": False, "BLANK": " "}
    return odd.get(text, text.replace("PRIVATE", f"[hidden {len(seen)}]"))


async def slow(text):
    if "SLOW" in text:
        holding.set()
        await asyncio.Event().wait()


def limits(call, *, about: ToolContext):
    seen.append((call, about))
    amount = call.arguments.get("amount", 0)
    if amount == 13:
        raise RuntimeError("an INNER error")
    if amount > 1000 or (call.name == "web_search" and about.user_id == "child"):
        return Block("too much")
    return Ask(f"${amount} is over $50") if amount > 50 else None


def refund(amount: int):
    refunds.append(amount)
    return f"refunded {amount}"


def takes_nothing():
    pass


def key(context):
    match context.user_id:
        case "none":
            return None
        case "told":
            raise ToolError("connect your account first")
        case "crash":
            raise RuntimeError("USERKEY-crash".lower().upper())
        case "unfit":
            return "USERKEY\nunfit"
    return f"USERKEY-{context.user_id}{context.context.get('tenant', '')}"


async def headers(context: ToolContext):
    return (token := key(context)) and {"Authorization": f"Bearer {token}"}
