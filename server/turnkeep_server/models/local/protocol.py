"""What the server and a model's process say to each other, one JSON line at a time."""

import msgspec


class Request(msgspec.Struct):
    messages: list[dict[str, str]]
    max_tokens: int
    temperature: float | None
    grammar: str | None  # In llguidance's Lark syntax.
    loose_grammar: str | None  # For when the engine cannot compile a schema in the first.


class Ready(msgspec.Struct, tag=True):
    knows_tools: bool


class Text(msgspec.Struct, tag=True):
    text: str
    is_reasoning: bool = False


class Finished(msgspec.Struct, tag=True):
    is_cut: bool
    input_tokens: int
    output_tokens: int


class Failed(msgspec.Struct, tag=True):
    message: str
    is_overflow: bool = False


Report = Ready | Text | Finished | Failed
