"""OpenAI Responses, used without stored state: each request carries the whole conversation."""

import dataclasses

from turnkeep_server.models.wire import openai_chat
from turnkeep_server.models.wire.openai_responses.reply import Reader
from turnkeep_server.models.wire.openai_responses.request import NAME, request_body

FORMAT = dataclasses.replace(
    openai_chat.FORMAT,
    name=NAME,
    path=lambda base, model: f"{base}/responses",
    body=request_body,
    reader=Reader,
)
