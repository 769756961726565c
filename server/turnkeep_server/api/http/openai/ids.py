"""A response's id, which says where it is in a session's log."""

import re
from typing import NamedTuple

from turnkeep_server.api.http.openai.errors import Failure

_FORM = re.compile(r"resp_([\w-]{1,200})\.([\w-]{1,200})(?:\.([1-9]\d{0,15})(j?))?", re.ASCII)


class ResponseId(NamedTuple):
    session_id: str
    turn_id: str
    # The sequence of the event that opens it: a message, or the last call that its request
    # answered. With 0 it is the whole turn, through every call that has been answered.
    opening: int = 0
    is_json: bool = False  # Only the answer that has passed its schema is shown.

    def __str__(self) -> str:
        part = f".{self.opening}{'j' * self.is_json}" if self.opening else ""
        return f"resp_{self.session_id}.{self.turn_id}{part}"


def parse(text: str) -> ResponseId:
    if not (found := _FORM.fullmatch(text)):
        raise not_found()
    return ResponseId(found[1], found[2], int(found[3] or 0), bool(found[4]))


def not_found() -> Failure:
    text = "no response has that id; a turn's id is resp_SESSION_ID.TURN_ID"
    return Failure(404, "response_not_found", text)
