"""A turn as a task."""

from dataclasses import dataclass

import msgspec

from turnkeep import v1
from turnkeep_server.api.http import reports
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.jsonrpc import Json
from turnkeep_server.api.http.reads import whole
from turnkeep_server.core.log.lifecycle import NEEDS_CALLER

_STATES = {
    v1.AGENT_STATE_QUEUED: "SUBMITTED",
    v1.AGENT_STATE_COMPLETED: "COMPLETED",
    v1.AGENT_STATE_FAILED: "FAILED",
    v1.AGENT_STATE_INTERRUPTED: "CANCELED",
    v1.AGENT_STATE_STOPPED: "CANCELED",
}
_ROLES = {v1.ROLE_USER: "ROLE_USER", v1.ROLE_ASSISTANT: "ROLE_AGENT"}


def needs_input(result: v1.AgentResult) -> bool:
    return result.state in NEEDS_CALLER or bool(result.blocked_by_turn_id)


def answer_artifact(part: Json) -> Json:
    return {"artifactId": "answer", "name": "answer", "parts": [part]}


@dataclass(frozen=True, slots=True)
class Task:
    gateway: Gateway
    session_id: str
    turn_id: str
    context_id: str

    @property
    def id(self) -> str:
        return f"{self.session_id}.{self.turn_id}"

    @property
    def ids(self) -> Json:
        return {"taskId": self.id, "contextId": self.context_id}

    async def shown(self, result: v1.AgentResult, history_length: int | None = None) -> Json:
        task: Json = {
            "id": self.id,
            "contextId": self.context_id,
            "status": await self.status(result),
            "metadata": {"sessionId": self.session_id, "turnId": self.turn_id},
        }
        if result.state == v1.AGENT_STATE_COMPLETED:
            task["artifacts"] = [await self.answer(result)]
        if history_length != 0 and (history := await self._history(result, history_length)):
            task["history"] = history
        return task

    async def answer(self, result: v1.AgentResult) -> Json:
        text = await reports.answer_of(self.gateway, result)
        if reports.has_json(result):
            return answer_artifact({"data": msgspec.Raw(_one_line(text))})
        return answer_artifact({"text": text})

    async def status(self, result: v1.AgentResult) -> Json:
        if needs_input(result):
            state = "INPUT_REQUIRED"
        elif result.stop_reason == v1.STOP_REASON_REFUSAL:
            state = "REJECTED"
        else:
            state = _STATES.get(result.state, "WORKING")
        status: Json = {"state": f"TASK_STATE_{state}"}
        if text := reports.why_no_answer(result):
            parts: list[Json] = [{"text": text}]
            if pending := await self._pending(result):
                parts.append({"data": pending})
            status["message"] = self.message(f"status-{result.last_sequence}", parts)
        return status

    def message(self, name: str, parts: list[Json], role: str = "ROLE_AGENT") -> Json:
        return {"messageId": f"{self.turn_id}-{name}", "role": role, "parts": parts, **self.ids}

    async def _pending(self, result: v1.AgentResult) -> Json:
        lists: Json = {}
        if result.pending_approvals:
            lists["approvals"] = [await self._call(each) for each in result.pending_approvals]
        if calls := [each for each in result.pending_tool_calls if not each.question]:
            lists["toolCalls"] = [await self._call(each) for each in calls]
        if result.blocked_by_turn_id:
            lists["blockedByTaskId"] = f"{self.session_id}.{result.blocked_by_turn_id}"
        return lists

    async def _call(self, call: v1.ToolCall) -> Json:
        """The arguments stay text, since A2A's data would round a long number."""
        arguments = await self._whole(call.arguments_json, call.arguments_blob_id)
        fields = {
            "toolCallId": call.id,
            "name": call.name,
            "argumentsJson": arguments,
            "reason": call.approval_reason,
        }
        return {name: value for name, value in fields.items() if value}

    async def _history(self, result: v1.AgentResult, length: int | None) -> list[Json]:
        said = [(n, m) for n, m in enumerate(result.messages) if m.role in _ROLES and m.text]
        return [
            self.message(
                str(n),
                [{"text": await self._whole(each.text, each.text_blob_id)}],
                _ROLES[each.role],
            )
            for n, each in said[-(length or 0) :]
        ]

    async def _whole(self, shown: str, blob_id: str) -> str:
        return await whole(self.gateway, self.session_id, shown, blob_id)


def _one_line(json_text: str) -> str:
    """A line break would end a server-sent event."""
    return msgspec.json.format(json_text, indent=-1)
