"""OpenAI Responses, from the provider's side."""

import itertools

from tests.support.scripted import openai_chat
from tests.support.scripted.frames import frame, halves
from tests.support.scripted.received import SeenCall, SeenMessage, parse_arguments, require
from tests.support.scripted.refusals import check_arrays, check_closed
from tests.support.scripted.signatures import sign

TOOL_NAME = openai_chat.TOOL_NAME
error = openai_chat.error


def read(received):
    body = received.json
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below 16")
    require(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key is too long")
    received.system = body.get("instructions", "")
    for tool in body.get("tools", []):
        if tool["type"] == "web_search":
            received.may_search = True
        else:
            received.tools.append(tool["name"])
            check_arrays(tool["parameters"])
    if isinstance(choice := body.get("tool_choice"), dict):
        require(choice["name"] in received.tools, "tool_choice names no tool")
    if (output := body.get("text", {}).get("format", {})).get("strict"):
        check_closed(output["schema"], all_required=True)

    messages = received.messages
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "function_call_output":
            messages.append(SeenMessage("tool", call_id=item["call_id"]))
            _read_content(messages[-1], item["output"])
        elif kind == "message" and item["role"] in ("system", "developer"):
            received.system += item["content"]
        elif kind == "message" and item["role"] == "user":
            messages.append(SeenMessage("user"))
            _read_content(messages[-1], item["content"])
        else:
            if not messages or messages[-1].role != "assistant":
                messages.append(SeenMessage("assistant"))
            _read_output(messages[-1], kind, item, received.model)


def _read_output(seen, kind, item, model):
    if kind == "reasoning":
        summary = "".join(part["text"] for part in item["summary"])
        signature = sign("openai-responses", model, summary)
        require(item.get("encrypted_content") == signature, "encrypted content is not ours")
        seen.reasoning += summary
        seen.signed = True
    elif kind == "web_search_call":
        seen.searches.append(item)
    elif kind == "function_call":
        require(len(item["call_id"]) <= 64, "a call id is too long")
        arguments = parse_arguments(item["arguments"])
        seen.calls.append(SeenCall(item["name"], arguments, item["call_id"]))
    else:
        require(item["role"] == "assistant" and item["content"], "a message is empty")
        _read_content(seen, item["content"])


def _read_content(seen, content):
    if isinstance(content, str):
        seen.text += content
        return
    for part in content:
        if part["type"] == ("output_text" if seen.role == "assistant" else "input_text"):
            seen.text += part["text"]
        else:
            url = part[{"input_image": "image_url", "input_file": "file_data"}[part["type"]]]
            seen.attachments.append(openai_chat.media_type(url))


class Writer:
    def __init__(self, received, say):
        self.received = received
        self.say = say
        self.numbers = itertools.count()
        self.output = []
        self.said = []

    def _event(self, kind, **fields):
        return frame({"type": kind, "sequence_number": next(self.numbers), **fields}, named=True)

    def _of_item(self, kind, **fields):
        return self._event(f"response.{kind}", output_index=len(self.output), **fields)

    def _done(self, item):
        event = self._of_item("output_item.done", item=item)
        self.output.append(item)
        return event

    def _response(self, kind, status, **fields):
        response = {"id": "resp_1", "object": "response", "created_at": 1, "status": status}
        response |= {"model": self.received.model, "output": self.output, "tools": []}
        response |= {"tool_choice": "auto", "parallel_tool_calls": True, **fields}
        return self._event(f"response.{kind}", response=response)

    def begin(self):
        yield self._response("created", "in_progress")
        if reasoning := self.say.reasoning:
            item = {"type": "reasoning", "id": "rs_1", "summary": []}
            place = {"item_id": "rs_1", "summary_index": 0}
            part = {"type": "summary_text", "text": ""}
            yield self._of_item("output_item.added", item=item)
            yield self._of_item("reasoning_summary_part.added", part=part, **place)
            for half in halves(reasoning):
                yield self._of_item("reasoning_summary_text.delta", delta=half, **place)
            item["summary"] = [{**part, "text": reasoning}]
            if "reasoning.encrypted_content" in self.received.json.get("include", []):
                item["encrypted_content"] = sign("openai-responses", self.received.model, reasoning)
            yield self._done(item)

    def _message(self, status, *content):
        item = {"type": "message", "id": "msg_1", "role": "assistant"}
        return {**item, "status": status, "content": content}

    def text(self, text):
        place = {"item_id": "msg_1", "content_index": 0}
        if not self.said:
            part = {"type": "output_text", "text": "", "annotations": []}
            yield self._of_item("output_item.added", item=self._message("in_progress"))
            yield self._of_item("content_part.added", part=part, **place)
        self.said.append(text)
        yield self._of_item("output_text.delta", delta=text, logprobs=[], **place)

    def error(self, status, message, code):
        detail = error(status, message, code)["error"]
        code = detail["code"] or detail["type"]
        yield self._response("failed", "failed", error={"code": code, "message": message})

    def end(self, calls):
        if self.said:
            part = {"type": "output_text", "text": "".join(self.said), "annotations": []}
            yield self._done(self._message("completed", part))
        for index, call in enumerate(calls):
            item = {"type": "function_call", "id": f"fc_{index}", "call_id": call.id}
            item |= {"name": call.name, "arguments": ""}
            yield self._of_item("output_item.added", item=item)
            for half in halves(call.text):
                yield self._of_item("function_call_arguments.delta", item_id=item["id"], delta=half)
            yield self._done({**item, "arguments": call.text})
        sent, made, cached, reasoning = self.say.usage
        usage = {
            "input_tokens": sent,
            "output_tokens": made,
            "total_tokens": sent + made,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": reasoning},
        }
        finish = self.say.finish
        if finish in ("stop", "tool_calls"):
            yield self._response("completed", "completed", usage=usage)
        else:
            why = {"length": "max_output_tokens", "refusal": "content_filter"}.get(finish, finish)
            details = {"reason": why}
            yield self._response(
                "incomplete", "incomplete", usage=usage, incomplete_details=details
            )
