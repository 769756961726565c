"""What a refusal teaches about a model, since any table of models ages."""

import re
from collections.abc import Iterator
from typing import Any

from turnkeep_server.models.model import Prompt
from turnkeep_server.models.quirks import wordings
from turnkeep_server.models.quirks.table import EFFORTS, Quirks

Lesson = dict[str, Any]  # Changes to `Quirks`.

_SCHEMAS_KEPT = 64
_FEW_IMAGES = 8
_NOT_TAKEN = re.compile(
    r"support|deprecated|not (be )?(allowed|permitted|accepted|available|enabled|compatible)"
    r"|unavailable|unknown|unrecognized|unexpected|extra|\bonly\b|incompatible|cannot|can't"
)
_OPTIONAL_FIELDS = {
    "summary": r"reasoning[ .]summar",
    "include": r"encrypted content is not supported|['\"`]include['\"`]",
    "stream_options": "stream_options",
    "prompt_cache_key": "prompt_cache_key",
    "cache_control": "cache_control",
    "eager_input_streaming": "eager_input_streaming",
    "streamFunctionCallArguments": "stream_?function_?call_?arguments",
    "includeServerSideToolInvocations": "server_?side_?tool|context circulation",
}
_PLAIN_LESSONS: tuple[tuple[str, Lesson], ...] = (
    (r"call.?ids?\b.{0,120}(length (of )?9|\b9 (char|alphanum))", {"short_call_ids": True}),
    (
        r"reasoning_content.{0,80}(pass|miss|requir)|miss.{0,20}reasoning_content",
        {"reasoning_on_calls": True},
    ),
    (r"use .?max_completion_tokens", {"max_tokens_field": "max_completion_tokens"}),
    (r"between_tools", {"thinking_off": "between_tools"}),
    (r"thinking\.type\.enabled.{0,20}not supported", {"thinks_by_budget": False}),
    (r"adaptive.{0,30}(not supported|does not match)", {"thinks_by_budget": True}),
    (
        r"response_format type is unavailable|^(?!invalid schema).*json_schema.{0,30}not supported",
        {"output_format": "json_object"},
    ),
)
_STORED_REASONING = re.compile(
    r"signature|encrypted|thinking`? block|bound to a different"
    r"|server_tool_use|web_search_(call|tool_r)"
)


def blames_stored_reasoning(complaint: str) -> bool:
    """Signatures lapse: with a new account, or once what came before them has changed."""
    return bool(_STORED_REASONING.search(complaint))


def lessons(complaint: str, sent: Prompt, quirks: Quirks) -> Iterator[Lesson]:
    """The changes that might meet a complaint, which is in lower case. The likeliest is first."""
    yield from _about_images(complaint, sent)
    if wordings.blames_an_attachment(complaint):
        return
    if wordings.blames_the_order_of_roles(complaint):
        yield {"roles_alternate": True}
    for pattern, lesson in _PLAIN_LESSONS:
        if re.search(pattern, complaint):
            yield lesson
    if _NOT_TAKEN.search(complaint) or "must be verified" in complaint:
        yield from _about_fields(complaint, sent)
    yield from _about_effort(complaint, sent.reasoning_effort, quirks)
    # Only a limit of our own choosing is lowered. The caller's is the caller's to mend.
    if not sent.max_output_tokens and (most := re.search(r"max_tokens: \d+ > (\d+)", complaint)):
        yield {"output_tokens": int(most[1])}
    if sent.output_schema_json and re.search(
        r"schema|format|mime|grammar|output_config", complaint
    ):
        # Each model takes its own subset of JSON Schema. The server checks the answer anyway.
        refused = (*quirks.refused_schemas, hash(sent.output_schema_json))
        yield {"refused_schemas": refused[-_SCHEMAS_KEPT:]}


def _about_fields(complaint: str, sent: Prompt) -> Iterator[Lesson]:
    for field, pattern in _OPTIONAL_FIELDS.items():
        if re.search(pattern, complaint):
            yield {"unwanted": [field]}
    if "max_completion_tokens" in complaint:
        yield {"max_tokens_field": "max_tokens"}
    # What a model refuses while it reasons, it may take when it does not.
    when = "never" if sent.reasoning_effort in ("", "none") else "unless_reasoning"
    if "temperature" in complaint and not re.search(r"range|between|than|exceed", complaint):
        yield {"temperature": when}
    if re.search(r"tool.choice|forced tool", complaint):
        yield {"forced_tools": when}


def _about_effort(complaint: str, effort: str, quirks: Quirks) -> Iterator[Lesson]:
    about = (
        r"effort|thinking.?(level|budget)|thinking\.type|budget 0|thinking mode|support thinking"
    )
    names_it = re.search(about, complaint) or f"unsupported value: '{effort}'" in complaint
    # A model that takes tools only without reasoning needs another format, not another effort.
    if not effort or not names_it or re.search(r"function tools|tool.choice", complaint):
        return
    named = set(re.findall(r"[a-z]+", complaint))
    others = tuple(each for each in quirks.efforts if each != effort)
    if offered := tuple(each for each in EFFORTS if each in named and each != effort):
        yield {"efforts": offered if len(offered) > 1 else others}
    elif effort in named or effort == "none":
        yield {"efforts": others}
    elif _NOT_TAKEN.search(complaint):
        yield {"efforts": others if "level" in named else ()}


def _about_images(complaint: str, sent: Prompt) -> Iterator[Lesson]:
    count = sum(
        media.media_type.startswith("image/")
        for message in sent.messages
        for media in message.attachments
    )
    if side := re.search(r"dimensions? exceeds? .{0,60}?(\d{3,5}) pixels", complaint):
        if "many-image" in complaint:
            yield {"many_images": (min(count - 1, 20), int(side[1]))}
        else:
            yield {"image_side": int(side[1])}
    elif size := re.search(r"image exceeds .{0,40}bytes > (\d{6,10}) bytes", complaint):
        yield {"image_bytes": int(size[1]) // 4 * 3}  # The limit is on the base64.
    elif count > 1 and wordings.says_too_many_images(complaint):
        numbers = map(int, re.findall(r"(?<![\w.\[-])\d{1,4}(?![\w\]-]|\.\w)", complaint))
        guess = count - 1 if count <= _FEW_IMAGES else count * 2 // 3
        yield {"most_images": max((n for n in numbers if 0 < n < count), default=guess)}
