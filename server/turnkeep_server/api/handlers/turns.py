"""The RPCs that admit messages."""

import asyncio
import functools
from collections.abc import Awaitable, Sequence

from turnkeep import v1
from turnkeep_server.api.checks import fields
from turnkeep_server.api.checks.configs import check_config
from turnkeep_server.api.rpc import Rpc
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, invalid
from turnkeep_server.core.rules import imports
from turnkeep_server.core.rules.admission import Incoming
from turnkeep_server.engine.job import outlasting_trouble
from turnkeep_server.runners.toolsets import ANY_OBJECT
from turnkeep_server.schemas.checks import mismatch
from turnkeep_server.sessions.intake import Admitted, Target, new_id
from turnkeep_server.sessions.manager import SessionManager
from turnkeep_server.sessions.request_ids import Caller
from turnkeep_server.telemetry.current import current_span

TaskRequest = v1.RunRequest | v1.RunStreamRequest | v1.StartRequest


class TurnRpcs:
    _manager: SessionManager

    async def Run(self, request: v1.RunRequest, rpc: Rpc) -> v1.RunResponse:
        with await self._manager.admitting.admit(*await self._task(request, rpc)) as turn:
            del request
            rpc.share.release()
            result = await self._manager.reading.wait(
                turn.live, turn.session_id, turn.turn_id, 0, unless_blocked=True
            )
        return v1.RunResponse(result=result)

    async def RunStream(self, request: v1.RunStreamRequest, rpc: Rpc) -> None:
        cursor = after = fields.not_negative("after_sequence", request.after_sequence)
        deltas, abort_on_cancel = not request.skip_deltas, request.abort_on_cancel

        def send(event: v1.Event) -> Awaitable[None]:
            nonlocal cursor
            cursor = event.sequence or cursor
            return rpc.context.write(v1.RunStreamResponse(event=event, cursor=cursor))

        def stream(turn: Admitted) -> Awaitable[None]:
            rpc.share.release()
            return self._manager.reading.stream_turn(
                turn.live,
                turn.session_id,
                turn.turn_id,
                send,
                after=after,
                live_after=turn.sequence,
                deltas=deltas,
            )

        admission = self._manager.admitting.admit(*await self._task(request, rpc, cursor))
        del request
        if not abort_on_cancel:
            with await admission as turn:
                return await stream(turn)

        # A cancel may come while the admission is being stored, and must still find the turn.
        background = self._manager.engine.background
        admitting = background.spawn(admission)
        cancelled = True
        try:
            await asyncio.wait([admitting])
            await stream(admitting.result())
            cancelled = False
        except Refusal:
            cancelled = False
            raise
        finally:
            aborts = cancelled and not (self._manager.engine.closed or rpc.token_expired)
            background.spawn(self._leave(admitting, rpc.caller(), abort=aborts))

    async def Start(self, request: v1.StartRequest, rpc: Rpc) -> v1.StartResponse:
        with await self._manager.admitting.admit(*await self._task(request, rpc)) as turn:
            return v1.StartResponse(session_id=turn.session_id, turn_id=turn.turn_id)

    async def SendMessage(self, request: v1.SendMessageRequest, rpc: Rpc) -> v1.SendMessageResponse:
        fields.session_names(request.session_id, request.session_key, required=True)
        target = Target(request.session_id, request.session_key, may_create=False)
        message = await self._incoming(request, rpc, "message", request.message)
        with await self._manager.admitting.admit(
            rpc.caller(request.request_id), target, message
        ) as turn:
            return v1.SendMessageResponse(session_id=turn.session_id, turn_id=turn.turn_id)

    async def CreateSession(
        self, request: v1.CreateSessionRequest, rpc: Rpc
    ) -> v1.CreateSessionResponse:
        target = Target(
            session_key=fields.identifier("session_key", request.session_key),
            labels=fields.labels(request.labels),
        )
        config = await check_config(request.config) if request.HasField("config") else None
        await self._check_history(request.messages, rpc)
        session = await self._manager.admitting.create(
            rpc.caller(request.request_id), target, config, request.messages
        )
        return v1.CreateSessionResponse(session=session)

    async def ForkSession(self, request: v1.ForkSessionRequest, rpc: Rpc) -> v1.ForkSessionResponse:
        session = await self._manager.admitting.fork(
            rpc.caller(request.request_id),
            fields.session_id(request.session_id),
            fields.identifier("through_turn_id", request.through_turn_id),
            await check_config(request.config) if request.HasField("config") else None,
        )
        return v1.ForkSessionResponse(session=session)

    async def _check_history(self, messages: Sequence[v1.AgentMessage], rpc: Rpc) -> None:
        fields.count("messages", len(messages), limits.IMPORTED_MESSAGES)
        imports.check_order(messages)
        no_blobs = functools.partial(self._manager.reading.owned_blob, rpc.owner, "", "")
        for index, message in enumerate(messages):
            place = f"messages[{index}]"
            await fields.attachments(f"{place}.attachments", message.attachments, no_blobs)
            for number, call in enumerate(message.tool_calls):
                if problem := await mismatch(ANY_OBJECT, call.arguments_json or "{}"):
                    raise imports.bad_history(
                        f"{place}.tool_calls[{number}].arguments_json", problem
                    )

    async def _leave(self, admitting: asyncio.Task[Admitted], caller: Caller, abort: bool) -> None:
        await asyncio.wait([admitting])
        if admitting.exception():  # The caller has been told.
            return
        with admitting.result() as turn:
            reason = "the stream was cancelled, and had abort_on_cancel"
            if abort:
                await outlasting_trouble(
                    lambda: self._manager.controlling.interrupt(
                        caller, turn.session_id, turn.turn_id, reason
                    )
                )

    async def _task(
        self, request: TaskRequest, rpc: Rpc, cursor: int = 0
    ) -> tuple[Caller, Target, Incoming]:
        fields.session_names(request.session_id, request.session_key, required=False)
        target = Target(
            request.session_id,
            request.session_key,
            labels=fields.labels(request.labels),
            cursor=cursor,
        )
        message = await self._incoming(request, rpc, "task", request.task)
        return rpc.caller(request.request_id), target, message

    async def _incoming(
        self, request: TaskRequest | v1.SendMessageRequest, rpc: Rpc, field: str, text: str
    ) -> Incoming:
        config = await check_config(request.config) if request.HasField("config") else None
        attachments: Sequence[v1.Attachment] = request.attachments
        if not text or text.isspace():
            if not attachments:
                raise invalid(field, "is empty; send some text or an attachment")
            text = ""
        if request.on_busy not in v1.OnBusy.values():
            raise invalid("on_busy", f"{request.on_busy} is not a policy that this server knows")
        if attachments:
            read_blob = functools.partial(
                self._manager.reading.owned_blob, rpc.owner, request.session_id, request.session_key
            )
            await fields.attachments("attachments", attachments, read_blob)
        return Incoming(
            turn_id=new_id("turn"),
            text=text,
            attachments=attachments,
            config=config,
            merge_config=request.merge_config and config is not None,
            context_json=await fields.json_text(
                "context_json", request.context_json, limits.CONTEXT_BYTES
            ),
            on_busy=request.on_busy,
            attempt=fields.attempt(request.attempt) if request.HasField("attempt") else None,
            trace=current_span.get(),
        )
