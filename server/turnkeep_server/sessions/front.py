"""All that callers can do with sessions, as the API's handlers are given it."""

from dataclasses import dataclass

from turnkeep_server.sessions.commands import Commands
from turnkeep_server.sessions.creation import Creation
from turnkeep_server.sessions.intake import Intake
from turnkeep_server.sessions.queries import Queries
from turnkeep_server.sessions.replaying import Replays
from turnkeep_server.sessions.screening import Screening
from turnkeep_server.sessions.streams import Streams
from turnkeep_server.sessions.turn_retries import TurnRetries
from turnkeep_server.sessions.worker_queues import WorkerQueues


@dataclass(frozen=True)
class Sessions:
    intake: Intake
    retries: TurnRetries
    creation: Creation
    replays: Replays
    commands: Commands
    queries: Queries
    streams: Streams
    workers: WorkerQueues
    screening: Screening
