"""The RPCs that admit messages, and those that make sessions."""

import contextlib
import functools
from collections.abc import Awaitable, Sequence

from turnkeep import v1
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.call import Enough
from turnkeep_server.api.checks import fields
from turnkeep_server.api.checks.configs import check_config
from turnkeep_server.api.handlers.reads import event_sender
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base import limits
from turnkeep_server.base.errors import invalid
from turnkeep_server.base.slices import in_slices
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.rules.admission import Incoming
from turnkeep_server.core.rules.copies import imports
from turnkeep_server.runners.toolsets import ANY_OBJECT
from turnkeep_server.schemas.checks import mismatch
from turnkeep_server.sessions.ids import new_id
from turnkeep_server.sessions.intake import Admitted, Target
from turnkeep_server.sessions.queries import Queries
from turnkeep_server.sessions.request_ids import Caller
from turnkeep_server.telemetry.current import current_span

TaskRequest = v1.RunRequest | v1.RunStreamRequest | v1.StartRequest
_BUSY_POLICIES, _PRIORITIES = v1.OnBusy.values(), v1.Priority.values()


async def run(services: Services, request: v1.RunRequest, rpc: Rpc) -> v1.RunResponse:
    with await services.sessions.intake.admit(*await _task(services, request, rpc)) as turn:
        del request
        rpc.share.release()
        return v1.RunResponse(result=await services.sessions.streams.result_of(turn))


async def run_stream(services: Services, request: v1.RunStreamRequest, rpc: Rpc) -> None:
    after = fields.not_negative("after_sequence", request.after_sequence)
    deltas, abort_on_cancel = not request.skip_deltas, request.abort_on_cancel
    sessions, batches = services.sessions, request.batch_events

    def stream(turn: Admitted) -> Awaitable[None]:
        rpc.share.release()
        send = event_sender(rpc, v1.RunStreamResponse, after, batches)
        return sessions.streams.stream_turn(turn, send, after=after, deltas=deltas)

    admission = sessions.intake.admit(*await _task(services, request, rpc, after))
    del request
    if abort_on_cancel:
        async with sessions.commands.interrupting_on_cancel(
            rpc.caller(), admission, unless=lambda: rpc.token_expired
        ) as turn:
            with contextlib.suppress(Enough):
                await stream(turn)
    else:
        with await admission as turn:
            await stream(turn)


async def start(services: Services, request: v1.StartRequest, rpc: Rpc) -> v1.StartResponse:
    with await services.sessions.intake.admit(*await _task(services, request, rpc)) as turn:
        return v1.StartResponse(session_id=turn.session_id, turn_id=turn.turn_id)


async def send_message(
    services: Services, request: v1.SendMessageRequest, rpc: Rpc
) -> v1.SendMessageResponse:
    fields.session_names(request.session_id, request.session_key, required=True)
    user_id = fields.user_id(request.user_id)
    target = Target(request.session_id, request.session_key, may_create=False, user_id=user_id)
    message = await _incoming(
        services.sessions.queries, rpc.owner, request, "message", request.message
    )
    caller = rpc.caller(request.request_id)
    with await services.sessions.intake.admit(caller, target, message) as turn:
        return v1.SendMessageResponse(session_id=turn.session_id, turn_id=turn.turn_id)


async def retry_turn(
    services: Services, request: v1.RetryTurnRequest, rpc: Rpc
) -> v1.RetryTurnResponse:
    session_id = fields.session_id(request.session_id)
    config = await check_config(request.config) if request.HasField("config") else None
    given = Incoming(
        turn_id=new_id("turn"),
        text="",
        config=config,
        merge_config=request.merge_config and config is not None,
        priority=check_priority(request.priority),
        retry_of=fields.identifier("turn_id", request.turn_id),
        trace=current_span.get(),
    )
    caller = rpc.caller(request.request_id)
    turn_id = await services.sessions.retries.retry(caller, session_id, given)
    return v1.RetryTurnResponse(session_id=session_id, turn_id=turn_id)


async def create_session(
    services: Services, request: v1.CreateSessionRequest, rpc: Rpc
) -> v1.CreateSessionResponse:
    target = Target(
        session_key=fields.identifier("session_key", request.session_key),
        labels=fields.labels(request.labels),
        user_id=fields.user_id(request.user_id),
    )
    config = await check_config(request.config) if request.HasField("config") else None
    await check_history(services, request.messages, rpc)
    session = await services.sessions.creation.create(
        rpc.caller(request.request_id), target, config, request.messages
    )
    return v1.CreateSessionResponse(session=session)


