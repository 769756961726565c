"""Clients for turnkeep, sync and asyncio. Their messages are those of `turnkeep.v1`."""

from turnkeep.client._async import AsyncClient, AsyncTurn
from turnkeep.client._async_worker import AsyncWorker
from turnkeep.client._calls import Decision
from turnkeep.client._errors import (
    CallError,
    DraftDiscarded,
    NoOutput,
    TurnFailed,
    TurnkeepError,
    Unavailable,
)
from turnkeep.client._requests import TurnOptions
from turnkeep.client._sync import Client, Turn
from turnkeep.client._sync_worker import Worker
from turnkeep.functions import FunctionTool

__all__ = [
    "AsyncClient",
    "AsyncTurn",
    "AsyncWorker",
    "CallError",
    "Client",
    "Decision",
    "DraftDiscarded",
    "FunctionTool",
    "NoOutput",
    "Turn",
    "TurnFailed",
    "TurnOptions",
    "TurnkeepError",
    "Unavailable",
    "Worker",
]
