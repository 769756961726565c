"""`RetryTurn`: admits a turn that goes on from a failed or interrupted one, as the log has it."""

from dataclasses import dataclass, replace

from turnkeep import v1
from turnkeep_server.base.errors import turn_not_found
from turnkeep_server.core.log.ledger import Span
from turnkeep_server.core.rules import admission
from turnkeep_server.core.rules.admission import Incoming
from turnkeep_server.core.rules.configs import merging
from turnkeep_server.engine.blobs import read_blob
from turnkeep_server.engine.engine import Engine
from turnkeep_server.engine.resident.live import LiveTree
from turnkeep_server.engine.resident.pages import stored_records
from turnkeep_server.sessions.intake import Intake, Target
from turnkeep_server.sessions.request_ids import Caller, encoded, fingerprint, once, require_same
from turnkeep_server.store.rows import Receipt
from turnkeep_server.store.store import Store
from turnkeep_server.stored.v1.record_pb2 import Record


@dataclass(frozen=True)
class TurnRetries:
    _store: Store
    _engine: Engine
    _intake: Intake

    async def retry(self, caller: Caller, session_id: str, given: Incoming) -> str:
        """Returns the new turn's id. `given` has no text, and its `retry_of` may be empty."""
        merges = "merged" if given.merge_config else ""
        digest = fingerprint("retry", session_id, given.retry_of, encoded(given.config), merges)

        async def first() -> str:
            async with self._engine.opened(caller.owner, session_id) as live:
                message = await self._completed(live, session_id, given)
            with await self._intake.admit_new(caller, Target(session_id), message, digest) as turn:
                return turn.turn_id

        async def repeat(receipt: Receipt) -> str:
            require_same(receipt, receipt.digest == digest)
            return receipt.turn_id

        return await once(self._store, caller, first, repeat)

    async def _completed(self, live: LiveTree, session_id: str, given: Incoming) -> Incoming:
        """Adds the earlier turn's context, config and priority, and maybe its message."""
        folded = live.folded(session_id)
        turn_id = given.retry_of or folded.state.last_admitted_id
        if (span := folded.ledger.turns.get(turn_id)) is None:
            raise turn_not_found(turn_id)
        admission.check_retry(folded.ledger, turn_id, repeats_message=True)
        # A CLI keeps its own history, so one that never answered may never have had the question.
        is_heard = span.is_heard and (span.has_output or not folded.state.config.backend)
        sent = await self._messages(session_id, turn_id, span, is_heard)
        message = replace(
            _with_config(given, sent[0]),
            retry_of=turn_id,
            instructions=sent[0].event.user_message.instructions,
            origin=v1.MESSAGE_ORIGIN_CALLER,
            context_json=sent[0].admission.context_json,
            priority=given.priority or sent[0].event.user_message.priority,
        )
        if is_heard:
            return message
        bodies = [record.event.user_message for record in sent]
        texts = [await self._text_of(live, session_id, body) for body in bodies]
        files = [attachment for body in bodies for attachment in body.attachments]
        if bodies[0].origin == v1.MESSAGE_ORIGIN_FOLLOW_UP:  # It is still the agent's own note.
            message = replace(message, origin=bodies[0].origin)
        return replace(message, text="\n\n".join(filter(None, texts)), attachments=files)

    async def _messages(
        self, session_id: str, turn_id: str, span: Span, only_first: bool
    ) -> list[Record]:
        """The records of the turn's message, and of the steers that joined it."""
        wanted = 1 if only_first else len(span.attempts)
        last = span.first if wanted == 1 else span.last
        found: list[Record] = []
        async for record, _ in stored_records(self._store, session_id, last, after=span.first - 1):
            if record.event.turn_id == turn_id and record.event.HasField("user_message"):
                found.append(record)
                if len(found) == wanted:
                    break
        return found

    async def _text_of(self, live: LiveTree, session_id: str, sent: v1.UserMessage) -> str:
        if not sent.text_blob_id:
            return sent.text
        return (await read_blob(self._store, live, session_id, sent.text_blob_id)).decode()


def _with_config(given: Incoming, earlier: Record) -> Incoming:
    """A turn that never started left its config unapplied, so its retry brings that again."""
    if not earlier.admission.HasField("config") or (
        given.config is not None and not given.merge_config
    ):
        return given
    config = merging.merged(earlier.admission.config, given.config or v1.AgentConfig())
    return replace(given, config=config, merge_config=earlier.admission.merge_config)