async def fork_session(
    services: Services, request: v1.ForkSessionRequest, rpc: Rpc
) -> v1.ForkSessionResponse:
    session = await services.sessions.creation.fork(
        rpc.caller(request.request_id),
        fields.session_id(request.session_id),
        fields.identifier("through_turn_id", request.through_turn_id),
        await check_config(request.config) if request.HasField("config") else None,
    )
    return v1.ForkSessionResponse(session=session)


async def check_history(services: Services, messages: Sequence[v1.AgentMessage], rpc: Rpc) -> None:
    fields.count("messages", len(messages), limits.IMPORTED_MESSAGES)
    no_blobs = functools.partial(services.sessions.queries.blob, rpc.owner, "", "")
    async for index, message in in_slices(enumerate(imports.in_checked_order(messages))):
        place = f"messages[{index}]"
        await fields.attachments(f"{place}.attachments", message.attachments, no_blobs)
        for number, call in enumerate(message.tool_calls):
            if problem := await mismatch(ANY_OBJECT, call.arguments_json or "{}"):
                raise imports.bad_history(f"{place}.tool_calls[{number}].arguments_json", problem)


async def _task(
    services: Services, request: TaskRequest, rpc: Rpc, cursor: int = 0
) -> tuple[Caller, Target, Incoming]:
    target, message = await check_task(services.sessions.queries, rpc.owner, request, cursor)
    return rpc.caller(request.request_id), target, message


async def check_task(
    queries: Queries, owner: str, request: TaskRequest, cursor: int = 0
) -> tuple[Target, Incoming]:
    """A schedule's request goes through this too, at each of its times."""
    fields.session_names(request.session_id, request.session_key, required=False)
    follows = request.after_turn_id if isinstance(request, v1.RunStreamRequest) else ""
    target = Target(
        request.session_id,
        request.session_key,
        labels=fields.labels(request.labels),
        user_id=fields.user_id(request.user_id),
        cursor=cursor,
        after_turn_id=fields.identifier("after_turn_id", follows),
    )
    return target, await _incoming(queries, owner, request, "task", request.task)


async def _incoming(
    queries: Queries,
    owner: str,
    request: TaskRequest | v1.SendMessageRequest,
    field: str,
    text: str,
) -> Incoming:
    config = await check_config(request.config) if request.HasField("config") else None
    attachments: Sequence[v1.Attachment] = request.attachments
    if not text or text.isspace():
        if not attachments:
            raise invalid(field, "is empty; send some text or an attachment")
        text = ""
    if request.on_busy not in _BUSY_POLICIES:
        raise invalid("on_busy", f"{request.on_busy} is not a policy that this server knows")
    if attachments:
        read_blob = functools.partial(queries.blob, owner, request.session_id, request.session_key)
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
        instructions=fields.text("instructions", request.instructions, limits.INSTRUCTIONS_BYTES),
        on_busy=request.on_busy,
        attempt=fields.attempt(request.attempt) if request.HasField("attempt") else None,
        priority=check_priority(request.priority),
        origin=v1.MESSAGE_ORIGIN_CALLER,
        start_time=_start_time(queries, request),
        trace=current_span.get(),
    )


def _start_time(queries: Queries, request: TaskRequest | v1.SendMessageRequest) -> int:
    if isinstance(request, v1.RunRequest | v1.RunStreamRequest) or not request.HasField(
        "start_time"
    ):
        return 0
    start_time = micros(request.start_time)
    if start_time > queries.now() + limits.LONGEST_WAIT:
        raise invalid("start_time", "must be at most 366 days ahead")
    if request.on_busy not in (v1.ON_BUSY_UNSPECIFIED, v1.ON_BUSY_QUEUE):
        raise invalid("on_busy", "a turn with a start_time always queues; leave this unset")
    if request.HasField("attempt"):
        raise invalid("attempt", "cannot fence a turn that has a start_time; leave one unset")
    return start_time


def check_priority(priority: v1.Priority.ValueType) -> v1.Priority.ValueType:
    if priority not in _PRIORITIES:
        raise invalid("priority", f"{priority} is not a priority that this server knows")
    return priority
