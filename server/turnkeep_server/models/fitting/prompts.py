"""Fits a prompt's settings and messages to a model's quirks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from turnkeep import v1
from turnkeep_server.core.log.conversation.messages import Message
from turnkeep_server.models.fitting import images, roles
from turnkeep_server.models.model import ModelError, Prompt
from turnkeep_server.models.quirks.table import EFFORTS, Quirks, When
from turnkeep_server.models.wire.names import wire_name
from turnkeep_server.models.wire.native import Terms, terms_of


class Fitted(NamedTuple):
    prompt: Prompt
    terms: Terms


async def fitted(prompt: Prompt, model: str, quirks: Quirks, drops_reasoning: bool) -> Fitted:
    _refuse_what_cannot_fit(prompt, quirks)
    effort = _nearest(prompt.reasoning_effort, quirks.efforts)
    reasons = effort != "none" if effort else quirks.reasons_by_default
    choice, request = prompt.tool_choice, ""
    if choice not in ("auto", "none") and (prompt.tools or prompt.web_search):
        is_search = not prompt.tools or (prompt.web_search and choice == "web_search")
        if is_search or not _allows(quirks.forced_tools, reasons):
            tool = "one of your tools" if choice == "required" else f"the tool {wire_name(choice)}"
            choice, request = "auto", f"Call {tool} now. Do not answer without doing so."

    terms = Terms(request, drops_reasoning)
    messages = _on_the_same_terms(prompt.messages, model, terms)
    messages = await images.fitted(messages, quirks)
    is_refused = hash(prompt.output_schema_json) in quirks.refused_schemas
    fitting = prompt._replace(
        messages=roles.alternating(messages) if quirks.roles_alternate else messages,
        reasoning_effort=effort,
        temperature=prompt.temperature if _allows(quirks.temperature, reasons) else None,
        tool_choice=choice,
        output_schema_json="" if is_refused else prompt.output_schema_json,
    )
    return Fitted(fitting, terms)


def changed_settings(asked: Prompt, sent: Prompt) -> Iterator[tuple[str, str]]:
    """Each setting that was not sent as it was asked for, and what became of it."""
    if sent.temperature != asked.temperature:
        yield "temperature", "left out"
    if sent.reasoning_effort != asked.reasoning_effort:
        yield f"reasoning_effort {asked.reasoning_effort}", sent.reasoning_effort or "left out"
    if sent.tool_choice != asked.tool_choice:
        yield "tool_choice", "asked for in words"


def _refuse_what_cannot_fit(prompt: Prompt, quirks: Quirks) -> None:
    if quirks.most_tools and len(prompt.tools) > quirks.most_tools:
        problem = f"takes at most {quirks.most_tools} tools, and the agent has {len(prompt.tools)}"
        raise ModelError(v1.ERROR_REASON_PROVIDER_REJECTED, problem)
    if prompt.web_search and quirks.search == "none":
        problem = "has no web_search in this format or on this host; leave that tool out"
        raise ModelError(v1.ERROR_REASON_PROVIDER_REJECTED, problem)


def _nearest(effort: str, accepted: Sequence[str]) -> str:
    """Of two equally near, the higher. Reasoning that was asked for is never turned off."""
    if not effort or effort in accepted:
        return effort
    asked = EFFORTS.index(effort)
    levels = [each for each in reversed(EFFORTS[1:]) if each in accepted]
    return min(levels, key=lambda each: abs(EFFORTS.index(each) - asked), default="")


def _allows(when: When, reasons: bool) -> bool:
    return when == "always" or (when == "unless_reasoning" and not reasons)


def _on_the_same_terms(history: Sequence[Message], model: str, now: Terms) -> list[Message]:
    """Puts before each reply what the model saw before it, since signatures are bound to that."""
    messages = [Message("user", now.request)] if now.request else []
    drops_reasoning = now.drops_reasoning
    for message in reversed(history):
        if not message.native or message.model != model:
            messages.append(message)
            continue
        terms = terms_of(message)
        messages.append(replace(message, native=b"") if drops_reasoning else message)
        if terms.request:
            messages.append(Message("user", terms.request))
        drops_reasoning |= terms.drops_reasoning
    return messages[::-1]
