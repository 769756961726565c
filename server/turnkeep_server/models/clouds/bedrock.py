"""Amazon Bedrock: Claude's requests as InvokeModel takes them, and signatures from botocore."""

import dataclasses
import urllib.parse
from typing import Any

import msgspec

from turnkeep_server.models.clouds.aws_events import AwsEventStream
from turnkeep_server.models.clouds.identity import Grant, Request
from turnkeep_server.models.wire import anthropic, openai_chat, openai_responses
from turnkeep_server.models.wire.format import Json

_API_VERSION = "bedrock-2023-05-31"  # Bedrock's name for the version that `anthropic` speaks.
# botocore renews credentials itself, 15 minutes before they expire, so it is simply asked often.
_GRANT_SECONDS = 300
_END_OF_LAST_BLOCK = b"}]}]"

CLAUDE = dataclasses.replace(
    anthropic.FORMAT,
    headers=openai_chat.FORMAT.headers,
    path=lambda base, model: (
        f"{base}/model/{urllib.parse.quote(model, safe=':')}/invoke-with-response-stream"
    ),
    framing=AwsEventStream,
)
CHAT = dataclasses.replace(
    openai_chat.FORMAT, path=lambda base, _: f"{base}/openai/v1/chat/completions"
)
RESPONSES = dataclasses.replace(
    openai_responses.FORMAT, path=lambda base, _: f"{base}/openai/v1/responses"
)


def claude_envelope(body: Json) -> Json:
    body = {"anthropic_version": _API_VERSION, **body}
    body.pop("model", None)
    body.pop("stream", None)
    # Older models refuse a breakpoint at the top level here. All take it on the last block.
    if mark := body.pop("cache_control", None):
        messages = msgspec.json.encode(body.get("messages"))
        if messages.endswith(_END_OF_LAST_BLOCK):
            start = memoryview(messages)[: -len(_END_OF_LAST_BLOCK)]
            pieces = start, b',"cache_control":', msgspec.json.encode(mark), _END_OF_LAST_BLOCK
            body["messages"] = msgspec.Raw(b"".join(pieces))
    return body


class AwsCredentials:
    name = "AWS"
    module = "botocore"
    extra = "bedrock"

    def __init__(self, region: str) -> None:
        self._region = region
        self._credentials: Any = None

    def fetch(self) -> Grant:
        import botocore.session
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError

        # Those that do not renew themselves are looked for again, since their file may change.
        if not hasattr(self._credentials, "refresh_needed"):
            session = botocore.session.Session()
            session.set_config_variable("region", self._region)  # For the token service.
            self._credentials = session.get_credentials()
        if self._credentials is None:
            raise NoCredentialsError
        keys = self._credentials.get_frozen_credentials()
        signer = SigV4Auth(keys, "bedrock", self._region)

        def sign(request: Request) -> None:
            signed = AWSRequest(request.method, str(request.url), data=request.body)
            signer.add_auth(signed)
            request.headers |= {name.lower(): value for name, value in signed.headers.items()}

        ends_soon = getattr(self._credentials, "refresh_needed", lambda _: False)(_GRANT_SECONDS)
        secrets = keys.access_key, keys.secret_key, keys.token or ""
        return Grant(0 if ends_soon else _GRANT_SECONDS, secrets, sign)

    def forget(self) -> None:
        self._credentials = None

    def may_pass(self, error: Exception) -> bool:
        from botocore import exceptions

        if isinstance(error, exceptions.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return bool(status >= 500 or status == 429 or "Throttl" in str(error))
        if isinstance(error, exceptions.CredentialRetrievalError):
            return bool(error.kwargs.get("provider") == "container-role")
        return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
