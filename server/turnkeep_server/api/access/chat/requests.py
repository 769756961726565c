"""The RPCs that an end user may call, and the fields that it may set."""

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.api.checks.fields import count
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal

_STREAM = "after_sequence skip_deltas batch_events"
_TURN = "session_id session_key user_id attachments config merge_config request_id on_busy priority"

# An RPC is open if its request is here.
MAY_SET: dict[type[Message], str] = {
    v1.RunRequest: f"{_TURN} task",
    v1.RunStreamRequest: f"{_TURN} {_STREAM} task abort_on_cancel after_turn_id",
    v1.StartRequest: f"{_TURN} task",
    v1.SendMessageRequest: f"{_TURN} message",
    v1.CreateSessionRequest: "session_key user_id config request_id",
    v1.UpdateSessionRequest: "session_id title request_id",
    v1.SubmitToolResultRequest: "session_id results",
    v1.InterruptRequest: "session_id turn_id reason request_id turn_request_id",
    v1.ReleaseSessionRequest: "session_id",
    v1.StatusRequest: "session_id session_key",
    v1.WaitRequest: "session_id turn_id after_sequence immediate",
    v1.WatchRequest: f"{_STREAM} session_id follow",
    v1.ListEventsRequest: "session_id after_sequence before_sequence page_size",
    v1.ReadBlobRequest: "session_id blob_id",
    v1.ListSessionsRequest: (
        "user_id states query agent_id start_time end_time page_size page_token"
    ),
    v1.ListAgentsRequest: "",
    v1.AgentConfig: "agent_id client_tools",
    v1.ToolSpec: "name description input_schema_json timeout sequential for_user",
    v1.ToolResult: "tool_call_id name content is_error attachments",
    v1.Attachment: "media_type name data blob_id",
}


def check_fields(message: Message, place: str = "") -> None:
    allowed = MAY_SET.get(type(message), "").split()
    for field, value in message.ListFields():
        name = place + field.name
        if field.name not in allowed:
            text = "a token with the scope chat may not set this"
            raise Refusal(v1.ERROR_REASON_NOT_ALLOWED, text, field=name)
        if field.message_type is None or field.message_type.file.package == "google.protobuf":
            continue
        if not field.is_repeated:
            check_fields(value, f"{name}.")
            continue
        count(name, len(value), limits.RESULTS_PER_REQUEST)  # The longest list of any request.
        for index, each in enumerate(value):
            check_fields(each, f"{name}[{index}].")
