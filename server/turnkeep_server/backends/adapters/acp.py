"""Any agent that speaks the Agent Client Protocol."""

import asyncio
import contextlib
import dataclasses
import functools
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar, cast

import acp
from acp import schema

from turnkeep import v1
from turnkeep_server.backends.adapters.acp_reports import Reports
from turnkeep_server.backends.adapters.meter import Meter
from turnkeep_server.backends.approvals import requests
from turnkeep_server.backends.backend import (
    Answer,
    BackendError,
    BackendEvent,
    Decision,
    Failure,
    Question,
    StopReason,
)
from turnkeep_server.backends.cli import Cli, Launch, images, session_lost, texts
from turnkeep_server.backends.home import Home
from turnkeep_server.backends.link import Dialogue, Json, Link
from turnkeep_server.base.errors import quoted

T = TypeVar("T")

LOGIN_SECONDS = 20.0  # A login that takes longer is waiting for a person.
_LOGIN_REQUIRED = acp.RequestError.auth_required().code
_REFUSED = (_LOGIN_REQUIRED, 401)
_BY_KEY = re.compile(r"(?i)key|token|env")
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

    def prepare(self, question: Question, home: Home) -> Launch:
        return Launch()

    def dialogue(self, question: Question, link: Link) -> Dialogue:
        return AcpDialogue(question, link)

    async def version(self, question: Question) -> str:
        async with self.linked(question, _SilentReceiver()) as link:
            handshake = _Handshake(question, link)
            version = (await link.conduct(handshake)).text
        self.supports = dataclasses.replace(
            self.supports,
            images=handshake.takes_images,
            system_prompt=handshake.takes_system_prompt,
        )
        self.resumes = handshake.resumes
        return version


class AcpDialogue:
    """Also the connection's transport.

    The package would give each update a task of its own, with no back-pressure, and drop those that
    it does not know. So updates and permission prompts are taken here, in order.
    """

    output_includes_thoughts = True
    chooses_login = True
    action_of = staticmethod(requests.of_acp)

    def __init__(self, question: Question, link: Link) -> None:
        self.takes_images = self.takes_system_prompt = self.resumes = False
        self._question = question
        self._link = link
        self._relay = link.relay
        self._session_id = ""
        self._reports = Reports(link.relay, Meter(question))
        self._logins: list[str] = []  # The ids of the methods that are yet to be tried.
        self._replaying = self._asked = False
        self._open_prompts: set[int | str] = set()
        self._ending: Exception | None = None
        self._wanted = asyncio.Event()
        self._awaited: int | None = None
        self._result: Json = {}  # The last response's, with the fields that the package drops.

    async def run(self) -> Answer:
        question = self._question
        async with self._connected() as (agent, hello):
            if images(question) and not self.takes_images:
                raise BackendError(Failure.UNSUPPORTED, "it takes no images")
            options = await self._logged_in(agent, lambda: self._open_session(agent, hello))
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
            reply = await self._logged_in(
                agent, lambda: agent.prompt(session_id=self._session_id, prompt=blocks)
            )
        await self._reports.turn_usage(
            self._result.get("usage"), output_includes_thoughts=self.output_includes_thoughts
        )
        if reply.stop_reason == "cancelled":
            raise BackendError(Failure.FAILED, "the agent cancelled its turn")
        answer = await self._relay.answer(_STOP_REASONS[reply.stop_reason])
        await self._relay.event("result", self._result)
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
            self.resumes = bool(able.load_session or (sessions and sessions.resume is not None))
            if self.chooses_login:
                self._logins = _unattended_logins(self._result.get("authMethods") or [])
            yield agent, hello
        except acp.RequestError as error:
            kind = Failure.AUTHENTICATION if self.is_refusal(error) else Failure.FAILED
            raise BackendError(kind, "", said=_describe(error)) from None
        except ConnectionError as error:
            raise self._ending or error from None
        finally:
            await agent.close()

    def is_refusal(self, error: acp.RequestError) -> bool:
        return error.code in _REFUSED

    async def _logged_in(self, agent: Any, request: Callable[[], Awaitable[T]]) -> T:
        """Makes the request, and again after a login if the agent asks for one before it acts."""
        while True:
            try:
                return await request()
            except acp.RequestError as error:
                may_repeat = error.code == _LOGIN_REQUIRED and not self._reports.has_begun
                if not (may_repeat and self._logins):
                    raise
            await self._log_in(agent)

    async def _log_in(self, agent: Any) -> None:
        while True:
            method = self._logins.pop(0)
            try:
                async with asyncio.timeout(LOGIN_SECONDS):
                    await agent.authenticate(method_id=method)
                return
            except TimeoutError:
                problem = f"its login {quoted(method)} did not end within {LOGIN_SECONDS:g} s"
                raise BackendError(Failure.AUTHENTICATION, problem) from None
            except acp.RequestError as error:
                if not self._logins:
                    problem = f"its login {quoted(method)} failed"
                    said = _describe(error)
                    raise BackendError(Failure.AUTHENTICATION, problem, said=said) from None

    async def _open_session(self, agent: Any, hello: schema.InitializeResponse) -> list[Any]:
        question = self._question
        settings: Json = {"cwd": str(self._link.home.work), "mcp_servers": []}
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
                    await self._reports.update(update, message)
            case {"method": "session/request_permission", "id": request_id, "params": params}:
                await self._relay.end_message()
                self._reports.has_begun = True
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
                self._result = message.get("result") or {}
                return message
            case _:
                await self._relay.event("log", message)
        return None

    async def _ask(self, request_id: int | str, params: Json) -> None:
        offered = schema.RequestPermissionRequest.model_validate(params).options
        options = {option.kind: option.option_id for option in reversed(offered)}
        call = self._reports.whole_call(params["toolCall"])
        shown = ("title", "rawInput", "content", "locations")
        arguments = {key: call[key] for key in shown if call.get(key)}
        if "allow_always" in options and "allow_once" not in options:
            arguments["allowAlways"] = True  # Whoever approves must know that it covers more.
        name = call.get("name") or call.get("kind") or "other"
        describe = functools.partial(self.action_of, call.get("kind") or "")
        # "Always" comes last, since it makes one decision stand for later calls.
        if (await self._relay.approve(name, arguments, describe)).allow:
            chosen = options.get("allow_once", options.get("allow_always"))
        else:
            chosen = options.get("reject_once", options.get("reject_always"))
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


class _SilentReceiver:
    async def text(self, delta: str) -> None: ...

    async def reasoning(self, delta: str) -> None: ...

    async def message_end(self) -> None: ...

    async def event(self, event: BackendEvent) -> None: ...

    async def session(self, session_id: str) -> None: ...

    async def usage(self, usage: v1.Usage) -> None: ...

    async def approve(self, name: str, arguments_json: str, action: v1.Action | None) -> Decision:
        return Decision(allow=False)

    auto_approve = approve


def _text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def _unattended_logins(methods: list[Json]) -> list[str]:
    """The logins to try with nobody there: by a key, or else any that needs no terminal."""
    usable = [each for each in methods if each.get("type") != "terminal"]
    by_key = [
        each
        for each in usable
        if _BY_KEY.search(" ".join(each.get(field) or "" for field in ("id", "name", "type")))
    ]
    return [each["id"] for each in by_key or usable]


def _describe(error: acp.RequestError) -> str:
    details = error.data.get("details") if isinstance(error.data, dict) else None
    return f"{error}: {details}" if details else str(error)
