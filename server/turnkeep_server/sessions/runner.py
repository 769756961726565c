"""Does the work that the core says is in flight, and records how it came out."""

import asyncio

from turnkeep import v1
from turnkeep_server.core import work
from turnkeep_server.core.errors import Refusal, quoted
from turnkeep_server.core.replies import Reply, RequestedCall
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.model import ModelError, Prompt
from turnkeep_server.sessions.draft import REASONING, TEXT
from turnkeep_server.sessions.engine import STORE_RETRY_SECONDS, STORE_TROUBLE, Job
from turnkeep_server.sessions.prompts import ANY_OBJECT, build_prompt
from turnkeep_server.tools.schemas import mismatch


class TurnRunner:
    def __init__(self, models: Models) -> None:
        self._models = models

    async def perform(self, job: Job, item: work.Work) -> None:
        writer = _DraftWriter(job, item.session_id)
        try:
            reply = await self._call_model(job, item.session_id, writer)
        except (ModelError, Refusal) as failure:
            retryable = isinstance(failure, ModelError) and failure.retryable
            error = v1.AgentError(reason=failure.reason, message=str(failure), retryable=retryable)
            await job.record(
                lambda change: work.model_failed(
                    change, change.session(item.session_id), writer.message_id, error
                )
            )
        else:
            await job.record(
                lambda change: work.model_replied(
                    change, change.session(item.session_id), writer.message_id, reply
                )
            )

    async def _call_model(self, job: Job, session_id: str, writer: "_DraftWriter") -> Reply:
        folded = job.live.folded(session_id)
        name = folded.state.config.model
        self._models.check(name)
        while True:
            try:
                prompt = await build_prompt(job.engine.store, job.live, folded)
                break
            except Refusal as refusal:
                if refusal.reason not in STORE_TROUBLE:
                    raise
                await asyncio.sleep(STORE_RETRY_SECONDS)
        await job.wait_until_trusted()
        reply = await self._models.get(name).reply(prompt, writer)
        for call in reply.calls:
            call.problem = await _problem_with(call, reply, prompt)
        return reply


class _DraftWriter:
    def __init__(self, job: Job, session_id: str) -> None:
        self._job = job
        self._session_id = session_id
        self._draft = job.live.drafts[session_id]

    @property
    def message_id(self) -> str:
        return self._draft.message_id

    def add_text(self, text: str) -> None:
        self._draft.add(TEXT, text)

    def add_reasoning(self, text: str) -> None:
        self._draft.add(REASONING, text)

    async def restart(self, reason: str) -> None:
        if not self._draft.is_empty:
            await self._job.record(
                lambda change: work.discard_draft(
                    change, change.session(self._session_id), self.message_id, reason
                )
            )
            self._draft = self._job.live.drafts.get(self._session_id, self._draft)
        await self._job.wait_until_trusted()


async def _problem_with(call: RequestedCall, reply: Reply, prompt: Prompt) -> str:
    """Why the call must not run, if it must not."""
    # A call that was cut off before its first argument looks like one that has none.
    maybe_cut = reply.stop_reason == v1.STOP_REASON_MAX_TOKENS and call is reply.calls[-1]
    malformed = await mismatch(ANY_OBJECT, call.arguments)
    if malformed or (maybe_cut and call.arguments == "{}"):
        written, call.arguments = call.arguments, "{}"
        if maybe_cut:
            return f"its arguments were cut short by the token limit: {quoted(written, 500)}"
        return f"its arguments must be a JSON object ({malformed}): {quoted(written, 500)}"
    if reply.stop_reason == v1.STOP_REASON_REFUSAL:
        return "the provider's filter stopped the reply"
    tool = next((tool for tool in prompt.tools if tool.name == call.name), None)
    if tool is None:
        names = ", ".join(tool.name for tool in prompt.tools[:50]) or "none"
        return f"there is no tool named {quoted(call.name)} (the tools are: {names})"
    wrong = await mismatch(tool.schema_json, call.arguments)
    return f"its arguments do not match the tool's schema: {wrong}" if wrong else ""
