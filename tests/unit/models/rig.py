"""A catalog of models wired to the scripted server, and makers of prompts and frames."""

import json

import pytest

from tests.support.scripted import Verbatim
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.schema import Config
from turnkeep_server.config.sections import Seconds
from turnkeep_server.core.log.conversation.messages import Call, Message
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.model import ModelError, Prompt, ToolDefinition

WEATHER = ToolDefinition("weather", "Today's weather.", '{"type":"object"}')
ATTEMPTS = 3


class Draft:
    def __init__(self):
        self.text = self.reasoning = ""
        self.arguments = []
        self.discarded = []
        self.reasons = []
        self.on_text = lambda text: None

    def add_text(self, text):
        assert text.encode()
        self.text += text
        self.on_text(text)

    def add_reasoning(self, text):
        assert text.encode()
        self.reasoning += text

    def add_arguments(self, index, name, text):
        text.encode()
        self.arguments.append((index, name, text))

    async def waiting(self, reason):
        pass

    async def restart(self, reason):
        self.discarded.append(self.text)
        self.reasons.append(reason)
        self.text = self.reasoning = ""


class Known:
    """Every address has answered before."""

    def answered(self, address):
        pass

    async def has_answered(self, address):
        return True


class Rig:
    def __init__(self, scripted):
        self.scripted = scripted
        self.catalogs = []
        self.draft = Draft()
        self.configure()

    def configure(self, environ=None, providers=None, **settings):
        settings = {"first_backoff": Seconds(0.001), "max_attempts": ATTEMPTS, **settings}
        names = ("openai", "openai-responses", "anthropic", "gemini")
        providers = dict.fromkeys(names, ProviderConfig(**settings)) | (providers or {})
        self.models = Models(Config(providers=providers), self.scripted.environ | (environ or {}))
        self.catalogs.append(self.models)

    async def ask(self, model, *messages, **settings):
        self.draft = draft = Draft()
        prompt = Prompt(messages or [user("hi")], **settings)
        reply = await self.models.get(model).reply(prompt, draft)
        assert (reply.model, reply.text, reply.reasoning) == (model, draft.text, draft.reasoning)
        return reply

    async def failure(self, model, *messages, **settings):
        with pytest.raises(ModelError) as raised:
            await self.ask(model, *messages, **settings)
        return raised.value

    @property
    def sent(self):
        return self.scripted.requests[-1]


def user(text, *attachments):
    return Message("user", text, attachments)


def remembered(reply, *attachments, result="done", is_error=False):
    """The messages that the core makes of a reply and of its calls' results."""
    calls = tuple(
        Call(f"call_ours_{number}", call.name, call.arguments, call.provider_id)
        for number, call in enumerate(reply.calls)
    )
    said = Message("assistant", reply.text, calls=calls, model=reply.model, native=reply.native)
    return [said] + [
        Message("tool", result, attachments, model=reply.model, answers=call, is_error=is_error)
        for call in calls
    ]


def calls_of(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.calls]


def sse(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def stream(*events):
    return Verbatim(sse(*events))


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}
