"""The RPCs that steer a session which exists, and answer its tool calls."""

import functools

from turnkeep import v1
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.checks import fields
from turnkeep_server.api.checks.payloads import parse_payload
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal, invalid, quoted
from turnkeep_server.core.rules.commands import answers, control, updates
from turnkeep_server.runners.toolsets import ANY_OBJECT
from turnkeep_server.schemas.checks import mismatch


async def pause(services: Services, request: v1.PauseRequest, rpc: Rpc) -> v1.PauseResponse:
    _, session = await services.sessions.commands.apply(
        rpc.caller(), fields.session_id(request.session_id), control.pause
    )
    return v1.PauseResponse(session=session)


async def resume(services: Services, request: v1.ResumeRequest, rpc: Rpc) -> v1.ResumeResponse:
    session = await services.sessions.commands.resume(
        rpc.caller(request.request_id), fields.session_id(request.session_id)
    )
    return v1.ResumeResponse(session=session)


async def interrupt(
    services: Services, request: v1.InterruptRequest, rpc: Rpc
) -> v1.InterruptResponse:
    session_id, turn_id = request.session_id, request.turn_id
    if started_with := fields.identifier("turn_request_id", request.turn_request_id):
        if session_id or turn_id:
            raise invalid("turn_request_id", "goes with neither session_id nor turn_id")
        turn = await services.sessions.queries.turn_for_request(rpc.caller(started_with))
        if turn is None:
            return v1.InterruptResponse()
        session_id, turn_id = turn
    interrupted = await services.sessions.commands.interrupt(
        rpc.caller(request.request_id),
        fields.session_id(session_id),
        fields.identifier("turn_id", turn_id),
        fields.text("reason", request.reason, limits.REASON_BYTES),
    )
    return v1.InterruptResponse(interrupted=interrupted)


async def abort_attempt(
    services: Services, request: v1.AbortAttemptRequest, rpc: Rpc
) -> v1.AbortAttemptResponse:
    session_id = fields.session_id(request.session_id)
    command = functools.partial(
        control.abort_attempt,
        attempt=fields.attempt(request.attempt),
        turn_id=fields.identifier("turn_id", request.turn_id),
        reason=fields.text("reason", request.reason, limits.REASON_BYTES),
    )
    aborted, _ = await services.sessions.commands.apply(rpc.caller(), session_id, command)
    return v1.AbortAttemptResponse(aborted=aborted)


async def stop(services: Services, request: v1.StopRequest, rpc: Rpc) -> v1.StopResponse:
    _, session = await services.sessions.commands.apply(
        rpc.caller(), fields.session_id(request.session_id), control.stop
    )
    return v1.StopResponse(session=session)


async def update_session(
    services: Services, request: v1.UpdateSessionRequest, rpc: Rpc
) -> v1.UpdateSessionResponse:
    session_id = fields.session_id(request.session_id)
    fields.count("remove_labels", len(request.remove_labels), limits.LABELS)
    for key in request.remove_labels:
        if fields.identifier("remove_labels", key) in request.labels:
            raise invalid("remove_labels", f"{quoted(key)} is in labels too; name it in only one")
    title = fields.text("title", request.title, limits.TITLE_BYTES)
    given = updates.Update(
        fields.labels(request.labels),
        set(request.remove_labels),
        fields.user_id(request.user_id),
        title if request.HasField("title") else None,
    )
    caller = rpc.caller(request.request_id)
    session = await services.sessions.commands.update(caller, session_id, given)
    return v1.UpdateSessionResponse(session=session)


async def release_session(
    services: Services, request: v1.ReleaseSessionRequest, rpc: Rpc
) -> v1.ReleaseSessionResponse:
    released = await services.sessions.commands.release(
        rpc.caller(), fields.session_id(request.session_id)
    )
    return v1.ReleaseSessionResponse(released=released)


async def submit_tool_result(
    services: Services, request: v1.SubmitToolResultRequest, rpc: Rpc
) -> v1.SubmitToolResultResponse:
    session_id = fields.session_id(request.session_id)
    given = len(request.results) + len(request.payloads_json)
    if not given:
        raise invalid("results", "is empty, and so is payloads_json; send at least one result")
    fields.count("results", given, limits.RESULTS_PER_REQUEST)
    read_blob = functools.partial(services.sessions.queries.blob, rpc.owner, session_id, "")
    for index, result in enumerate(request.results):
        place = f"results[{index}]"
        fields.identifier(f"{place}.tool_call_id", result.tool_call_id, required=True)
        await fields.attachments(f"{place}.attachments", result.attachments, read_blob)
    results = [*request.results] + [
        parse_payload(payload, f"payloads_json[{index}]")
        for index, payload in enumerate(request.payloads_json)
    ]
    guarded, screening = None, services.sessions.screening
    from_user = rpc.identity.user is not None
    if screening.is_needed:
        guarded = await screening.results(rpc.owner, session_id, results, from_user)
    command = functools.partial(
        answers.submit_results, results=results, guarded=guarded, from_user=from_user
    )
    _, session = await services.sessions.commands.apply(rpc.caller(), session_id, command)
    return v1.SubmitToolResultResponse(session=session)


async def confirm_tool_call(
    services: Services, request: v1.ConfirmToolCallRequest, rpc: Rpc
) -> v1.ConfirmToolCallResponse:
    caller, session_id = rpc.caller(), fields.session_id(request.session_id)
    call_id = fields.identifier("tool_call_id", request.tool_call_id, required=True)
    if not request.HasField("allow"):
        text = "is unset; say true or false"
        raise Refusal(v1.ERROR_REASON_DECISION_MISSING, text, field="allow")
    decision = v1.ApprovalDecided(
        allow=request.allow,
        reason=fields.text("reason", request.reason, limits.REASON_BYTES),
        actor=fields.text("actor", request.actor, limits.IDENTIFIER_BYTES),
        principal=caller.principal,
    )
    guarded, screening = None, services.sessions.screening
    if request.arguments_json:
        await _check_edit(services, request, rpc)
        if screening.is_needed:
            guarded = await screening.edit(rpc.owner, session_id, call_id, request.arguments_json)
    command = functools.partial(
        answers.confirm,
        call_id=call_id,
        decision=decision,
        arguments_json=request.arguments_json,
        guarded=guarded,
    )
    _, session = await services.sessions.commands.apply(caller, session_id, command)
    return v1.ConfirmToolCallResponse(session=session)


async def _check_edit(services: Services, request: v1.ConfirmToolCallRequest, rpc: Rpc) -> None:
    if not request.allow:
        raise invalid("arguments_json", "an edit goes only with allow set to true")
    call = await services.sessions.queries.open_call(
        rpc.owner, request.session_id, request.tool_call_id
    )
    schema = await services.checker().schema_for_edit(*call) if call else ""
    problem = await mismatch(ANY_OBJECT, request.arguments_json) or await mismatch(
        schema, request.arguments_json
    )
    if problem:
        raise Refusal(v1.ERROR_REASON_INVALID_TOOL_ARGUMENTS, problem, field="arguments_json")
