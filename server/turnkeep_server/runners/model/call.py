"""Makes a turn's model call, compacting its prompt if need be, and records how it came out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.errors import Refusal
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules import work
from turnkeep_server.engine.job import Job, outlasting_trouble
from turnkeep_server.engine.resident.memory import Memory
from turnkeep_server.engine.stored_agents import StoredAgents
from turnkeep_server.engine.user_quotas import UserQuotas
from turnkeep_server.guards.replies import ReplyGuards
from turnkeep_server.guards.screen import Guards
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.fallback import Fallback, OverflowsFallback
from turnkeep_server.models.model import Model, ModelError, Patience, Postponed, Prompt
from turnkeep_server.runners.failures import Failures
from turnkeep_server.runners.memories import recall
from turnkeep_server.runners.model import compaction, offers
from turnkeep_server.runners.model.addresses import AddressBook
from turnkeep_server.runners.model.call_memory import CallMemory
from turnkeep_server.runners.model.metered import MeteredModel
from turnkeep_server.runners.model.observed import ObservedModel
from turnkeep_server.runners.model.prompts import prompt_for, with_instructions
from turnkeep_server.runners.model.reply_checks import check_reply
from turnkeep_server.runners.model.writers import DraftWriter, HoldingWriter, SilentWriter
from turnkeep_server.runners.spending import Spending
from turnkeep_server.runners.toolsets import Toolsets
from turnkeep_server.telemetry.signals import Telemetry
from turnkeep_server.tools.contexts import context_of
from turnkeep_server.tools.source import Audience

OVERFLOW_RETRIES = 3


@dataclass(frozen=True)
class ModelRunner:
    _models: Callable[[], Models]
    _toolsets: Toolsets
    _agents: StoredAgents
    _spending: Spending
    _users: UserQuotas
    _memory: Memory
    _failures: Failures
    _addresses: AddressBook
    _telemetry: Telemetry | None
    _guards: Guards

    async def perform(self, job: Job, item: work.ModelCall) -> None:
        tree = job.live.tree
        guards = ReplyGuards.of(self._guards, tree.session(item.session_id), tree.session)
        if guards and guards.holds_arguments:
            writer: DraftWriter = HoldingWriter(job, item.session_id, holds_text=guards.holds_text)
        else:
            writer = DraftWriter(job, item.session_id)
        with CallMemory(self._memory, job, item.session_id) as memory:
            try:
                reply = await self._call_model(job, item, writer, memory, guards)
                outcome = partial(work.model_replied, reply=reply)
            except (ModelError, Refusal) as raised:
                failure = raised.otherwise if isinstance(raised, OverflowsFallback) else raised
                error = self._failures.error(
                    item, failure.reason, str(failure), failure.detail, retryable=_may_pass(failure)
                )
                outcome = partial(work.model_failed, error=error)
                if isinstance(failure, Postponed):
                    was_cut = writer.size > limits.COSTLY_DRAFT_BYTES
                    await writer.discard(error.message)
                    wait = failure.wait
                    outcome = partial(work.model_must_wait, error=error, wait=wait, was_cut=was_cut)
            finally:
                writer.close()
            await self._addresses.record(writer, outcome)

    async def _call_model(
        self,
        job: Job,
        item: work.ModelCall,
        writer: DraftWriter,
        memory: CallMemory,
        guards: ReplyGuards | None,
    ) -> Reply:
        if (root := job.live.tree.root).is_led_by_user:
            whose = (root.origin.owner, root.origin.user_id)
            await outlasting_trouble(lambda: self._users.check_tokens(*whose))
        folded = job.live.folded(item.session_id)
        config = folded.state.config
        model = self._model_for(job, folded.state, guards)
        window = await self._models().figures.context_window(config.model)
        context = context_of(folded.state, folded.state.active)
        audience = Audience(context)
        # A subagent inherits its caller's gates, which need not match any tool of its own.
        is_root = item.session_id == job.live.root_id
        gates = folded.state.requested_config.require_approval if is_root else ()
        toolsets = await self._toolsets_for(folded.state)
        tools = await toolsets.of(config, audience, gates)
        instructions = await self._toolsets.instructions(config, audience) if config.tools else ""

        if self._toolsets.has_memory(config):
            await recall(job, item)
        patience = self._patience(job, folded.state)
        web_search = self._toolsets.searches_web(config) and not folded.state.is_replay
        if web_search and guards:
            web_search = await guards.allow_search()

        async def current_prompt() -> Prompt:
            messages = await memory.load_history(writer.waiting)
            prompt = prompt_for(folded.state, messages, tools, instructions)
            is_low = job.live.head.is_low_priority
            return prompt._replace(
                web_search=web_search,
                is_low_priority=is_low,
                patience=patience,
                context=context,
            )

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
                reply = await model.reply(with_instructions(prompt, folded.state.active), writer)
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
                servers_tools = tuple(tools[len(config.client_tools) :])
                reply.offer = offers.packed(offers.Offer(servers_tools, instructions, web_search))
                if guards:
                    await guards.check_text(reply)
                if reply.block is None:
                    await check_reply(reply, prompt)
                if guards:
                    await guards.check_calls(reply, writer.message_id)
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

    def _patience(self, job: Job, session: SessionState) -> Patience:
        if session.active is None or (wait := session.active.wait) is None:
            return Patience(self._addresses)
        waited = max(job.store.now() - wait.since, 1) / limits.SECOND
        return Patience(self._addresses, waited, wait.attempts)

    async def _toolsets_for(self, session: SessionState) -> Toolsets:
        """A stored agent is read again only if it has subagents to describe, or gates to check."""
        config, owner = session.config, session.origin.owner
        if not (config.tools or config.require_approval):
            return self._toolsets.using(self._agents.of_file())
        wanted = config if config.require_approval else v1.AgentConfig(tools=config.tools)
        agents = await outlasting_trouble(lambda: self._agents.reached(owner, wanted))
        return self._toolsets.using(agents)

    def _model_for(self, job: Job, session: SessionState, guards: ReplyGuards | None) -> Model:
        config = session.config
        names = [config.model, *config.fallback_models]
        started = session.active
        catalogs = {
            n: self._models().for_turn(n, started.start_time if started else 0) for n in names
        }
        for name in names:
            catalogs[name].check(name)
        models = [catalogs[name].get(name) for name in names]
        if (to := self._telemetry) is not None:
            models = [
                ObservedModel(*each, session, to, guards)
                for each in zip(models, names, strict=True)
            ]
        if self._spending.is_limited(session.origin.owner):
            models = [
                MeteredModel(model, name, self._spending, job, session.id)
                for model, name in zip(models, names, strict=True)
            ]
        return Fallback(models) if config.fallback_models else models[0]


def _may_pass(failure: ModelError | Refusal) -> bool:
    if isinstance(failure, ModelError):
        return failure.retryable
    return failure.reason == v1.ERROR_REASON_TOOLS_UNAVAILABLE
