"""Azure OpenAI and Foundry: their key headers, and Entra tokens from azure-identity."""

import dataclasses
import time
from typing import Any

from turnkeep_server.models.clouds.identity import WAIT_SECONDS, Grant, Request
from turnkeep_server.models.wire import anthropic, openai_chat, openai_responses

PATH = "/openai/v1"
_SCOPE = "https://ai.azure.com/.default"


def _key_headers(key: str) -> dict[str, str]:
    """The v1 API takes either. A gateway in front of it may take only one."""
    return {"api-key": key, "authorization": f"Bearer {key}"} if key else {}


RESPONSES = dataclasses.replace(openai_responses.FORMAT, headers=_key_headers)
CHAT = dataclasses.replace(openai_chat.FORMAT, headers=_key_headers)
CLAUDE = dataclasses.replace(
    anthropic.FORMAT, path=lambda base, _: f"{base.removesuffix(PATH)}/anthropic/v1/messages"
)


class EntraCredentials:
    name = "Entra"
    module = "azure.identity"
    extra = "azure"

    def __init__(self, region: str) -> None:
        self._credential: Any = None
        self._has_worked = False
        self._last_status = 0

    def fetch(self) -> Grant:
        import requests
        from azure.core.pipeline.transport import RequestsTransport
        from azure.identity import DefaultAzureCredential

        if self._credential is None:
            # The library's errors do not say what the token service answered, so we listen in.
            session = requests.Session()
            session.hooks["response"].append(self._note)
            transport = RequestsTransport(session=session, read_timeout=WAIT_SECONDS)
            # Its own retries would take over a minute. The model call is retried instead.
            self._credential = DefaultAzureCredential(transport=transport, retry_total=1)
        self._last_status = 0
        token = self._credential.get_token(_SCOPE)
        self._has_worked = True

        def authorize(request: Request) -> None:
            request.headers["authorization"] = f"Bearer {token.token}"

        return Grant(token.expires_on - time.time(), (token.token,), authorize)

    def forget(self) -> None:
        self._credential = None

    def may_pass(self, error: Exception) -> bool:
        status = self._last_status
        return status >= 500 or status == 429 or (self._has_worked and status < 400)

    def _note(self, response: Any, **_: object) -> None:
        self._last_status = response.status_code
