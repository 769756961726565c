"""Checks a model's reply before it is recorded: its tool calls, and its answer's shape."""

import re

from turnkeep import v1
from turnkeep_server.base.errors import quoted
from turnkeep_server.core.log.conversation.replies import Reply, RequestedCall
from turnkeep_server.models.model import Prompt
from turnkeep_server.models.wire.answers import after_thought
from turnkeep_server.runners.toolsets import ANY_OBJECT
from turnkeep_server.schemas.checks import mismatch
from turnkeep_server.schemas.unwrapping import unwrapped

_OPENING_FENCE = re.compile(r"```[A-Za-z]*\s")


async def check_reply(reply: Reply, prompt: Prompt) -> None:
    """Notes what is wrong on the reply itself."""
    for call in reply.calls:
        call.problem = await _problem_with(call, reply, prompt)
    if prompt.output_schema_json and not reply.calls:
        answer = after_thought(reply.text).strip()
        if (fence := _OPENING_FENCE.match(answer)) and answer.endswith("```"):
            answer = answer[fence.end() : -3].strip()
        reply.output_problem = await mismatch(prompt.output_schema_json, answer) or ""
        reply.output_json = "" if reply.output_problem else answer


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
    mended = wrong and unwrapped(tool.schema_json, call.arguments)
    if mended and not await mismatch(tool.schema_json, mended):
        call.arguments, wrong = mended, None
    return f"its arguments do not match the tool's schema: {wrong}" if wrong else ""
