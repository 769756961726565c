"""Stand-ins, on loopback, for the clouds' token services and for Bedrock's and Vertex's APIs."""

import base64
import hashlib
import hmac
import json
import struct
import time
import urllib.parse
import zlib
from datetime import UTC, datetime

from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.scripted import anthropic
from tests.support.scripted.received import Received, require
from tests.support.scripted.replies import Say

AWS_SECRET = "dummy-aws-secret"


def aws_frame(payload, **headers):
    """A frame of an AWS event stream. `event_type` stands for the header `:event-type`."""
    packed = b"\x01n\x04\0\0\0\1"  # A header that is not text.
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        packed += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(packed) + len(body), len(packed))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + packed + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_chunks(sse):
    events = (line[5:].strip() for line in sse.splitlines() if line.startswith(b"data:"))
    chunks = ({"bytes": base64.b64encode(event).decode(), "p": "abc"} for event in events)
    return b"".join(aws_frame(each, message_type="event", event_type="chunk") for each in chunks)


class Clouds:
    """Every token is new: `dummy-token-1`, `dummy-token-2` and so on."""

    def __init__(self):
        self.tokens = 0
        self.token_seconds = 3600
        self.token_status = 200
        self.requests = []
        self.answers = []  # Responses to give before the usual one.

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/token/{cloud}", self._token)
        app.router.add_post("/{path:.*}", self._call)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    def without_credentials(self, home):
        """The clouds' addresses, with every look-up of a metadata server turned off."""
        return {
            "HOME": str(home),
            "AWS_EC2_METADATA_DISABLED": "true",
            "BOTO_CONFIG": str(home / "none"),
            "NO_GCE_CHECK": "true",
            "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
            "AWS_REGION": "eu-west-1",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "GOOGLE_VERTEX_BASE_URL": self.url,
            "AZURE_OPENAI_ENDPOINT": self.url,
        }

    def environ(self, home):
        """Each library gets its credentials from this server."""
        key = rsa.generate_private_key(65537, 1024).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {
            "type": "service_account",
            "project_id": "keys-project",
            "client_email": "dummy@keys-project.invalid",
            "private_key": key.decode(),
            "token_uri": f"{self.url}/token/google",
        }
        (home / "account.json").write_text(json.dumps(account))
        return self.without_credentials(home) | {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/token/aws",
            "GOOGLE_APPLICATION_CREDENTIALS": str(home / "account.json"),
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{self.url}/token/azure",
            "IDENTITY_HEADER": "dummy-identity-header",
        }

    async def _token(self, request):
        if self.token_status != 200:
            error = "invalid_grant" if self.token_status < 500 else "temporarily_unavailable"
            said = {"error": error, "error_description": f"{error}: dummy-identity-header"}
            return web.json_response(said, status=self.token_status)
        self.tokens += 1
        token, end = f"dummy-token-{self.tokens}", int(time.time() + self.token_seconds)
        answers = {
            "aws": {
                "AccessKeyId": "DUMMYKEYID",
                "SecretAccessKey": AWS_SECRET,
                "Token": token,
                "Expiration": datetime.fromtimestamp(end, UTC).isoformat(),
            },
            "google": {"access_token": token, "expires_in": self.token_seconds},
            "azure": {"access_token": token, "expires_on": end, "token_type": "Bearer"},
        }
        return web.json_response(answers[request.match_info["cloud"]])

    async def _call(self, request):
        body = await request.read()
        headers = {"anthropic-version": "", **{k.lower(): v for k, v in request.headers.items()}}
        seen = Received("anthropic", request.raw_path, headers, body, json=json.loads(body))
        self.requests.append(seen)
        if headers.get("authorization", "").startswith("AWS4"):
            require(headers["authorization"].endswith(_signature(seen)), "a wrong signature")
        if self.answers:
            return self.answers.pop(0)
        if request.path.endswith("/invoke-with-response-stream"):
            require(not {"model", "stream", "cache_control"} & seen.json.keys(), "extra inputs")
            require(seen.json["anthropic_version"] == "bedrock-2023-05-31", "a wrong version")
            return web.Response(body=aws_chunks(claude_says(seen, "hello")))
        if request.path.endswith(":streamRawPredict"):
            require("model" not in seen.json and seen.json["stream"], "extra inputs")
            require(seen.json["anthropic_version"] == "vertex-2023-10-16", "a wrong version")
            return web.Response(body=claude_says(seen, "hello"))
        if request.path.endswith(":streamGenerateContent"):
            event = {"candidates": [{"content": {"parts": [{"text": "hello"}]}}]}
            event["candidates"][0]["finishReason"] = "STOP"
        else:
            event = {"choices": [{"delta": {"content": "hello"}, "finish_reason": "stop"}]}
        return web.Response(text=f"data: {json.dumps(event)}\n\n")


def claude_says(seen, text):
    anthropic.read(seen)
    writer = anthropic.Writer(seen, Say(text))
    return b"".join([*writer.begin(), *writer.text(text), *writer.end([])])


def _signature(seen):
    """Signature Version 4, from what came over the wire."""
    headers, day = seen.headers, seen.headers["x-amz-date"][:8]
    names = headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0]
    lines = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    digest = hashlib.sha256(seen.body).hexdigest()
    canonical = "\n".join(["POST", urllib.parse.quote(seen.path), "", lines, names, digest])
    scope, key = [day, "eu-west-1", "bedrock", "aws4_request"], f"AWS4{AWS_SECRET}".encode()
    text = ["AWS4-HMAC-SHA256", headers["x-amz-date"], "/".join(scope)]
    for part in [*scope, "\n".join([*text, hashlib.sha256(canonical.encode()).hexdigest()])]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()
