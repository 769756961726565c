"""A turn's events as a stream: the task, updates to it, and last of all its status."""

from turnkeep import v1
from turnkeep_server.api.http import reports
from turnkeep_server.api.http.a2a.tasks import Task, answer_artifact
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.jsonrpc import Json, Responder
from turnkeep_server.api.http.reads import whole


class Updates:
    """The one artifact holds the reply that is being written, and in the end only the answer."""

    def __init__(self, gateway: Gateway, responder: Responder, context_id: str) -> None:
        self._gateway = gateway
        self._responder = responder
        self._context_id = context_id
        self._task: Task | None = None
        self._reply_id = ""  # Of the reply that the artifact holds.
        self._is_whole = False

    async def begin(self, result: v1.AgentResult, history_length: int | None = None) -> None:
        context_id = self._context_id or result.session_id
        self._task = Task(self._gateway, result.session_id, result.turn_id, context_id)
        await self._send(task=await self._task.shown(result, history_length))

    async def hear(self, event: v1.Event) -> None:
        if self._task is None and event.turn_id:
            admitted = v1.AgentResult(
                session_id=event.session_id, turn_id=event.turn_id, state=v1.AGENT_STATE_QUEUED
            )
            await self.begin(admitted)
        match event.WhichOneof("kind"):
            case "heartbeat":
                await self._responder.stream.keep_alive()
            case "delta" if event.delta.channel == v1.DELTA_CHANNEL_TEXT:
                append = event.delta.message_id == self._reply_id
                self._reply_id, self._is_whole = event.delta.message_id, False
                await self._artifact(answer_artifact({"text": event.delta.text}), append=append)
            case "draft_discarded":
                await self._withdraw()
            case "assistant_message":
                await self._on_reply(event)
            case _ if activity := reports.activity(event):
                await self._working(event, activity)

    async def end(self, result: v1.AgentResult) -> None:
        assert self._task is not None
        if result.state != v1.AGENT_STATE_COMPLETED:
            await self._withdraw()
        elif self._is_whole and not reports.has_json(result):
            await self._artifact(answer_artifact({"text": ""}), append=True, is_last=True)
        else:
            await self._artifact(await self._task.answer(result), is_last=True)
        status = await self._task.status(result)
        await self._responder.succeed({"statusUpdate": {**self._task.ids, "status": status}})

    async def _on_reply(self, event: v1.Event) -> None:
        reply = event.assistant_message
        self._is_whole = reply.message_id == self._reply_id
        if reply.tool_calls and reply.text:  # It is a remark on the way, and not the answer.
            await self._withdraw()
            text = await whole(self._gateway, event.session_id, reply.text, reply.text_blob_id)
            await self._working(event, text)

    async def _withdraw(self) -> None:
        if self._reply_id:
            self._reply_id, self._is_whole = "", False
            await self._artifact(answer_artifact({"text": ""}))

    async def _working(self, event: v1.Event, text: str) -> None:
        assert self._task is not None
        message = self._task.message(f"event-{event.sequence}", [{"text": text}])
        status = {"state": "TASK_STATE_WORKING", "message": message}
        await self._send(statusUpdate={**self._task.ids, "status": status})

    async def _artifact(
        self, artifact: Json, *, append: bool = False, is_last: bool = False
    ) -> None:
        assert self._task is not None
        update = {"artifact": artifact, "append": append, "lastChunk": is_last}
        await self._send(artifactUpdate={**self._task.ids, **update})

    async def _send(self, **result: Json) -> None:
        await self._responder.send(id=self._responder.id, result=result)
