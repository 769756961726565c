"""A request as the scripted model saw it, and the rules that hold for every format."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field


class Violation(Exception):
    """A real provider would answer this request with 400."""


def require(condition, complaint):
    if not condition:
        raise Violation(complaint)


def require_known(fields, known):
    unknown = set(fields) - set(known.split())
    require(not unknown, f"unknown fields: {sorted(unknown)}")


@dataclass
class SeenCall:
    name: str
    arguments: dict
    id: str


@dataclass
class SeenMessage:
    role: str  # user, assistant or tool
    text: str = ""
    calls: list[SeenCall] = field(default_factory=list)
    call_id: str = ""
    attachments: list[str] = field(default_factory=list)  # Media types.
    reasoning: str = ""
    signed: bool = False  # Reasoning came back with it.
    searches: list[dict] = field(default_factory=list)  # The provider's own blocks.


@dataclass
class Received:
    format: str
    path: str  # With the query.
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    peer: tuple = ()  # The client's end of the connection.
    model: str = ""
    json: dict = field(default_factory=dict, repr=False)
    system: str = ""
    tools: list[str] = field(default_factory=list)
    may_search: bool = False
    messages: list[SeenMessage] = field(default_factory=list)

    @property
    def last_user_text(self):
        return next((m.text for m in reversed(self.messages) if m.role == "user"), "")


def parse_arguments(text):
    try:
        return json.loads(text)
    except ValueError:
        raise Violation(f"tool arguments are not JSON: {text[:80]!r}") from None


def check_history(received, name_pattern):
    calls = [call for message in received.messages for call in message.calls]
    for name in received.tools + [call.name for call in calls]:
        require(re.fullmatch(name_pattern, name), f"bad tool name {name!r}")
    require(len(set(received.tools)) == len(received.tools), "two tools have one name")
    require(all(call.id for call in calls), "a call has no id")
    require(len({call.id for call in calls}) == len(calls), "a call id is repeated")
    require(all(isinstance(c.arguments, dict) for c in calls), "arguments are not an object")
    require(received.messages, "there are no messages")

    unanswered = set()
    for message in received.messages:
        if message.role == "tool":
            require(message.call_id in unanswered, f"result {message.call_id!r} has no call")
            unanswered.remove(message.call_id)
            continue
        require(not unanswered, f"unanswered calls: {sorted(unanswered)}")
        content = message.text or message.calls or message.attachments or message.searches
        require(content, "a message is empty")
        unanswered = {call.id for call in message.calls}
    require(not unanswered, f"unanswered calls: {sorted(unanswered)}")
