"""Bedrock, Vertex and Azure, with the makers' own libraries against stand-ins on loopback."""

import asyncio
import os
import threading
import types
from unittest import mock

import pytest
from aiohttp import web
from botocore.eventstream import EventStreamBuffer
from yarl import URL

from tests.support.clouds import AWS_SECRET, Clouds, aws_chunks, aws_frame
from tests.unit.models.rig import user
from turnkeep import v1
from turnkeep_server.base.errors import Refusal
from turnkeep_server.checkup.providers import check_provider
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.sections import Seconds
from turnkeep_server.models.clouds import identity
from turnkeep_server.models.clouds.aws_events import AwsEventStream
from turnkeep_server.models.clouds.bedrock import AwsCredentials
from turnkeep_server.models.model import ModelError

BEDROCK = "bedrock:eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
MODELS = [BEDROCK, "vertex:gemini-2.5-flash", "azure:mistral-large"]
QUICK = ProviderConfig(max_attempts=2, first_backoff=Seconds(0.001))


@pytest.fixture
async def clouds():
    async with Clouds() as server:
        yield server


@pytest.fixture
def use(rig):
    """Makes these the only variables, since the libraries read the process's own."""
    with mock.patch.dict(os.environ, {"PYTHONPATH": os.getenv("PYTHONPATH", "")}, clear=True):

        def use(environ):
            os.environ.update(environ)
            rig.configure(environ, dict.fromkeys(("bedrock", "vertex", "azure"), QUICK))

        yield use


def token_of(request):
    bearer = request.headers["authorization"].removeprefix("Bearer ")
    return request.headers.get("x-amz-security-token", bearer)


@pytest.mark.parametrize("model", [*MODELS, "bedrock:qwen.q", "vertex:claude-opus-4-5@20251101"])
async def test_calls_share_one_token_which_no_error_shows(rig, clouds, use, tmp_path, model):
    use(clouds.environ(tmp_path))
    assert [(await rig.ask(model)).text for _ in range(2)] == ["hello", "hello"]
    assert [token_of(each) for each in clouds.requests] == ["dummy-token-1"] * 2
    if model.startswith("vertex:"):
        assert "/projects/keys-project/locations/global/" in clouds.requests[0].path

    secrets = f"dummy-token-1 {AWS_SECRET if model.startswith('bedrock') else ''}"
    clouds.answers += [
        web.json_response({"message": f"you sent {secrets}"}, status=403) for _ in range(2)
    ]
    error = await rig.failure(model)
    assert error.reason == v1.ERROR_REASON_PROVIDER_AUTHENTICATION
    assert "you sent [hidden]" in str(error)
    assert "dummy" not in str(error)


@pytest.mark.parametrize("model", MODELS)
async def test_a_token_that_has_run_out_is_replaced(rig, clouds, use, tmp_path, monkeypatch, model):
    use(clouds.environ(tmp_path))
    clouds.token_seconds = 100
    await rig.ask(model)
    later = identity.time.time() + 99
    monkeypatch.setattr(identity, "time", types.SimpleNamespace(time=lambda: later))
    await rig.ask(model)
    first, second = map(token_of, clouds.requests)
    assert first != second


@pytest.mark.parametrize("model", MODELS)
async def test_a_revoked_token_is_replaced_but_not_at_every_refusal(
    rig, clouds, use, tmp_path, model
):
    use(clouds.environ(tmp_path))
    clouds.answers.append(web.Response(status=401))
    assert (await rig.ask(model)).text == "hello"
    assert [token_of(each) for each in clouds.requests] == ["dummy-token-1", "dummy-token-2"]
    clouds.answers += [web.Response(status=403), web.Response(status=403)]
    assert (await rig.failure(model)).reason == v1.ERROR_REASON_PROVIDER_AUTHENTICATION
    assert clouds.tokens == 2


@pytest.mark.parametrize("model", MODELS)
async def test_with_no_credentials_a_call_and_the_check_say_so(rig, clouds, use, tmp_path, model):
    use(environ := clouds.without_credentials(tmp_path))
    error = await rig.failure(model)
    assert (error.reason, error.retryable) == (v1.ERROR_REASON_PROVIDER_AUTHENTICATION, False)
    assert "has no usable" in str(error)
    finding = await check_provider(model.partition(":")[0], QUICK, environ)
    assert (finding.status, clouds.requests) == ("problem", [])
    assert error.detail in finding.detail


@pytest.mark.parametrize("model", MODELS)
async def test_the_check_gets_credentials(clouds, use, tmp_path, model):
    use(environ := clouds.environ(tmp_path))
    finding = await check_provider(model.partition(":")[0], QUICK, environ)
    assert (finding.status, clouds.tokens) == ("unsure", 1)
    assert "credentials were found" in finding.detail


