"""Does the work that the core says is in flight, and records how it came out."""

import structlog

from turnkeep import v1
from turnkeep.context import ToolContext
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.replies import Reply
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import work
from turnkeep_server.core.rules.agents import MESSAGE_PEER
from turnkeep_server.engine.blobs import blob_size, whole_blob
from turnkeep_server.engine.job import Job, outlasting_trouble
from turnkeep_server.engine.memory import Claim
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.fallback import Fallback
from turnkeep_server.models.model import Model, ModelError, Prompt
from turnkeep_server.runners.model import compaction
from turnkeep_server.runners.model.call_memory import TEXT_COPIES, CallMemory
from turnkeep_server.runners.model.metered import MeteredModel
from turnkeep_server.runners.model.observed import ObservedModel
from turnkeep_server.runners.model.prompts import prompt_for
from turnkeep_server.runners.model.reply_checks import check_reply
from turnkeep_server.runners.model.writers import DraftWriter, SilentWriter
from turnkeep_server.runners.spending import Spending
from turnkeep_server.runners.toolsets import Toolsets
from turnkeep_server.sessions.peers import Peers
from turnkeep_server.telemetry.current import current_span
from turnkeep_server.telemetry.signals import Telemetry
from turnkeep_server.tools.toolbox import Toolbox

log = structlog.get_logger()

OVERFLOW_RETRIES = 3


class TurnRunner:
    def __init__(
        self,
        models: Models,
        toolsets: Toolsets,
        toolbox: Toolbox,
        peers: Peers,
        spending: Spending,
        telemetry: Telemetry | None,
    ) -> None:
        self._telemetry = telemetry
        self._models = models
        self._toolsets = toolsets
        self._toolbox = toolbox
        self._peers = peers
        self._spending = spending

    async def perform(self, job: Job, item: work.ModelCall | work.ToolRun) -> None:
        if isinstance(item, work.ToolRun):
            with Claim(job.engine.memory.work, job.live.head.owner) as claim:
                result = await self._run_tool(job, item, claim)
                await job.record(lambda change: work.tool_returned(change, item, result))
        else:
            with CallMemory(job, item.session_id) as memory:
                await self._answer(job, item, memory)

    async def _answer(self, job: Job, item: work.ModelCall, memory: CallMemory) -> None:
        writer = DraftWriter(job, item.session_id)
        try:
            reply = await self._call_model(job, item, writer, memory)
        except (ModelError, Refusal) as failure:
            error = _agent_error(failure)
            if failure.detail:
                log.warning("a model call failed", session_id=item.session_id, why=failure.detail)
                if job.engine.is_operators_own:
                    error.message += f" ({failure.detail})"
            await writer.record(
                lambda change, at, draft: work.model_failed(change, at, draft, error)
            )
        else:
            await writer.record(
                lambda change, at, draft: work.model_replied(change, at, draft, reply)
            )

    async def _call_model(
        self, job: Job, item: work.ModelCall, writer: DraftWriter, memory: CallMemory
    ) -> Reply:
        folded = job.live.folded(item.session_id)
        config = folded.state.config
        model, window = (
            self._model_for(job, folded.state),
            self._models.context_window(config.model),
        )
        tools = await self._toolsets.of(config)
        instructions = await self._toolsets.instructions(config) if config.tools else ""

        async def current_prompt() -> Prompt:
            messages = await memory.load_history(writer.waiting)
            return prompt_for(folded.state, messages, tools, instructions)

        prompt = await current_prompt()
        if window and (size := compaction.estimate(prompt, folded.history.measured)) > (
            window * compaction.FULL
        ):
            # The provider may count more tokens than we do, as it will for many languages.
            ours = compaction.estimate(prompt, (0, 0))
            await self._compact(job, item, model, prompt, window * ours // size, must_shrink=False)
            prompt = await current_prompt()

        overflows = 0
        while True:
            await job.wait_until_trusted()
            try:
                reply = await model.reply(prompt, writer)
            except ModelError as error:
                overflows += 1
                if error.reason != v1.ERROR_REASON_CONTEXT_OVERFLOW or overflows > OVERFLOW_RETRIES:
                    raise
                await writer.restart(str(error))
                too_many = compaction.estimate(prompt, (0, 0))
                fitting = min(too_many, window or too_many) // overflows
                if not await self._compact(job, item, model, prompt, fitting, must_shrink=True):
                    raise
                prompt = await current_prompt()
            else:
                memory.holds_reply(reply)
                await check_reply(reply, prompt)
                return reply

    async def _compact(
        self,
        job: Job,
        item: work.ModelCall,
        model: Model,
        prompt: Prompt,
        window: int,
        *,
        must_shrink: bool,
    ) -> bool:
        await job.wait_until_trusted()
        done = await compaction.compact(
            model, prompt, window, SilentWriter(job), must_shrink=must_shrink
        )
        if done is not None:
            await job.record(
                lambda change: work.compacted(change, item, done.event, done.result_characters)
            )
        return done is not None

    def _model_for(self, job: Job, session: SessionState) -> Model:
        config = session.config
        names = [config.model, *config.fallback_models]
        for name in names:
            self._models.check(name)
        models = [self._models.get(name) for name in names]
        if (to := self._telemetry) is not None:
            models = [ObservedModel(*each, session, to) for each in zip(models, names, strict=True)]
        if self._spending.is_limited(session.origin.owner):
            models = [
                MeteredModel(model, name, self._spending, job, session.id)
                for model, name in zip(models, names, strict=True)
            ]
        return Fallback(models) if config.fallback_models else models[0]

    async def _run_tool(self, job: Job, item: work.ToolRun, claim: Claim) -> v1.ToolResult:
        session = job.live.folded(item.session_id).state
        assert session.active is not None
        turn = session.active
        call = turn.calls[item.call_id].call
        arguments = call.arguments_json
        if blob_id := call.arguments_blob_id:
            size = await outlasting_trouble(
                lambda: blob_size(job.engine.store, job.live, session.id, blob_id)
            )
            await claim.take(size * TEXT_COPIES)
            arguments = (await whole_blob(job, session.id, blob_id)).decode()
        await job.wait_until_trusted()
        if call.name == MESSAGE_PEER:
            return await self._peers.send(session, turn, call.id, arguments)
        context = ToolContext(
            call_id=call.id,
            session_id=session.id,
            owner=session.origin.owner,
            context_json=turn.context_json,
        )
        current_span.set(traces.of_call(turn, call.id))
        return await self._toolbox.call(call.name, arguments, context)


def _agent_error(failure: ModelError | Refusal) -> v1.AgentError:
    if isinstance(failure, ModelError):
        retryable = failure.retryable
    else:
        retryable = failure.reason == v1.ERROR_REASON_TOOLS_UNAVAILABLE
    return v1.AgentError(reason=failure.reason, message=str(failure), retryable=retryable)
