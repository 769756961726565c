"""Answers each of A2A's operations."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from turnkeep import v1
from turnkeep_server.api.http import jsonrpc
from turnkeep_server.api.http.a2a import requests
from turnkeep_server.api.http.a2a.card import card_of
from turnkeep_server.api.http.a2a.requests import AboutTask, Content, Sending
from turnkeep_server.api.http.a2a.tasks import Task, needs_input
from turnkeep_server.api.http.a2a.updates import Updates
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.following import follow, watch_from
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.jsonrpc import Fault, Message, Responder
from turnkeep_server.api.http.naming import config_for, session_named
from turnkeep_server.api.http.reads import standing, status
from turnkeep_server.base.errors import Refusal, invalid, quoted
from turnkeep_server.sessions.request_ids import fingerprint

_Turn = TypeVar("_Turn", v1.RunStreamRequest, v1.StartRequest)

_CARD = ".well-known/agent-card.json"
_NOT_FOUND = (v1.ERROR_REASON_SESSION_NOT_FOUND, v1.ERROR_REASON_TURN_NOT_FOUND)


async def serve(exchange: Exchange, gateway: Gateway) -> None:
    responder = Responder(exchange)
    agent, _, rest = exchange.path.removeprefix("/a2a/").partition("/")
    try:
        if not agent or rest not in ("", _CARD):
            raise Fault(jsonrpc.INVALID_REQUEST, "A2A is served at /a2a/AGENT", 404)
        if rest and exchange.method == "GET":
            if (card := await card_of(gateway, agent, exchange.base_url)) is None:
                raise Fault(jsonrpc.INVALID_REQUEST, f"there is no agent {quoted(agent)}", 404)
            await exchange.respond_json(200, card)
        elif not rest and exchange.method == "POST":
            await _Operations(gateway, responder, agent).answer(await responder.read(gateway))
        else:
            raise jsonrpc.only_post()
    except Refusal as refusal:
        fault = jsonrpc.fault_of(refusal)
        if refusal.reason == v1.ERROR_REASON_INVALID_ATTACHMENT:
            fault.code = requests.CONTENT_TYPE_NOT_SUPPORTED
        await responder.fail(fault)
    except Fault as fault:
        await responder.fail(fault)


@dataclass(frozen=True)
class _Operations:
    _gateway: Gateway
    _responder: Responder
    _agent: str

    async def answer(self, message: Message) -> None:
        exchange = self._responder.exchange
        version = exchange.headers.get("a2a-version") or exchange.query.get("A2A-Version", "")
        if version.partition(".")[0] != "1":
            text = "this server speaks A2A 1.0; send the header `A2A-Version: 1.0`"
            raise Fault(requests.VERSION_NOT_SUPPORTED, text)
        match message.method:
            case "SendMessage" | "SendStreamingMessage" as method:
                await self._send(await message.take(Sending), streams=method != "SendMessage")
            case "GetTask":
                asked = await message.take(AboutTask)
                task, result, _ = await self._find(asked.id)
                await self._responder.succeed(await task.shown(result, asked.history_length))
            case "CancelTask":
                await self._cancel((await message.take(AboutTask)).id)
            case "SubscribeToTask":
                task, result, _ = await self._find((await message.take(AboutTask)).id)
                _require_open(result)
                await self._stream_from(task, result, None)
            case "ListTasks" | "GetExtendedAgentCard" as method:
                raise Fault(requests.UNSUPPORTED_OPERATION, f"this server does not serve {method}")
            case method if "PushNotificationConfig" in method:
                raise requests.no_push_notifications()
            case method:
                raise Fault(jsonrpc.METHOD_NOT_FOUND, f"A2A 1.0 has no method {quoted(method)}")

    async def _send(self, sending: Sending, *, streams: bool) -> None:
        message, options = sending.message, sending.configuration
        options.check()
        if message.task_id:
            task = await self._go_on(message, requests.take_content(message))
        elif streams:
            updates = Updates(self._gateway, self._responder, message.context_id)
            following = follow(
                self._gateway, self._turn(v1.RunStreamRequest, message), updates.hear
            )
            return await updates.end(await following)
        else:
            started = await self._gateway.call(self._turn(v1.StartRequest, message))
            context_id = message.context_id or started.session_id
            task = Task(self._gateway, started.session_id, started.turn_id, context_id)
        result = await self._standing(task)
        if streams:
            return await self._stream_from(task, result, options.history_length)
        if not (options.return_immediately or result.done or needs_input(result)):
            await follow(self._gateway, watch_from(result, deltas=False), _ignore, task.turn_id)
            result = await self._standing(task)
        shown = await task.shown(result, options.history_length)
        return await self._responder.succeed({"task": shown})

    def _turn(self, kind: type[_Turn], message: requests.Message) -> _Turn:
        content = requests.take_content(message)
        return kind(
            task="\n\n".join(content.texts),
            attachments=content.attachments,
            config=config_for(self._agent),
            merge_config=True,
            request_id=self._request_id(message.context_id, message),
            **session_named(message.context_id),
        )

    async def _go_on(self, message: requests.Message, content: Content) -> Task:
        """Gives a task the decisions, results and words that the message has for it."""
        task, result, session = await self._find(message.task_id)
        if message.context_id not in ("", session.session_id, session.session_key):
            raise invalid("message.contextId", "is not the context of that task")
        _require_open(result)
        if session.turn_id != task.turn_id:
            text = "the task has not started; it takes messages once those ahead of it have ended"
            raise Fault(requests.UNSUPPORTED_OPERATION, text)
        turn_id = task.turn_id
        if content.texts or content.attachments:  # First, or the turn could end without them.
            words = v1.SendMessageRequest(
                session_id=task.session_id,
                message="\n\n".join(content.texts),
                attachments=content.attachments,
                on_busy=v1.ON_BUSY_STEER,
                request_id=self._request_id(task.id, message),
            )
            turn_id = (await self._gateway.call(words)).turn_id
        for decision in content.decisions:
            decision.session_id = task.session_id
            await self._gateway.call(decision)
        if content.results:
            await self._gateway.call(
                v1.SubmitToolResultRequest(session_id=task.session_id, results=content.results)
            )
        return Task(self._gateway, task.session_id, turn_id, message.context_id or task.context_id)

    async def _cancel(self, task_id: str) -> None:
        task, result, _ = await self._find(task_id)
        if not result.done:
            request = v1.InterruptRequest(
                session_id=task.session_id, turn_id=task.turn_id, reason="its task was cancelled"
            )
            await self._gateway.call(request)
            result = await self._standing(task)
        if result.state != v1.AGENT_STATE_INTERRUPTED:
            raise Fault(requests.TASK_NOT_CANCELABLE, "the task has already ended")
        await self._responder.succeed(await task.shown(result))

    async def _stream_from(
        self, task: Task, result: v1.AgentResult, history_length: int | None
    ) -> None:
        updates = Updates(self._gateway, self._responder, task.context_id)
        await updates.begin(result, history_length)
        if not result.done:
            watch = watch_from(result, deltas=True)
            result = await follow(self._gateway, watch, updates.hear, task.turn_id)
        await updates.end(result)

    async def _find(self, task_id: str) -> tuple[Task, v1.AgentResult, v1.Session]:
        session_id, _, turn_id = task_id.rpartition(".")
        missing = Fault(requests.TASK_NOT_FOUND, f"there is no task {quoted(task_id)}")
        if not (session_id and turn_id):
            raise missing
        try:
            result = await standing(self._gateway, session_id, turn_id)
            session = await status(self._gateway, session_id)
        except Refusal as refusal:
            raise (missing if refusal.reason in _NOT_FOUND else refusal) from None
        task = Task(self._gateway, session_id, turn_id, session.session_key or session_id)
        return task, result, session

    def _standing(self, task: Task) -> Awaitable[v1.AgentResult]:
        return standing(self._gateway, task.session_id, task.turn_id)

    def _request_id(self, within: str, message: requests.Message) -> str:
        return f"a2a {fingerprint(self._agent, within, message.message_id).hex()}"


def _require_open(result: v1.AgentResult) -> None:
    if result.done:
        text = "the task has ended; read it with GetTask, or send a message to its context"
        raise Fault(requests.UNSUPPORTED_OPERATION, text)


async def _ignore(_: v1.Event) -> None:
    pass
