"""Relays what an ACP agent reports during a turn: its messages, tool calls, tokens and cost."""

import json

from turnkeep_server.backends.adapters.meter import Meter
from turnkeep_server.backends.backend import Channel
from turnkeep_server.backends.link import Json
from turnkeep_server.backends.relay import Relay

_COUNTS = ("inputTokens", "outputTokens", "cachedReadTokens", "thoughtTokens")


class Reports:
    """Reads plain JSON, because the package's models of it change between its minor versions."""

    def __init__(self, relay: Relay, meter: Meter) -> None:
        self.has_begun = False  # Whether the agent has said or done anything.
        self._relay = relay
        self._meter = meter
        self._message_id = None
        self._open_calls: dict[str, Json] = {}
        self._has_counted = False

    def whole_call(self, update: Json) -> Json:
        """A tool call as it now stands. An update holds only the fields that have changed."""
        changed = {key: value for key, value in update.items() if value not in (None, [])}
        return self._open_calls.get(update["toolCallId"], {}) | changed

    async def update(self, update: Json, message: Json) -> None:
        match update.get("sessionUpdate"), update.get("content"):
            case "agent_message_chunk", dict(block) if (text := _text(block)) is not None:
                self.has_begun = True
                before, self._message_id = self._message_id, update.get("messageId")
                if before and before != self._message_id:
                    await self._relay.end_message()
                await self._relay.text(text)
            case "agent_thought_chunk", dict(block) if (text := _text(block)) is not None:
                await self._relay.reasoning(text)
            case "tool_call" | "tool_call_update", _:
                self.has_begun = True
                await self._tool_call(update, message)
            case "usage_update", _:
                await self._running_totals(update)
                await self._relay.event("log", message)
            case _:
                await self._relay.event("log", message)

    async def turn_usage(self, usage: Json | None, *, output_includes_thoughts: bool) -> None:
        """Counts the tokens in the prompt's response, unless running totals have covered them."""
        if usage and not self._has_counted:
            sent, made, cached, thoughts = (usage.get(name) or 0 for name in _COUNTS)
            made += 0 if output_includes_thoughts else thoughts
            await self._relay.usage(sent, made, cached, thoughts)

    async def _running_totals(self, update: Json) -> None:
        match update.get("cost"):
            case {"currency": "USD", "amount": int(amount) | float(amount)}:
                await self._relay.cost(self._meter.added_cost(amount))
        totals = update.get("cumulativeUsage") or {}
        if any(totals.get(name) for name in _COUNTS):
            self._has_counted = True
            added = (self._meter.added(n, totals[n]) if totals.get(n) else 0 for n in _COUNTS)
            await self._relay.usage(*added)

    async def _tool_call(self, update: Json, message: Json) -> None:
        item_id, call = update["toolCallId"], self.whole_call(update)
        channel: Channel = "log"
        if update["sessionUpdate"] == "tool_call":
            await self._relay.end_message()
            channel = "tool"
        text = call.get("title") or ""
        if call.get("status") in ("completed", "failed"):
            self._open_calls.pop(item_id, None)
            channel, text = "tool_result", _output(call) or call["status"]
        else:
            self._open_calls[item_id] = call
        await self._relay.event(channel, message, item_id=item_id, text=text)


def _text(block: Json) -> str | None:
    """A content block as Markdown, or None for one that has no such form, as a sound has not."""
    match block:
        case {"type": "text", "text": text} | {"type": "resource", "resource": {"text": text}}:
            return text  # type: ignore[no-any-return]
        case {"type": "resource_link", "uri": uri} | {"type": "resource", "resource": {"uri": uri}}:
            return f"[{block.get('name') or uri}]({uri})"
    return None


def _output(call: Json) -> str:
    blocks = [each["content"] for each in call.get("content", ()) if each.get("type") == "content"]
    if texts := [text for block in blocks if (text := _text(block))]:
        return "\n".join(texts)
    raw = call.get("rawOutput", "")
    return raw if isinstance(raw, str) else json.dumps(raw, ensure_ascii=False)
