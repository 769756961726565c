"""OpenAI Chat Completions, and the servers that copy it."""

from turnkeep_server.models.wire.format import Format
from turnkeep_server.models.wire.openai_chat.reply import Reader
from turnkeep_server.models.wire.openai_chat.request import NAME, request_body

FORMAT = Format(
    name=NAME,
    base_url="https://api.openai.com/v1",
    base_url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    headers=lambda key: {"authorization": f"Bearer {key}"} if key else {},
    path=lambda base, model: f"{base}/chat/completions",
    body=request_body,
    reader=Reader,
)