@pytest.mark.parametrize(("status", "may_pass"), [(400, False), (503, True)])
async def test_an_outage_of_the_token_service_may_pass(
    rig, clouds, use, tmp_path, status, may_pass
):
    use(clouds.environ(tmp_path))
    clouds.token_status = status
    error = await rig.failure("azure:m")
    assert error.retryable == may_pass
    assert "dummy-identity-header" not in error.detail


async def test_a_key_needs_no_extra_and_a_missing_extra_is_named(rig, clouds, monkeypatch):
    monkeypatch.setattr(AwsCredentials, "module", "not.installed")
    environ = {"AWS_REGION": "eu-west-1", "ANTHROPIC_BEDROCK_BASE_URL": clouds.url}
    rig.configure(environ)
    with pytest.raises(Refusal, match=r"\[bedrock\].*AWS_BEARER_TOKEN_BEDROCK"):
        rig.models.check(BEDROCK)

    rig.configure(environ | {"AWS_BEARER_TOKEN_BEDROCK": "a-key"})
    throttled = aws_frame({}, message_type="exception", exception_type="throttlingException")
    clouds.answers.append(web.Response(body=throttled))
    assert (await rig.ask(BEDROCK, user('ends with "}]}]'))).text == "hello"
    sent = clouds.requests[1]
    assert token_of(sent) == "a-key"
    assert sent.json["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


def test_frames_are_read_however_they_are_split():
    frames = aws_chunks(b'data: {"a":1}\n\ndata: {"b":2}\n\n')
    theirs = EventStreamBuffer()
    theirs.add_data(frames)
    assert [each.headers[":event-type"] for each in theirs] == ["chunk", "chunk"]
    for cut in range(len(frames)):
        stream = AwsEventStream()
        assert stream.feed(frames[:cut]) + stream.feed(frames[cut:]) == [b'{"a":1}', b'{"b":2}']
        with pytest.raises(ValueError, match="frame"):
            AwsEventStream().feed(frames[:cut] + bytes([frames[cut] ^ 1]) + frames[cut + 1 :])


@pytest.mark.parametrize(
    ("kind", "message", "reason"),
    [
        ("throttlingException", "Too many tokens, please wait", "PROVIDER_RATE_LIMITED"),
        ("modelStreamErrorException", "Retry your request", "PROVIDER_UNAVAILABLE"),
        ("validationException", "Input is too long for requested model", "CONTEXT_OVERFLOW"),
        ("validationException", "Malformed input request", "PROVIDER_REJECTED"),
    ],
)
def test_an_exception_in_the_stream_has_its_reason(kind, message, reason):
    frame = aws_frame({"message": message}, message_type="exception", exception_type=kind)
    with pytest.raises(ModelError, match=message) as raised:
        AwsEventStream().feed(frame)
    assert v1.ErrorReason.Name(raised.value.reason) == f"ERROR_REASON_{reason}"


class Held:
    """A library that answers only when the test lets it."""

    name = "Held"

    def __init__(self):
        self.may_answer, self.fetches, self.fails = threading.Semaphore(0), 0, False

    def fetch(self):
        self.fetches += 1
        token = f"token-{self.fetches}"
        assert self.may_answer.acquire(timeout=30)
        if self.fails:
            raise OSError("down")
        return identity.Grant(3600, (token,), lambda request: request.headers.update(t=token))

    def may_pass(self, error):
        return True


async def test_a_renewal_holds_up_no_call_while_the_old_token_lasts(monkeypatch):
    clock, library = types.SimpleNamespace(time=lambda: now), Held()
    monkeypatch.setattr(identity, "time", clock)
    ours = identity.Identity(library, [])

    async def token():
        await ours.authorize(request := identity.Request("POST", URL(), {}))
        return request.headers["t"]

    now = 0
    with monkeypatch.context() as hurried:
        hurried.setattr(identity, "WAIT_SECONDS", 0)
        with pytest.raises(ModelError, match="no usable Held credentials"):
            await token()
    library.may_answer.release()
    assert await asyncio.gather(token(), token()) == ["token-1"] * 2

    now, library.fails = 3400, True
    assert await token() == "token-1"
    library.may_answer.release()
    now = 3590
    with pytest.raises(ModelError, match="for now") as raised:
        await token()
    assert raised.value.retryable

    now, library.fails = 3600, False
    library.may_answer.release()
    assert await token() == "token-3"
    assert ours.redact("token-1 token-3") == "[hidden] [hidden]"
