"""Tells what a provider's complaint is about. Each function takes its words in lower case."""

import re

_THROTTLED = re.compile(
    r"rate.?limit(ed|.{0,30}(exceed|reach|hit))|(exceed|reach|hit).{0,40}rate.?limit|throttl(ed|ing)"
    r"|too many requests|tokens.(per|a|/).?(sec|min|hour|day)|\btp[md]\b|tokens, please wait"
)
_TOOLS = re.compile(
    r"\b(tools?|functions?|schema|property)\b(?! result)|function_?declarations|tool_use\b"
)

_OVERFLOW_CODE = re.compile(
    r"context_(length|window)_exceeded|exceed_context_size|prompt_too_long|max_prompt_tokens"
)
_OUTPUT_LIMIT = re.compile(
    r"max_?(completion|output|new)?_?tokens|(completion|output) (token|length)"
    r"|for the (output|completion)"
)
# A validator's "Invalid input" or "Input should be" is about a field's value, not the prompt.
_COUNTS_THE_INPUT = re.compile(
    r"(?<!invalid )\b(inputs?|prompt|messages)(_tokens)?\b(?! should|['\"]:| validation)"
)
_PLAINLY_OVERFLOW = re.compile(
    r"\b(prompt|input|conversation|context)( is| was)? too (long|lengthy|large|big)"
    r"|max(imum|\.)? (allowed )?(context|prompt|input|model) (length|limit|size|window|tokens)"
    r"|(exceed|(greater|longer|larger) than|fit in).{0,40}context.(window|size|length|limit)"
    r"|context.(window|size|length|limit).{0,30}(exceed|overflow|reached|full|only \d)"
    r"|reduce the length of the (messages|prompt|input)|too many (\w+ )?tokens"
    r"|current length is \d+ while limit is|configured context size|tokens \+ .?max_new_tokens"
    r"|range of input length|token limit (exceeded|reached)|number of tokens allowed"
    r"|context overflow|\b(prompt|input) exceeds (the |its )?(model's )?(limit|maximum)"
    r"|\b(prompt|input)\b[^.:\[]{0,40}(exceeds the token|\d tokens\W+(more|over|which exceeds))"
)
_INPUT = re.compile(
    r"\b(prompts?|inputs?|context|messages?|conversation|history|request|sequence|tokens?)\b"
)
_MEASURE = re.compile(r"token|length|context|characters|\bsize\b|\blong(er)?\b|too (large|big)")
_EXCESS = re.compile(
    r"exceed|surpass|too (long|large|big|many)|(greater|longer|larger|more) than|\d ?> ?\d"
    r"|\b(over|above|beyond) (the|its|this|your)\b|(limit|maximum|max)( is| of|:)? \d|at most \d"
    r"|must (have|be) (less|fewer) than|up to \d"
)
_ANOTHER_FIELD = re.compile(
    r"call_id|[._]id\b|\bname\b|'user'|metadata|cache_key|\bstop|budget_|thinking|temperature|top_[pk]"
)

_TOO_MANY_IMAGES = re.compile(
    r"too (many images|much media)|(number|count) of (input )?images|image count|images? per "
    r"|(at most|up to|more than|max(imum)?( of)?|limit(ed)? (of|to)|only( supports?)?)"
    r" (\d+|one|a single) (input )?image|multiple images"
    r"|\b\d+ images\b.{0,40}(limit|max|allowed|exceed)|\b(images? limit|max(imum)?.images)"
)
_MEDIUM_FIELD = re.compile(
    r"\b(image_url|input_image|input_file|file_data|inline_?data|invalid_image\w*|image_parse_error"
    r"|(image|document|pdf)\.source|image/(png|jpeg|gif|webp)|application/pdf)\b"
    r"|not (a )?multi-?modal|(tag|type|variant) .(image|document|file)\W"
)
# A word of the sentence: not in quotes, nor part of a name or an address.
_MEDIUM = r"(?<![\w/.'\"`-])(?<!json )(?<!empty )(images?|pdfs?|documents?|vision)(?![\w/'\"`-])"
_TROUBLE = (
    r"(process|decod|support|valid|corrupt|exceed|large|small|size|format|pages|dimension|read"
    r"|pars|load|allowed|accept|protected|encrypted|empty|match|malformed|truncated|broken|bad"
    r"|cannot)"
)
_MEDIUM_IN_TROUBLE = re.compile(
    rf"{_MEDIUM}[^.;]{{0,50}}{_TROUBLE}|{_TROUBLE}[^.;]{{0,30}}{_MEDIUM}"
)

_ROLE_ORDER = re.compile(
    r"unexpected role|must alternate|(successive|consecutive) .{0,30}messages"
    r"|alternat\w+ (between|roles|user)|roles? .{0,30}alternat|expected last role"
)


def says_throttled(words: str) -> bool:
    return bool(_THROTTLED.search(words)) and not _TOOLS.search(words)


def says_overflow(words: str) -> bool:
    """Whether the prompt is over a limit of length, which compacting it would cure."""
    if _OVERFLOW_CODE.search(words):
        return True
    if _OUTPUT_LIMIT.search(words) and not _COUNTS_THE_INPUT.search(words):
        return False
    if _PLAINLY_OVERFLOW.search(words):
        return True
    if _TOOLS.search(words) or _ANOTHER_FIELD.search(words) or blames_an_attachment(words):
        return False
    return all(pattern.search(words) for pattern in (_INPUT, _MEASURE, _EXCESS))


def says_too_many_images(words: str) -> bool:
    return bool(_TOO_MANY_IMAGES.search(words))


def blames_an_attachment(words: str) -> bool:
    if _TOOLS.search(words):  # Their names and arguments often hold these very words.
        return False
    return any(p.search(words) for p in (_MEDIUM_FIELD, _MEDIUM_IN_TROUBLE, _TOO_MANY_IMAGES))


def blames_the_order_of_roles(words: str) -> bool:
    return bool(_ROLE_ORDER.search(words))
