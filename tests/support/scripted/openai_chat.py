"""OpenAI Chat Completions, from the provider's side."""

from tests.support.scripted.frames import frame, halves
from tests.support.scripted.received import SeenCall, SeenMessage, parse_arguments, require
from tests.support.scripted.refusals import check_arrays, check_closed

TOOL_NAME = r"[a-zA-Z0-9_-]{1,64}"
ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


def error(status, message, code):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = code or ERROR_CODES.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def media_type(data_url):
    require(data_url.startswith("data:") and ";base64," in data_url, "not a data URL")
    return data_url[len("data:") : data_url.index(";")]


def read(received):
    body = received.json
    require(body.get("tools") != [], "tools is empty")
    require("tools" in body or "tool_choice" not in body, "tool_choice needs tools")
    require(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key is too long")
    for tool in body.get("tools", []):
        if tool["type"] == "openrouter:web_search":
            received.may_search = True
        else:
            received.tools.append(tool["function"]["name"])
            check_arrays(tool["function"]["parameters"])
    if isinstance(choice := body.get("tool_choice"), dict):
        require(choice["function"]["name"] in received.tools, "tool_choice names no tool")
    if (output := body.get("response_format", {}).get("json_schema", {})).get("strict"):
        check_closed(output["schema"], all_required=True)
    for message in body["messages"]:
        if message["role"] in ("system", "developer"):
            received.system += _read_message({**message, "role": "user"}).text
        else:
            received.messages.append(_read_message(message))


def _read_message(message):
    require(message["role"] in ("user", "assistant", "tool"), "unknown role")
    require(message.get("tool_calls") != [], "tool_calls is empty")
    seen = SeenMessage(message["role"], call_id=message.get("tool_call_id", ""))
    seen.reasoning = message.get("reasoning_content", "")
    seen.signed = bool(seen.reasoning)
    content = message.get("content") or ""
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if part["type"] == "text":
            seen.text += part["text"]
            continue
        require(seen.role == "user", "only a user message may hold an image or a file")
        url = part["file"]["file_data"] if part["type"] == "file" else part["image_url"]["url"]
        seen.attachments.append(media_type(url))
    for call in message.get("tool_calls", []):
        require(len(call["id"]) <= 40, "a call id is too long")
        arguments = parse_arguments(call["function"]["arguments"])
        seen.calls.append(SeenCall(call["function"]["name"], arguments, call["id"]))
    return seen


class Writer:
    def __init__(self, received, say):
        self.received = received
        self.say = say

    def _chunk(self, **fields):
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1}
        return frame({**head, "model": self.received.model, **fields})

    def _delta(self, finish=None, **delta):
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def begin(self):
        yield self._delta(role="assistant", content="")
        if self.say.reasoning:
            for half in halves(self.say.reasoning):
                yield self._delta(reasoning_content=half)

    def text(self, text):
        yield self._delta(content=text)

    def error(self, status, message, code):
        yield frame(error(status, message, code))

    def end(self, calls):
        for index, call in enumerate(calls):
            start = {"index": index, "type": "function", **({"id": call.id} if call.id else {})}
            function = {"name": call.name, "arguments": ""}
            yield self._delta(tool_calls=[{**start, "function": function}])
            for half in halves(call.text):
                yield self._delta(tool_calls=[{"index": index, "function": {"arguments": half}}])
        yield self._delta({"refusal": "content_filter"}.get(self.say.finish, self.say.finish))
        if self.received.json.get("stream_options", {}).get("include_usage"):
            sent, made, cached, reasoning = self.say.usage
            usage = {
                "prompt_tokens": sent,
                "completion_tokens": made,
                "total_tokens": sent + made,
                "prompt_tokens_details": {"cached_tokens": cached},
                "completion_tokens_details": {"reasoning_tokens": reasoning},
            }
            yield self._chunk(choices=[], usage=usage)
        yield b"data: [DONE]\n\n"
