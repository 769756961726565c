"""Anthropic Messages, from the provider's side."""

import re

from tests.support.scripted.frames import frame, halves
from tests.support.scripted.received import SeenCall, SeenMessage, require
from tests.support.scripted.refusals import check_closed
from tests.support.scripted.signatures import sign

TOOL_NAME = r"[a-zA-Z0-9_-]{1,64}"
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


def error(status, message, code):
    kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": code or kind, "message": message}}


def read(received):
    body = received.json
    require("anthropic-version" in received.headers, "anthropic-version is missing")
    require(body["max_tokens"] >= 1, "max_tokens is below 1")
    require(0 <= body.get("temperature", 1) <= 1, "temperature is out of range")
    require(received.body.count(b'"cache_control":') <= 4, "more than 4 cache breakpoints")
    functions = [tool for tool in body.get("tools", []) if "type" not in tool]
    received.tools = [tool["name"] for tool in functions]
    received.may_search = {"web_search_20250305"} <= {t.get("type") for t in body.get("tools", [])}
    if output := body.get("output_config", {}).get("format"):
        check_closed(output["schema"], all_required=False)
    for tool in functions:
        require(tool["input_schema"].get("type") == "object", "input_schema.type must be object")
    choice = body.get("tool_choice", {"type": "auto"})
    require(choice["type"] != "tool" or choice["name"] in received.tools, "no such tool to choose")
    thinking = body.get("thinking", {"type": "disabled"})
    if thinking["type"] not in ("disabled", "between_tools"):
        require(choice["type"] in ("auto", "none"), "thinking cannot go with forced tool use")
        require(body.get("temperature", 1) == 1, "thinking cannot go with a temperature")
    if thinking["type"] == "enabled":
        require(1024 <= thinking["budget_tokens"] < body["max_tokens"], "bad budget_tokens")
    system = body.get("system", "")
    received.system = system if isinstance(system, str) else "".join(b["text"] for b in system)

    for message in body["messages"]:
        require(message["role"] in ("user", "assistant"), "unknown role")
        require(message["content"], "a message is empty")
        seen = SeenMessage(message["role"])
        for block in _blocks(message["content"]):
            if block["type"] == "tool_result":
                require(seen == SeenMessage("user"), "tool results must open a user message")
                received.messages.append(_read_result(block, received.model))
            else:
                _read_block(seen, block, received.model)
        if seen != SeenMessage("user"):
            received.messages.append(seen)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _read_result(block, model):
    result = SeenMessage("tool", call_id=block["tool_use_id"])
    require(block.get("content") or not block.get("is_error"), "an error result is empty")
    for inner in _blocks(block.get("content") or []):
        _read_block(result, inner, model)
    return result


def _read_block(seen, block, model):
    match block["type"]:
        case "text":
            require(block["text"].strip(), "a text block is blank")
            seen.text += block["text"]
        case "image" | "document":
            seen.attachments.append(block["source"]["media_type"])
        case "tool_use":
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "bad tool_use id")
            seen.calls.append(SeenCall(block["name"], block["input"], block["id"]))
        case "thinking":
            signature = sign("anthropic", model, block["thinking"])
            require(block["signature"] == signature, "invalid signature in thinking block")
            require("cache_control" not in block, "a thinking block cannot be a breakpoint")
            seen.reasoning += block["thinking"]
            seen.signed = True
        case "server_tool_use" | "web_search_tool_result":
            seen.searches.append(block)
        case other:
            require(other == "redacted_thinking", f"unknown block {other!r}")
            require(block["data"] == sign("anthropic", model), "invalid redacted thinking")


def _event(kind, **fields):
    return frame({"type": kind, **fields}, named=True)


class Writer:
    def __init__(self, received, say):
        self.received = received
        self.say = say
        self.index = -1
        self.block = None

    def _start(self, **block):
        yield from self._stop()
        self.index += 1
        self.block = block["type"]
        yield _event("content_block_start", index=self.index, content_block=block)

    def _stop(self):
        if self.block:
            yield _event("content_block_stop", index=self.index)

    def _delta(self, **delta):
        return _event("content_block_delta", index=self.index, delta=delta)

    def begin(self):
        sent, _, cached, _ = self.say.usage
        usage = {"input_tokens": sent - cached, "cache_read_input_tokens": cached}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        message |= {"model": self.received.model, "usage": {**usage, "output_tokens": 1}}
        yield _event("message_start", message=message)
        yield _event("ping")
        if reasoning := self.say.reasoning:
            yield from self._start(type="thinking", thinking="", signature="")
            for half in halves(reasoning):
                yield self._delta(type="thinking_delta", thinking=half)
            signature = sign("anthropic", self.received.model, reasoning)
            yield self._delta(type="signature_delta", signature=signature)

    def text(self, text):
        if self.block != "text":
            yield from self._start(type="text", text="")
        yield self._delta(type="text_delta", text=text)

    def error(self, status, message, code):
        yield frame(error(status, message, code), named=True)

    def end(self, calls):
        for call in calls:
            yield from self._start(type="tool_use", id=call.id, name=call.name, input={})
            for half in halves(call.text):
                yield self._delta(type="input_json_delta", partial_json=half)
        yield from self._stop()
        _, made, _, reasoning = self.say.usage
        usage = {"output_tokens": made, "output_tokens_details": {"thinking_tokens": reasoning}}
        reason = STOP_REASONS.get(self.say.finish, self.say.finish)
        yield _event("message_delta", delta={"stop_reason": reason}, usage=usage)
        yield _event("message_stop")
