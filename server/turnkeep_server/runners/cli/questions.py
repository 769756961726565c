"""What an agent CLI is asked, and what it is told if it goes on with a turn that was cut off."""

from turnkeep_server.backends.backend import Question
from turnkeep_server.backends.workspaces import Place
from turnkeep_server.core.log import traces
from turnkeep_server.core.log.conversation.messages import Message, instructions_note
from turnkeep_server.core.log.state import SessionState, Turn

_LISTED_CALLS = 20


def question_for(
    session: SessionState, turn: Turn, message: Message, place: Place, *, is_afresh: bool
) -> Question:
    """With `is_afresh`, the transcript of a turn that was cut off may lack its question."""
    notices, text, attachments = [place.notice], message.text, message.attachments
    if turn.instructions:
        notices.append(instructions_note(turn.instructions))
    if turn.cli.has_started and is_afresh:
        notices.append(f"[{_briefing(turn)}]")
    elif turn.cli.has_started:
        text = f"[{_briefing(turn)}\nThe request was:\n{text}]"
        attachments = () if turn.cli.has_acted else attachments
    trace = traces.headers(traces.of_turn(turn))
    return Question(
        text=text,
        notice="\n".join(filter(None, notices)),
        cwd=place.cwd,
        state=place.state,
        grants=place.granted,
        attachments=attachments,
        model=session.config.model,
        system_prompt=session.config.system_prompt,
        reasoning_effort=session.config.reasoning_effort,
        resume=session.backend_session_id,
        environ={name.upper(): value for name, value in trace.items()},
    )


def _briefing(turn: Turn) -> str:
    """For a turn whose approvals have all been decided."""
    lines = [
        "You were stopped in the middle of this request, and have been started again. The user "
        "did not stop you, and refused nothing unless that is said here. Go on from where you "
        "were, and do not repeat what is done."
    ]
    if started := turn.cli.allowed[-_LISTED_CALLS:]:
        lines.append(
            "These calls had started. Unless you have seen one run to its end, its outcome is "
            "unknown: it may or may not have taken effect. Check that, and do not just make it "
            "again, which would be refused."
        )
        lines += [f"- {call.summary}" for call in started]
    for call in turn.cli.unanswered.values():
        if (decision := turn.decisions.get(call.id)) is None:
            continue  # The CLI withdrew it.
        if decision.allow:
            verdict = "This call has been approved, but has not run. Make it again, unchanged"
        else:
            verdict = f"This call was denied ({decision.reason or 'no reason was given'})"
        lines.append(f"{verdict}:\n- {call.summary}")
    return "\n".join(lines)
