"""Any agent that speaks the Agent Client Protocol."""

import asyncio
import contextlib
import dataclasses
import functools
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema

from turnkeep import v1
from turnkeep_server.backends.backend import (
    Answer,
    BackendError,
    BackendEvent,
    Channel,
    Decision,
    Failure,
    Question,
    StopReason,
)
from turnkeep_server.backends.cli import Cli, Launch, images, session_lost, texts
from turnkeep_server.backends.link import Dialogue, Json, Link
from turnkeep_server.core.errors import quoted

_REFUSED = (acp.RequestError.auth_required().code, 401)
_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "end",
    "max_tokens": "length",
    "max_turn_requests": "length",
    "refusal": "refusal",
}
_COMMAND = re.compile(r"[\s\ufeff]*[/$?]")
_WORD_JOINER = "\u2060"  # The protocol has no other way to say that a text is not a command.


class AcpAgent(Cli):
    login_advice = "name the agent's key in pass_env, or point `env` at its login"

    def prepare(self, question: Question, home: Path) -> Launch:
        return Launch()

    def dialogue(self, question: Question, link: Link) -> Dialogue:
        return AcpDialogue(question, link)

    async def version(self, question: Question) -> str:
        async with self.linked(question, _Nobody()) as link:
            handshake = _Handshake(question, link)
            version = (await link.conduct(handshake)).text
        self.supports = dataclasses.replace(
            self.supports,
            images=handshake.takes_images,
            system_prompt=handshake.takes_system_prompt,
        )
        return version


