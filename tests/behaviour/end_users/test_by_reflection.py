"""Every RPC, field and error of the descriptors, so that a new one cannot be forgotten."""

import re

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from tests.behaviour.access.rpcs import METHODS
from tests.behaviour.end_users.shop import TOML, busy_chat, everything_from
from tests.support.outside import ROOT
from tests.support.plans import children
from tests.support.tenants import end_user, tenant
from turnkeep import v1
from turnkeep_server.api.access.chat import errors, requests, views
from turnkeep_server.api.methods import all_methods
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.rules.copies.forks import blob_ids

GUIDE = (ROOT / "docs/guides/end-users.md").read_text()
OPEN = set(re.findall(r"`(\w+)`", re.search(r"opens only these RPCs:(.*?)\.", GUIDE, re.S)[1]))
NAMES = ("session_id", "session_key", "parent_session_id", "user_id")

MAY_BE_SET = """task message attachments session_id session_key user_id request_id on_busy config
    merge_config abort_on_cancel after_sequence skip_deltas follow turn_id reason title results
    blob_id states page_size page_token priority config.agent_id config.client_tools tool.name
    tool.description tool.input_schema_json tool.timeout tool.sequential tool.for_user
    before_sequence query agent_id start_time end_time immediate turn_request_id after_turn_id
    batch_events"""

# All that is ever shown. To add to it is to decide that any end user may read that field.
SHOWN = {
    "AgentConfig": "agent_id",
    "AgentError": "reason message retryable",
    "AgentInfo": "agent_id description",
    "AgentMessage": "role text text_blob_id attachments tool_calls",
    "AgentResult": "session_id turn_id state done stop_reason last_sequence blocked_by_turn_id "
    "truncated output output_blob_id output_json output_json_blob_id messages tool_calls "
    "tool_results pending_tool_calls pending_approvals citations error",
    "ApprovalDecided": "call allow",
    "ApprovalRequested": "call",
    "AssistantMessage": "message_id text text_blob_id stop_reason partial tool_calls citations",
    "Attachment": "media_type name blob_id",
    "Citation": "url title quote start_offset end_offset",
    "ConfigChanged": "config",
    "DelayedTurn": "turn_id start_time origin",
    "Delta": "message_id channel offset text",
    "DraftDiscarded": "message_id",
    "Event": "session_id turn_id sequence time session_created config_changed session_updated "
    "message_imported user_message turn_queued turn_started iteration_started iteration_finished "
    "delta draft_discarded assistant_message approval_requested approval_decided tool_requested "
    "tool_queued tool_started tool_backgrounded tool_finished state_changed turn_finished "
    "heartbeat",
    "IterationFinished": "iteration will_continue",
    "IterationStarted": "iteration",
    "MessageImported": "message",
    "Session": "session_id user_id title state state_time turn_id last_sequence pause_requested "
    "queued_turns background_calls create_time update_time expire_time pending_tool_calls "
    "pending_approvals delayed_turns config error",
    "SessionCreated": "config",
    "SessionUpdated": "title",
    "StateChanged": "state pause_requested",
    "ToolBackgrounded": "call",
    "ToolCall": "id name background for_user question arguments_json arguments_blob_id expire_time",
    "ToolFinished": "result",
    "ToolQueued": "call",
    "ToolRequested": "call",
    "ToolResult": "tool_call_id name outcome",
    "ToolStarted": "call",
    "TurnFinished": "result",
    "UserMessage": "origin start_time retry_of_turn_id",  # Its text is tested in a conversation.
}


def samples(descriptor, above=()):
    """Messages with every field set: several, so that each oneof and enum has each value."""
    kind, choices = GetMessageClass(descriptor), {}
    for field in descriptor.fields:
        inner = field.message_type
        if inner is not None and inner.GetOptions().map_entry:
            choices[field] = [{"x": "x"}] if inner.fields[1].message_type is None else []
            continue
        if inner is not None:
            values = [] if inner in above else samples(inner, (*above, descriptor))
        elif field.enum_type is not None:
            values = [each.number for each in field.enum_type.values[1:3]]
        else:
            texts = {FieldDescriptor.TYPE_STRING: "x", FieldDescriptor.TYPE_BYTES: b"x"}
            values = [texts.get(field.type, True if field.type == field.TYPE_BOOL else 1)]
        choices[field] = [values] if field.is_repeated else values
    usual = {
        f.name: values[0] for f, values in choices.items() if values and not f.containing_oneof
    }
    others = [
        (f.name, each) for f, values in choices.items() for each in values[not f.containing_oneof :]
    ]
    return [kind(**usual), *(kind(**usual | {name: value}) for name, value in others)]


def fields_set(message):
    for field, value in message.ListFields():
        yield message.DESCRIPTOR.name, field.name
        if field.message_type and field.message_type.file.package == "turnkeep.v1":
            for each in value if field.is_repeated else [value]:
                yield from fields_set(each)


