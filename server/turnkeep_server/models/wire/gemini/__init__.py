"""Gemini's streamGenerateContent."""

import re
import urllib.parse

from turnkeep_server.models.wire.format import Format
from turnkeep_server.models.wire.gemini.reply import Reader
from turnkeep_server.models.wire.gemini.request import NAME, request_body


def _path(base: str, model: str) -> str:
    version = "" if re.search(r"/v1(alpha|beta)?\d?(/|$)", base) else "/v1beta"
    name = urllib.parse.quote(model.removeprefix("models/"), safe="")
    return f"{base}{version}/models/{name}:streamGenerateContent"


FORMAT = Format(
    name=NAME,
    base_url="https://generativelanguage.googleapis.com",
    base_url_variable="GOOGLE_GEMINI_BASE_URL",
    key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),  # Google's own order.
    headers=lambda key: {"x-goog-api-key": key} if key else {},
    path=_path,
    query="alt=sse",
    body=request_body,
    reader=Reader,
)