class AcpDialogue:
    """Also the connection's transport.

    The package would give each update a task of its own, with no back-pressure, and drop those that
    it does not know. So updates and permission prompts are taken here, in order.
    """

    output_includes_thoughts = True

    def __init__(self, question: Question, link: Link) -> None:
        self.takes_images = self.takes_system_prompt = False
        self._question = question
        self._link = link
        self._relay = link.relay
        self._session_id = ""
        self._message_id = None
        self._replaying = self._asked = False
        self._open_calls: dict[str, Json] = {}
        self._open_prompts: set[int | str] = set()
        self._ending: Exception | None = None
        self._wanted = asyncio.Event()
        self._awaited: int | None = None

    async def run(self) -> Answer:
        question = self._question
        async with self._connected() as (agent, hello):
            if images(question) and not self.takes_images:
                raise BackendError(Failure.UNSUPPORTED, "it takes no images")
            options = await self._open_session(agent, hello)
            await self._choose(agent, options, "model", question.model)
            await self._choose(agent, options, "thought_level", question.reasoning_effort)
            await self._relay.session(self._session_id)
            blocks: list[Any] = [
                _text_block(_WORD_JOINER + text if _COMMAND.match(text) else text)
                for text in texts(question)
            ]
            blocks += [
                schema.ImageContentBlock(type="image", data=data, mime_type=kind)
                for kind, data in images(question)
            ]
            self._asked = True
            reply = await agent.prompt(session_id=self._session_id, prompt=blocks)
        if usage := reply.usage:
            thoughts = usage.thought_tokens or 0
            made = usage.output_tokens + (0 if self.output_includes_thoughts else thoughts)
            await self._relay.usage(
                usage.input_tokens, made, usage.cached_read_tokens or 0, thoughts
            )
        if reply.stop_reason == "cancelled":
            raise BackendError(Failure.FAILED, "the agent cancelled its turn")
        answer = await self._relay.answer(_STOP_REASONS[reply.stop_reason])
        await self._relay.event(
            "result", reply.model_dump(mode="json", by_alias=True, exclude_none=True)
        )
        return answer

    async def interrupt(self) -> bool:
        if self._asked:
            params = {"sessionId": self._session_id}
            self._link.send({"jsonrpc": "2.0", "method": "session/cancel", "params": params})
            for request_id in list(self._open_prompts):
                self._reply(request_id, {"outcome": "cancelled"})
        return self._asked

    async def send(self, message: Json) -> None:
        self._link.send(message)
        self._awaited = message.get("id")
        self._wanted.set()

    async def receive(self) -> Json | None:
        """Reads only while a request is open, so that closing never cuts a line short."""
        await self._wanted.wait()
        try:
            while not (response := await self._take(await self._link.receive())):
                pass
        except Exception as error:  # The package would only log it.
            self._ending = error
            return None
        self._wanted.clear()
        return response

    async def close(self) -> None:
        pass

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[tuple[Any, schema.InitializeResponse]]:
        agent = acp.connect_to_agent(cast(acp.Client, object()), self, use_unstable_protocol=True)
        try:
            client = schema.Implementation(name="turnkeep", version="1")
            hello = await agent.initialize(acp.PROTOCOL_VERSION, client_info=client)
            if hello.protocol_version != acp.PROTOCOL_VERSION:
                problem = f"it speaks version {hello.protocol_version} of the protocol, not 1"
                raise BackendError(Failure.TOO_OLD, problem)
            able = hello.agent_capabilities or schema.AgentCapabilities()
            self.takes_images = bool(able.prompt_capabilities and able.prompt_capabilities.image)
            sessions = able.session_capabilities
            self.takes_system_prompt = bool(sessions and sessions.system_prompt is not None)
            yield agent, hello
        except acp.RequestError as error:
            kind = Failure.AUTHENTICATION if self.is_refusal(error) else Failure.FAILED
            raise BackendError(kind, _describe(error)) from None
        except ConnectionError as error:
            raise self._ending or error from None
        finally:
            await agent.close()

    def is_refusal(self, error: acp.RequestError) -> bool:
        return error.code in _REFUSED

    async def _open_session(self, agent: Any, hello: schema.InitializeResponse) -> list[Any]:
        question = self._question
        settings: Json = {"cwd": str(question.cwd), "mcp_servers": []}
        if question.system_prompt:
            if not self.takes_system_prompt:
                raise BackendError(Failure.UNSUPPORTED, "it takes no system_prompt")
            content: list[Any] = [_text_block(question.system_prompt)]
            settings["system_prompt"] = schema.SystemPrompt(mode="append", content=content)
        if not question.resume:
            opened = await agent.new_session(**settings)
            self._session_id = opened.session_id
            return opened.config_options or []
        able = hello.agent_capabilities or schema.AgentCapabilities()
        resumes = able.session_capabilities and able.session_capabilities.resume is not None
        if not resumes and not able.load_session:
            raise session_lost("this agent cannot load sessions")
        self._session_id, self._replaying = question.resume, True
        try:
            reopen = agent.resume_session if resumes else agent.load_session
            opened = await reopen(session_id=question.resume, **settings)
        except acp.RequestError as error:
            if self.is_refusal(error):
                raise
            raise session_lost(_describe(error)) from None
        self._replaying = False
        return opened.config_options or []

    async def _choose(self, agent: Any, options: list[Any], category: str, value: str) -> None:
        if not value:
            return
        option = next((each for each in options if each.category == category), None)
        if option is None:
            problem = f"it has no {category} option to set to {quoted(value)}"
            raise BackendError(Failure.UNSUPPORTED, problem)
        await agent.set_config_option(config_id=option.id, session_id=self._session_id, value=value)

    async def _take(self, message: Json) -> Json | None:
        match message:
            case {"method": "session/update", "params": {"update": update}}:
                if not self._replaying:  # Loading a session sends its whole history again.
                    await self._update(update, message)
            case {"method": "session/request_permission", "id": request_id, "params": params}:
                await self._relay.end_message()
                self._open_prompts.add(request_id)
                self._link.prompt(request_id, functools.partial(self._ask, request_id, params))
            case {"method": "$/cancel_request", "params": {"requestId": request_id}}:
                self._link.withdraw(request_id)
                self._reply(request_id, {"outcome": "cancelled"})
            case {"method": str(method), "id": request_id}:
                error = acp.RequestError.method_not_found(method).to_error_obj()
                self._link.send({"jsonrpc": "2.0", "id": request_id, "error": error})
                await self._relay.event("log", message)
            case {"id": int(request_id)} if request_id == self._awaited:
                return message
            case _:
                await self._relay.event("log", message)
        return None

    async def _update(self, update: Json, message: Json) -> None:
        match update.get("sessionUpdate"), update.get("content"):
            case "agent_message_chunk", {"type": "text", "text": text}:
                before, self._message_id = self._message_id, update.get("messageId")
                if before and before != self._message_id:
                    await self._relay.end_message()
                await self._relay.text(text)
            case "agent_thought_chunk", {"type": "text", "text": text}:
                await self._relay.reasoning(text)
            case (("tool_call" | "tool_call_update") as kind, content):
                item_id = update["toolCallId"]
                call = self._open_calls.pop(item_id, {}) | update
                channel: Channel = "log"
                if kind == "tool_call":
                    await self._relay.end_message()
                    channel = "tool"
                text = call.get("title") or ""
                if call.get("status") in ("completed", "failed"):
                    channel, text = "tool_result", _output(content) or call["status"]
                else:
                    self._open_calls[item_id] = call
                await self._relay.event(channel, message, item_id=item_id, text=text)
            case _:
                await self._relay.event("log", message)

    async def _ask(self, request_id: int | str, params: Json) -> None:
        options = schema.RequestPermissionRequest.model_validate(params).options
        call = self._open_calls.get(params["toolCall"]["toolCallId"], {}) | params["toolCall"]
        shown = ("title", "rawInput", "content", "locations")
        arguments = {key: call[key] for key in shown if call.get(key)}
        name = call.get("name") or call.get("kind") or "other"
        allow = (await self._relay.approve(name, arguments)).allow
        # Never "always": one approval must not stand for later calls.
        wanted = "allow_once" if allow else "reject_once"
        chosen = next((option.option_id for option in options if option.kind == wanted), None)
        selected = {"outcome": "selected", "optionId": chosen}
        self._reply(request_id, {"outcome": "cancelled"} if chosen is None else selected)

    def _reply(self, request_id: int | str, outcome: Json) -> None:
        if request_id in self._open_prompts:
            self._open_prompts.remove(request_id)
            self._link.send({"jsonrpc": "2.0", "id": request_id, "result": {"outcome": outcome}})


class _Handshake(AcpDialogue):
    async def run(self) -> Answer:
        async with self._connected() as (_, hello):
            return Answer(hello.agent_info.version[:100] if hello.agent_info else "", "")


class _Nobody:
    async def text(self, delta: str) -> None: ...

    async def reasoning(self, delta: str) -> None: ...

    async def message_end(self) -> None: ...

    async def event(self, event: BackendEvent) -> None: ...

    async def session(self, session_id: str) -> None: ...

    async def usage(self, usage: v1.Usage) -> None: ...

    async def approve(self, name: str, arguments_json: str) -> Decision:
        return Decision(allow=False)


def _text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def _output(content: list[Json] | None) -> str:
    blocks = [each["content"] for each in content or () if each.get("type") == "content"]
    return "\n".join(block["text"] for block in blocks if block.get("type") == "text")


def _describe(error: acp.RequestError) -> str:
    details = error.data.get("details") if isinstance(error.data, dict) else None
    return f"{error}: {details}" if details else str(error)
