"""Who may call each RPC. One that has no entry here cannot be served.

What the scope `chat` opens is in `chat/requests.py`.
"""

from dataclasses import dataclass

from turnkeep_server.api.access.lanes import MESSAGES, RESULTS, SMALL, Lane
from turnkeep_server.config.schema import Scope


@dataclass(frozen=True, slots=True)
class Rule:
    scopes: tuple[Scope, ...]  # Any one of them will do.
    # Whether `admin` may call it with any owner's `session_id`.
    across_owners: bool = False
    # If it stays open: the pool in which it counts toward `max_open_streams`.
    pool: str = ""
    # Whether it ends work or keeps it alive, so that its owner's flood must not crowd it out.
    urgent: bool = False
    # Whether it watches its token's expiry itself, because cutting it off could lose something.
    ends_itself: bool = False
    # Where its request waits to be received.
    lane: Lane = SMALL


RULES = {
    "Run": Rule(("run",), pool="streams", lane=MESSAGES),
    "RunStream": Rule(("run",), pool="streams", lane=MESSAGES),
    "Start": Rule(("run",), lane=MESSAGES),
    "CreateSession": Rule(("run",), lane=MESSAGES),
    "UpdateSession": Rule(("run",)),
    "ForkSession": Rule(("run",), lane=MESSAGES),
    "ReplayTurn": Rule(("run",), lane=MESSAGES),
    "SendMessage": Rule(("run",), lane=MESSAGES),
    "RetryTurn": Rule(("run",), lane=MESSAGES),
    "SubmitToolResult": Rule(("run",), urgent=True, lane=RESULTS),
    "Pause": Rule(("run",), urgent=True),
    "Resume": Rule(("run",)),
    "AbortAttempt": Rule(("run",), urgent=True),
    "ReleaseSession": Rule(("run",)),
    "Interrupt": Rule(("run", "admin"), across_owners=True, urgent=True),
    "Stop": Rule(("run", "admin"), across_owners=True, urgent=True),
    "ConfirmToolCall": Rule(("approve",), urgent=True, lane=RESULTS),
    "Status": Rule(("read",), across_owners=True),
    "Wait": Rule(("read",), across_owners=True, pool="streams"),
    "Watch": Rule(("read",), across_owners=True, pool="streams"),
    "ListEvents": Rule(("read",), across_owners=True),
    # `work` alone reads only the arguments of a call that a worker has taken.
    "ReadBlob": Rule(("read", "work"), across_owners=True, pool="blob reads", urgent=True),
    "GetModelRequest": Rule(("read",), across_owners=True, pool="blob reads"),
    "ListSessions": Rule(("read",)),
    "ListTurns": Rule(("read",)),
    "GetUsage": Rule(("read",)),
    "WatchFeed": Rule(("read",), pool="streams"),
    "ListDeliveries": Rule(("read",)),
    "RetryDelivery": Rule(("run", "admin")),
    "PutSchedule": Rule(("run",), lane=MESSAGES),
    "ListSchedules": Rule(("read",)),
    "DeleteSchedule": Rule(("run", "admin")),
    "TriggerSchedule": Rule(("run",)),
    "PauseSchedule": Rule(("run", "admin"), urgent=True),
    "ResumeSchedule": Rule(("run", "admin")),
    "CreateUserToken": Rule(("run",), lane=MESSAGES),
    "ListMemories": Rule(("read",)),
    "DeleteMemory": Rule(("run",)),
    "EraseUser": Rule(("run",), pool="streams"),
    "ListAgents": Rule(("read",)),
    "PutAgent": Rule(("manage",), lane=MESSAGES),
    "SetAgentVersion": Rule(("manage",), urgent=True),
    "ListAgentVersions": Rule(("read",)),
    "DeleteAgent": Rule(("manage",)),
    "ListBackends": Rule(("read",)),
    "PollToolCall": Rule(("work",), pool="polls", ends_itself=True),
    "HeartbeatToolCall": Rule(("work",), urgent=True),
    "RespondToolCall": Rule(("work",), urgent=True, lane=RESULTS),
}
