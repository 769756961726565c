"""Crashes an in-process server: from one instant it stores nothing, and it hands nothing back."""

import inspect

from turnkeep_server.store.failures import store_unavailable


def cut_off(server):
    """Every later call to the store fails, so the server's clients get UNAVAILABLE."""

    async def dead(*_, **__):
        raise store_unavailable("the server has crashed")

    store = server.parts.store
    for name, _ in inspect.getmembers(type(store), inspect.iscoroutinefunction):
        if not name.startswith("_") and name != "close":
            setattr(store, name, dead)


async def crash(server):
    cut_off(server)
    await server.stop()
