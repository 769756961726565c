"""Every RPC, with its handler. One that lacks a handler or an access rule stops start-up."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from turnkeep.v1 import agent_runtime_pb2, agent_versions_pb2, schedules_pb2, tool_worker_pb2
from turnkeep_server.api.access.rpc import Rpc
from turnkeep_server.api.access.rules import RULES, Rule
from turnkeep_server.api.handlers import (
    agents,
    catalog,
    control,
    delivery,
    memories,
    reads,
    replays,
    schedules,
    turns,
    usage,
    user_tokens,
    workers,
)
from turnkeep_server.api.handlers.services import Services

Handler = Callable[[Services, Any, Rpc], Awaitable[Message | None]]

_HANDLERS: dict[str, Handler] = {
    "Run": turns.run,
    "RunStream": turns.run_stream,
    "Start": turns.start,
    "SendMessage": turns.send_message,
    "RetryTurn": turns.retry_turn,
    "CreateSession": turns.create_session,
    "ForkSession": turns.fork_session,
    "ReplayTurn": replays.replay_turn,
    "GetModelRequest": replays.get_model_request,
    "UpdateSession": control.update_session,
    "Pause": control.pause,
    "Resume": control.resume,
    "Interrupt": control.interrupt,
    "AbortAttempt": control.abort_attempt,
    "Stop": control.stop,
    "ReleaseSession": control.release_session,
    "SubmitToolResult": control.submit_tool_result,
    "ConfirmToolCall": control.confirm_tool_call,
    "Status": reads.status,
    "Wait": reads.wait,
    "Watch": reads.watch,
    "ListEvents": reads.list_events,
    "ReadBlob": reads.read_blob,
    "ListSessions": reads.list_sessions,
    "ListTurns": reads.list_turns,
    "GetUsage": usage.get_usage,
    "WatchFeed": delivery.watch_feed,
    "ListDeliveries": delivery.list_deliveries,
    "RetryDelivery": delivery.retry_delivery,
    "PutSchedule": schedules.put,
    "ListSchedules": schedules.list_schedules,
    "DeleteSchedule": schedules.delete,
    "TriggerSchedule": schedules.trigger,
    "PauseSchedule": schedules.pause,
    "ResumeSchedule": schedules.resume,
    "CreateUserToken": user_tokens.create_user_token,
    "ListMemories": memories.list_memories,
    "DeleteMemory": memories.delete_memory,
    "EraseUser": memories.erase_user,
    "ListAgents": catalog.list_agents,
    "PutAgent": agents.put,
    "SetAgentVersion": agents.set_version,
    "ListAgentVersions": agents.list_versions,
    "DeleteAgent": agents.delete,
    "ListBackends": catalog.list_backends,
    "PollToolCall": workers.poll_tool_call,
    "HeartbeatToolCall": workers.heartbeat_tool_call,
    "RespondToolCall": workers.respond_tool_call,
}
_FILES = (
    agent_runtime_pb2.DESCRIPTOR,
    agent_versions_pb2.DESCRIPTOR,
    schedules_pb2.DESCRIPTOR,
    tool_worker_pb2.DESCRIPTOR,
)


@dataclass(frozen=True, slots=True)
class Method:
    service: str  # Such as `turnkeep.v1.AgentRuntimeService`.
    name: str
    request_type: type[Message]
    response_type: type[Message]
    streams: bool
    rule: Rule
    handler: Handler


def all_methods() -> list[Method]:
    return [
        Method(
            service=service.full_name,
            name=method.name,
            request_type=GetMessageClass(method.input_type),
            response_type=GetMessageClass(method.output_type),
            streams=method.server_streaming,
            rule=RULES[method.name],
            handler=_HANDLERS[method.name],
        )
        for file in _FILES
        for service in file.services_by_name.values()
        for method in service.methods
    ]
