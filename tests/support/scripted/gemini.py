"""Gemini's streamGenerateContent, from the provider's side."""

import json

from tests.support.scripted.frames import frame, halves
from tests.support.scripted.received import SeenCall, SeenMessage, require, require_known
from tests.support.scripted.refusals import check_arrays
from tests.support.scripted.signatures import sign

TOOL_NAME = r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}"
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
FINISH_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
UNSIGNED = "skip_thought_signature_validator"  # Stands in on calls that Gemini did not make.


def error(status, message, code):
    name = code or STATUSES.get(status, "INTERNAL")
    return {"error": {"code": status, "message": message, "status": name}}


def read(received):
    body = received.json
    require("alt=sse" in received.path, "the scripted model speaks only alt=sse")
    received.system = "".join(p["text"] for p in body.get("systemInstruction", {}).get("parts", []))
    for tool in body.get("tools", []):
        require_known(tool, "functionDeclarations googleSearch")
        received.may_search |= "googleSearch" in tool
        for function in tool.get("functionDeclarations", []):
            check_arrays(function["parametersJsonSchema"])
            require_known(function, "name description parametersJsonSchema")
            require("$schema" not in function["parametersJsonSchema"], "unknown name $schema")
            received.tools.append(function["name"])
    choice = body.get("toolConfig", {}).get("functionCallingConfig", {})
    require(set(choice.get("allowedFunctionNames", [])) <= set(received.tools), "no such tool")
    modern = not received.model.startswith("gemini-2")
    if received.tools and not modern:
        require("responseMimeType" not in body.get("generationConfig", {}), "JSON mode with tools")

    calls = []  # Ids are optional, so a result goes by its place.
    for content in body["contents"]:
        require(content["parts"], "a message is empty")
        seen = SeenMessage({"user": "user", "model": "assistant"}[content["role"]])
        results = [p["functionResponse"] for p in content["parts"] if "functionResponse" in p]
        require(len(results) == len(calls), "calls and results differ in number")
        for call, result in zip(calls, results, strict=True):
            require(result["name"] == call.name, "a result names another call's tool")
            (text,) = result["response"].values()
            media = [part["inlineData"]["mimeType"] for part in result.get("parts", [])]
            call_id = result.get("id", call.id)
            received.messages.append(SeenMessage("tool", text, call_id=call_id, attachments=media))
        for part in content["parts"]:
            if "functionResponse" not in part:
                _read_part(seen, part, received)
        if seen != SeenMessage("user") or not results:
            received.messages.append(seen)
        calls = seen.calls


def _read_part(seen, part, received):
    require_known(
        part, "text thought thoughtSignature inlineData functionCall toolCall toolResponse"
    )
    signature = part.get("thoughtSignature")
    if signature not in (None, UNSIGNED):
        require(signature == sign("gemini", received.model), "corrupted thought signature")
        seen.signed = True
    if call := part.get("functionCall"):
        if received.model.startswith("gemini-3") and not seen.calls:
            require(signature, "a function call is missing its thought signature")
        call_id = call.get("id", f"unnamed_{len(received.messages)}_{len(seen.calls)}")
        seen.calls.append(SeenCall(call["name"], call["args"], call_id))
    elif part.keys() & {"toolCall", "toolResponse"}:
        seen.searches.append(part)
    elif "inlineData" in part:
        seen.attachments.append(part["inlineData"]["mimeType"])
    elif part.get("thought"):
        seen.reasoning += part["text"]
    else:
        require(part["text"] or signature, "a text part is empty")
        seen.text += part["text"]


class Writer:
    def __init__(self, received, say):
        self.received = received
        self.say = say

    def _chunk(self, part, usage=None, **candidate):
        candidate |= {"content": {"role": "model", "parts": [part]}, "index": 0}
        return frame({"candidates": [candidate], **({"usageMetadata": usage} if usage else {})})

    def begin(self):
        if self.say.reasoning:
            for half in halves(self.say.reasoning):
                yield self._chunk({"text": half, "thought": True})

    def text(self, text):
        yield self._chunk({"text": text})

    def error(self, status, message, code):
        yield frame(error(status, message, code))

    def end(self, calls):
        signed = {"thoughtSignature": sign("gemini", self.received.model)}
        signed = signed if self.say.reasoning else {}
        for call in calls:
            try:
                arguments = json.loads(call.text or "{}")
            except ValueError:  # Gemini parses calls itself, so it cannot send a broken one.
                yield frame({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})
                return
            function = {
                "name": call.name,
                "args": arguments,
                **({"id": call.id} if call.id else {}),
            }
            yield self._chunk({"functionCall": function, **signed})
            signed = {}
        sent, made, cached, reasoning = self.say.usage
        usage = {
            "promptTokenCount": sent,
            "candidatesTokenCount": made - reasoning,
            "cachedContentTokenCount": cached,
            "thoughtsTokenCount": reasoning,
            "totalTokenCount": sent + made,
        }
        reason = FINISH_REASONS.get(self.say.finish, self.say.finish)
        yield self._chunk({"text": "", **signed}, usage, finishReason=reason)
