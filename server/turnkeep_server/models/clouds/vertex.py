"""Google's Vertex AI: its paths for Gemini and Claude, and tokens from google-auth."""

import dataclasses
import functools
import urllib.parse
from datetime import UTC, datetime
from typing import Any

from yarl import URL

from turnkeep_server.models.clouds.identity import WAIT_SECONDS, Grant, Request
from turnkeep_server.models.wire import anthropic, gemini, openai_chat
from turnkeep_server.models.wire.format import Json

OWN_PROJECT = "-"  # In a path, it stands for the project that the credentials belong to.
_API_VERSION = "vertex-2023-10-16"  # Vertex's name for the version that `anthropic` speaks.
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_USUAL_TOKEN_SECONDS = 3600


def origin(region: str) -> str:
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com"


def _gemini_path(base: str, model: str) -> str:
    name = urllib.parse.quote(model.removeprefix("models/"), safe="@")
    base = base.replace("/v1/projects/", "/v1beta1/projects/")  # As Google's own SDK calls it.
    return f"{base}/publishers/google/models/{name}:streamGenerateContent"


def _claude_path(base: str, model: str) -> str:
    name = urllib.parse.quote(model, safe="@")
    return f"{base}/publishers/anthropic/models/{name}:streamRawPredict"


GEMINI = dataclasses.replace(gemini.FORMAT, headers=openai_chat.FORMAT.headers, path=_gemini_path)
CLAUDE = dataclasses.replace(
    anthropic.FORMAT, headers=openai_chat.FORMAT.headers, path=_claude_path
)


def claude_envelope(body: Json) -> Json:
    return {"anthropic_version": _API_VERSION} | {k: v for k, v in body.items() if k != "model"}


class GoogleCredentials:
    name = "Google Cloud"
    module = "google.auth"
    extra = "vertex"

    def __init__(self, region: str) -> None:
        pass

    def fetch(self) -> Grant:
        import google.auth
        import google.auth.transport.requests

        credentials: Any
        send = functools.partial(google.auth.transport.requests.Request(), timeout=WAIT_SECONDS)
        credentials, project = google.auth.default(scopes=[_SCOPE])
        credentials.refresh(send)
        headers: dict[str, str] = {}
        credentials.apply(headers)  # The token, and the project to which quota is charged.
        project = project or credentials.quota_project_id or OWN_PROJECT

        def authorize(request: Request) -> None:
            request.headers |= headers
            url = str(request.url).replace(f"/projects/{OWN_PROJECT}/", f"/projects/{project}/", 1)
            request.url = URL(url, encoded=True)

        seconds: float = _USUAL_TOKEN_SECONDS
        if credentials.expiry is not None:
            seconds = (credentials.expiry.replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
        return Grant(seconds, (credentials.token,), authorize)

    def forget(self) -> None:
        pass  # Each fetch gets a new token.

    def may_pass(self, error: Exception) -> bool:
        from google.auth.exceptions import TransportError

        return bool(getattr(error, "retryable", False)) or any(
            isinstance(each, TransportError) for each in (error, error.__cause__)
        )
