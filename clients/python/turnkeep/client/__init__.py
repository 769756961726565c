"""Clients for turnkeep, sync and asyncio. Their messages are those of `turnkeep.v1`."""

from turnkeep.client._async import AsyncClient, AsyncTurn
from turnkeep.client._calls import Decision
from turnkeep.client._errors import CallError, TurnFailed, TurnkeepError, Unavailable
from turnkeep.client._requests import TurnOptions
from turnkeep.client._sync import Client, Turn
from turnkeep.functions import FunctionTool

__all__ = [
    "AsyncClient",
    "AsyncTurn",
    "CallError",
    "Client",
    "Decision",
    "FunctionTool",
    "Turn",
    "TurnFailed",
    "TurnOptions",
    "TurnkeepError",
    "Unavailable",
]
