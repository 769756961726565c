"""What a message asks of the model, and so the reply that a client must receive.

A message opens with a tag such as `[turn 0123456789ab paced]`. The id picks one of the replies,
which are 200 tokens of 5 characters each, and these words change the call:

    paced   50 tokens a second, instead of all of them in one write
    slow    wait half a second before the first token
    large   ten times as many tokens
    tool    call the tool `lookup`, and reply once its result is there
    hang    on the first call only, send one token and then nothing

`delegate N D` first calls N subagents, each of which does the same, D deep.
"""

import functools
import random
import uuid
from dataclasses import dataclass, field

TOKENS = 200
TOKEN_CHARACTERS = 5
TOKENS_PER_SECOND = 50
REPLIES = 64  # Few enough for the model to encode each ahead of time.
SLOW_START_SECONDS = 0.5
TAG = "[turn "
OPENING = "Reply"
TOOL = "lookup"
SUBAGENT = "helper"
TOOL_RESULT = "The lookup found it."


def reply_number(turn_id):
    return int(turn_id, 16) % REPLIES


@functools.cache
def reply_tokens(number, large):
    pick = random.Random(number).choice
    letters = ("bdfgklmnprst", "aeiou", "lmnrst", "aeo")
    count = TOKENS * (10 if large else 1)
    return (OPENING, *(" " + "".join(map(pick, letters)) for _ in range(count - 1)))


@dataclass
class Turn:
    script: str = ""
    session: str = field(default_factory=lambda: str(uuid.uuid4()))
    padding: int = 0  # Characters of the message, besides its tag.
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    @property
    def message(self):
        return f"{TAG}{self.id} {self.script}]" + " word" * (self.padding // 5)

    @property
    def reply(self):
        return "".join(reply_tokens(reply_number(self.id), "large" in self.script))
