"""A tree's head: what it lets this server do, and what it becomes after a change.

The lease follows the work: a tree is held for just as long as something is in flight.
"""

from dataclasses import dataclass
from typing import NamedTuple

from turnkeep import v1
from turnkeep_server.core.log.branches import Branch
from turnkeep_server.core.log.head import MOVABLE, Head
from turnkeep_server.core.log.records import FORMAT
from turnkeep_server.core.log.tool_names import BUILT_IN
from turnkeep_server.core.rules import work
from turnkeep_server.core.rules.change import Change, Edit
from turnkeep_server.core.rules.configs import merging
from turnkeep_server.stored.v1.record_pb2 import Record


@dataclass(slots=True)
class Decider:
    """The server that is about to decide a change."""

    lease_generation: int = 0  # Of its lease on the tree; 0 if it has none.
    has_room: bool = True  # For one more lease.
    is_draining: bool = False
    home: str | None = None  # None if no other server can share its store.
    owner_has_room: bool = True
    may_revoke: bool = False  # It has waited long enough for the lease's holder.


class Standing(NamedTuple):
    """The fields of `Circumstances` that follow from the head."""

    generation: int
    holds_lease: bool
    can_run: bool
    cannot_run_because: str
    leased_elsewhere: bool
    revokes_lease: bool


def standing(
    head: Head, has_work_in_flight: bool, decider: Decider, *, in_background: bool = False
) -> Standing:
    """If all of the work is `in_background`, its holder has nothing to add to a turn's end."""
    holds_lease = bool(decider.lease_generation)
    is_away = decider.home is not None and head.home.removesuffix(MOVABLE) not in ("", decider.home)
    if holds_lease:
        can_run = not decider.is_draining
    else:
        # Work in flight with no holder needs recovery, which only a claim does.
        can_run = decider.has_room and not (head.holder or has_work_in_flight or is_away)
    because = "files_elsewhere" if is_away else "capacity"
    has_other_holder = bool(head.holder) and not holds_lease
    runs_turn = has_work_in_flight and not in_background
    return Standing(
        generation=decider.lease_generation or head.generation + 1,
        holds_lease=holds_lease,
        can_run=can_run and decider.owner_has_room,
        cannot_run_because=because if decider.owner_has_room else "owner_limit",
        leased_elsewhere=has_other_holder and runs_turn and not decider.may_revoke,
        revokes_lease=has_other_holder and decider.may_revoke,
    )


def after(change: Change, before: Head, replica: str, home: str) -> tuple[Head, int | None]:
    """The head once the change is stored and, if nobody then holds the tree, its wake time."""
    circumstances, root, branch = change.circumstances, change.root, change.branch(change.root_id)
    in_flight = branch.in_flight or (root.background and work.is_at_work_in_background(root))
    generation, holder = before.generation, before.holder
    if in_flight and (circumstances.holds_lease or circumstances.can_run):
        generation, holder = circumstances.generation, replica
    elif circumstances.revokes_lease:
        generation, holder = generation + 1, ""
    elif not in_flight:
        holder = ""
    # One of normal priority lifts those that it waits behind. An idle tree wakes for a delayed one.
    turns = root.open_turns or (() if root.background else root.delayed)
    head = Head(
        root_id=before.root_id,
        owner=root.origin.owner,
        version=before.version + 1,
        generation=generation,
        holder=holder,
        crashes=0 if change.progressed else before.crashes,
        format=_format_after(change, before.format),
        home=_home(change, branch, before.home, home),
        is_low_priority=bool(turns) and all(turn.is_low_priority for turn in turns),
    )
    if holder:
        return head, None
    if in_flight or change.wants_to_run:
        return head, change.now
    return head, work.next_deadline(change, circumstances)


def _home(change: Change, branch: Branch, before: str, here: str) -> str:
    """A tree's home is where its first consult begins, until its files are used elsewhere."""
    if any(map(_stores_files, change.edits.values())):
        states = {each: folded.state for each, folded in change.tree.sessions.items()}
        states |= {each: edit.state for each, edit in change.edits.items()}
        is_stuck = any(each.backend_session_id and not each.snapshot.id for each in states.values())
        return here if is_stuck or not here else here + MOVABLE
    return here if branch.consults and not before else before


def _stores_files(edit: Edit) -> bool:
    return "state_changed" in edit.kinds and any(
        each.control.snapshot.id or each.control.backend_session_id for each in edit.records
    )


def _format_after(change: Change, before: int) -> int:
    formats = [before, least_format(change)]
    if before < FORMAT:
        for edit in change.edits.values():
            formats += map(format_for, edit.records)
    return max(formats)


def least_format(change: Change) -> int:
    """A server of format 1 knows no stored agent, and would fail the turns that name one."""
    return 1 + any(change.agents.stored.values())


def format_for(record: Record) -> int:
    """The oldest format whose servers understand the record.

    Protobuf skips unknown fields silently, so a server leaves a tree of a newer format alone. A
    tree that uses nothing new keeps its format, and both releases serve it during a deploy.
    """
    if record.message_fate or record.input_refused:
        return 2
    if record.HasField("control"):
        has = record.control.HasField
        return 1 + (has("reservation") or has("wait") or has("snapshot"))
    kind = record.event.WhichOneof("kind")
    if kind in ("session_updated", "guard_verdict", "tool_backgrounded"):
        return 2
    if record.HasField("origin") or record.HasField("admission"):
        origin = record.origin
        if origin.user_id or origin.title or origin.HasField("replay"):
            return 2
        for config in (origin.config, record.admission.config):
            if config.ByteSize() and _is_format_2(config):
                return 2
    if kind != "user_message":
        return 1
    message = record.event.user_message
    is_new = message.retry_of_turn_id or message.tool_call_id or message.HasField("start_time")
    return 1 + bool(is_new or message.instructions)


def _is_format_2(config: v1.AgentConfig) -> bool:
    return (
        merging.adds_to_agent(config)
        or config.budget.HasField("max_model_calls")
        or config.HasField("outage_timeout")
        or config.HasField("provider_options_json")
        or any(tool.sequential or tool.background for tool in config.client_tools)
        or not BUILT_IN.isdisjoint(config.tools)
    )
