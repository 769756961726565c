"""A session's history as AG-UI's messages."""

from typing import Any

from turnkeep_server.api.http.ag_ui.inputs import result_id
from turnkeep_server.api.http.chats.history import History
from turnkeep_server.api.http.chats.narration import Asked, Called, Piece, Said, Settled

Json = dict[str, Any]


def text_id(piece: Piece) -> str:
    return f"{piece.reply_id}_reasoning" if piece.is_reasoning else piece.reply_id


def question_id(asked: Asked) -> str:
    return f"{asked.id}_question"


async def messages_of(history: History) -> list[Json]:
    messages: dict[str, Json] = {}

    def message(id_: str, role: str, **fields: object) -> Json:
        return messages.setdefault(id_, {"id": id_, "role": role, **fields})

    async for happening in history.happenings():
        match happening:
            case Said(id_, text):
                message(id_, "user", content=text)
            case Piece(_, text, is_reasoning):
                role = "reasoning" if is_reasoning else "assistant"
                message(text_id(happening), role, content=text)
            case Asked(_, question):
                message(question_id(happening), "assistant", content=question)
            case Called(id_, name, arguments, reply_id):
                function = {"name": name, "arguments": arguments}
                calls = message(reply_id, "assistant").setdefault("toolCalls", [])
                calls.append({"id": id_, "type": "function", "function": function})
            case Settled(call_id, content):
                message(result_id(call_id), "tool", toolCallId=call_id, content=content)
    return list(messages.values())
