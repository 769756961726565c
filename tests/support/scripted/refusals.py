"""What the real models refuse, by their names and in their own words.

It shares nothing with the server's table of quirks, so that each checks the other.
"""

import base64
import io
import itertools
import re

from PIL import Image, UnidentifiedImageError

from tests.support.scripted.received import require

CLAUDE_KEYWORDS = {"type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"}
CLAUDE_KEYWORDS |= {"definitions", "properties", "required", "additionalProperties", "items"}
ROLES = "Conversation roles must alternate user/assistant/user/assistant/..."


def check_model(received):
    for name, check in CHECKS.items():
        if re.match(name, received.model):
            check(received, received.json)


def nodes(schema):
    """The schema and those within it."""
    if isinstance(schema, dict):
        yield schema
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for child in [*named, *schema.get("anyOf", ()), schema.get("items")]:
            yield from nodes(child)


def check_arrays(schema):
    for node in nodes(schema):
        require(
            "array" not in node.get("type", ()) or "items" in node, "array schema missing items"
        )


def check_closed(schema, all_required):
    for node in nodes(schema):
        require(node.keys() & {"type", "anyOf", "$ref", "enum", "const"}, "schema has no type")
        require("$ref" not in node or len(node) == 1, "$ref cannot have keywords")
        require(all_required or node.keys() <= CLAUDE_KEYWORDS, "schema keyword is not supported")
        if "object" in node.get("type", ()):
            require(node.get("additionalProperties") is False, "strict: an object is open")
            is_whole = set(node.get("required", [])) == set(node.get("properties", {}))
            require(is_whole or not all_required, "strict: optional property")


def check_roles(received):
    for before, message in itertools.pairwise(received.messages):
        pair = (before.role, message.role)
        require(pair != ("tool", "user"), "Unexpected role 'user' after role 'tool'")
        require(before.role != message.role or message.role == "tool", ROLES)


def _claude(received, body):
    if received.format != "anthropic":
        return

    def is_one_of(names):
        return re.match(f"claude-({names})", received.model)

    if is_one_of("opus-4-[78]|opus-5|sonnet-5|fable|haiku-5-5"):
        require("temperature" not in body, "`temperature` is deprecated for this model.")
    if is_one_of("(opus|sonnet)-5-[56]|fable-5-[12]"):
        forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        require(not forced, 'tool_choice: type "tool" and "any" are not supported for this model.')
    thinking = body.get("thinking", {}).get("type")
    if is_one_of("(opus|sonnet)-5-[56]|fable"):
        require(thinking != "disabled", '"thinking.type.disabled" is not supported for this model.')
    if is_one_of("opus|haiku|fable|sonnet-(4|5$|5-6)"):
        require(thinking != "between_tools", "thinking.type is not known")
    if is_one_of("(opus|sonnet)-4-6"):
        require(body.get("output_config", {}).get("effort") != "xhigh", "effort level 'xhigh'")
    most = 64_000 if is_one_of(r"\w+-4-5") else 128_000
    require(body["max_tokens"] <= most, f"max_tokens: {body['max_tokens']} > {most}")

    images = re.findall(rb'"media_type":"image/\w+","data":"([^"]*)"', received.body)
    side, which = (2000, " for many-image requests") if len(images) > 20 else (8000, "")
    complaint = (
        f"At least one of the image dimensions exceed max allowed size{which}: {side} pixels"
    )
    for data in images:
        try:
            require(max(Image.open(io.BytesIO(base64.b64decode(data))).size) <= side, complaint)
        except UnidentifiedImageError:
            continue  # Most tests send a few bytes in place of a picture.


def _gpt(received, body):
    model, is_chat = received.model, received.format == "openai"
    effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
    refused = {
        "none": re.match(r"gpt-(5$|5-|6-astra|6\.[23])|o\d", model),
        "minimal": not re.match(r"gpt-5($|-)", model),
        "xhigh": re.match(r"gpt-5($|-|\.1$)|o\d", model),
        "max": is_chat or not re.match(r"gpt-(5\.6|6)", model),
    }
    require(not refused.get(effort), f"Unsupported value: 'effort' does not support '{effort}'")
    require(not (effort and model.startswith("gpt-4")), "Unsupported parameter: 'reasoning_effort'")
    reasons = effort != "none" if effort else not re.match(r"gpt-(4|5\.[1-4])", model)
    require(not (reasons and "temperature" in body), "Unsupported parameter: 'temperature'")
    if is_chat:
        require(len(received.tools) <= 128, "Invalid 'tools': array too long.")
        require(not (reasons and "max_tokens" in body), "Use 'max_completion_tokens' instead.")


def _gemini(received, body):
    thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
    level = thinking.get("thinkingLevel")
    refused = {
        "MINIMAL": re.search(r"pro|3\.[78]-flash|gemini-4", received.model),
        "XHIGH": received.model.startswith("gemini-3"),
    }
    require(level in (None, "MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH"), "unknown thinking level")
    require(not refused.get(level), f"Thinking level {level} is not supported for this model.")
    is_off = thinking.get("thinkingBudget") == 0
    require(not (is_off and "pro" in received.model), "Budget 0 is invalid.")


def _mistral(received, body):
    check_roles(received)
    require("max_completion_tokens" not in body, "max_completion_tokens: Extra inputs")
    for call in (call for message in received.messages for call in message.calls):
        complaint = f"Tool call id was {call.id} but must be a-z, A-Z, 0-9, with a length of 9."
        require(re.fullmatch(r"[a-zA-Z0-9]{9}", call.id), complaint)


def _deepseek(received, body):
    kind = body.get("response_format", {}).get("type")
    require(kind != "json_schema", "This response_format type is unavailable now")
    if body.get("reasoning_effort") != "none":
        is_free = body.get("tool_choice", "auto") in ("auto", "none")
        require(is_free, "Thinking mode does not support this tool_choice")
        for message in body["messages"]:
            has_it = "reasoning_content" in message or "tool_calls" not in message
            require(has_it, "The `reasoning_content` in the thinking mode must be passed back")


CHECKS = {
    "claude-": _claude,
    r"gpt-\d|o\d": _gpt,
    "gemini-": _gemini,
    "mistral-": _mistral,
    "deepseek-(reasoner|v4)": _deepseek,
}
