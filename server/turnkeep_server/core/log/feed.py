"""The kinds of event that leave the server, by the feed and by webhooks."""

from typing import Literal, get_args

Kind = Literal[
    "turn_started", "turn_finished", "approval_requested", "approval_decided", "tool_requested"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