def test_of_every_field_of_every_response_only_those_listed_are_shown():
    methods = [each for each in all_methods() if each.request_type in requests.MAY_SET]
    assert {each.name for each in methods} == OPEN
    shown = {
        pair
        for method in methods
        for sample in samples(method.response_type.DESCRIPTOR)
        for pair in fields_set(views.RESPONSES[method.response_type](sample))
        if not pair[0].endswith("Response")
    }
    assert shown == {(kind, name) for kind, names in SHOWN.items() for name in names.split()}


def test_no_error_of_the_agent_or_its_owner_is_told():
    for reason in v1.ErrorReason.values():
        told = errors.refusal_for_user(Refusal(reason, "SECRET"))
        failure = errors.error_for_user(v1.AgentError(reason=reason, message="SECRET"))
        name = v1.ErrorReason.Name(reason)
        assert "SECRET" not in failure.message or name.endswith("USER_TOKEN_LIMIT")
        if re.search("PROVIDER|BACKEND|WORKSPACE|UNKNOWN|BUDGET|SPEND|TOOLS_|INTERNAL", name):
            assert (told.reason, told.problem) == (v1.ERROR_REASON_INTERNAL, errors.WITHHELD)
            assert failure.reason == v1.ERROR_REASON_INTERNAL


async def test_of_every_field_of_every_request_only_a_few_may_be_set(guarded):
    server = await guarded(TOML)
    ana = await end_user(server, "ana", client_tools=True)
    taken = set()

    async def is_taken(name, **fields):
        return (await everything_from(getattr(ana, name)(**fields)))[0] != "PERMISSION_DENIED"

    assert {name for name in METHODS if await is_taken(name)} == OPEN
    for name in OPEN:
        every = dict(
            pair for each in samples(METHODS[name].input_type) for pair in each.ListFields()
        )
        for field, value in every.items():
            value = {"config": {}, "results": [{}], "user_id": "ana"}.get(field.name, value)
            if await is_taken(name, **{field.name: value}):
                taken.add(field.name)
    for sample in samples(v1.AgentConfig.DESCRIPTOR):
        for field, value in sample.ListFields():
            value = {"agent_id": "default", "client_tools": [{}]}.get(field.name, value)
            if await is_taken("Run", config={field.name: value}):
                taken.add(f"config.{field.name}")
    for field, value in samples(v1.ToolSpec.DESCRIPTOR)[0].ListFields():
        if await is_taken("Run", config={"client_tools": [{field.name: value}]}):
            taken.add(f"tool.{field.name}")
    assert taken == set(MAY_BE_SET.split())


async def test_another_users_token_learns_nothing_from_any_rpc(deploy, model):
    first, second = await deploy(TOML)
    backend = tenant(first, "acme")
    ana = await end_user(first, "ana", agent_ids=["support"])
    session_id, _ = await busy_chat(first, ana, model)
    session, log = await backend.status(session_id), await backend.log(session_id)
    (child,) = await children(backend, session_id)
    call_id = session.pending_tool_calls[-1].id
    rest = {
        "turn_id": session.turn_id,
        "tool_call_id": call_id,
        "results": [{"tool_call_id": call_id}],
        "blob_id": next(each for event in log for each in blob_ids(event)),
        "task": "hi",
        "message": "hi",
        "title": "mine",
        "allow": True,
    }
    anas = {
        "session_id": [session_id, child.session_id],
        "parent_session_id": [session_id],
        "session_key": ["k", session.session_key],
        "user_id": ["ana"],
    }
    strangers = [
        await end_user(second, "bo", agent_ids=["support"], client_tools=True),
        await end_user(second, "ana", "bolt", agent_ids=["support"]),
    ]
    for stranger in strangers:
        for name, method in METHODS.items():
            known, call = method.input_type.fields_by_name, getattr(stranger, name)
            others = {key: value for key, value in rest.items() if key in known}
            tries = [(key, value) for key in NAMES if key in known for value in anas[key]]
            if stranger is strangers[1]:  # That id is its own.
                tries = [each for each in tries if each[0] != "user_id"]
            for key, value in tries:
                if key == "session_key" and name in ("Run", "RunStream", "Start", "CreateSession"):
                    continue  # These make a session of the caller's own, as below.
                found = await everything_from(call(**others, **{key: value}))
                assert found == await everything_from(call(**others, **{key: "unknown"})), name
            if not tries:
                told = str(await everything_from(call(**others)))
                assert "ana" not in told.replace("scope manage", ""), name
        assert (await stranger.ListSessions()).sessions == []
        for key in anas["session_key"]:
            own = await stranger.run("hi", session_key=key, request_id="r" * len(key))
            assert own.session_id != session_id and len(model.requests[-1].messages) <= 2
    assert await backend.log(session_id) == log
