"""Tells what a provider's complaint is about. Each function takes its words in lower case."""

import re

_THROTTLED = re.compile(
    r"rate.?limit(ed|.{0,30}(exceed|reach|hit))|(exceed|reach|hit).{0,40}rate.?limit|throttl(ed|ing)"
    r"|too many (concurrent )?requests|\btp[md]\b|tokens, please wait"
    r"|(tokens?|requests)( \w+)?(.(per|an?|each|in the last).| ?/ ?)(sec|min|hour|day)"
    r"|(daily|hourly) (\w+ ){0,2}(limit|quota)"
)
_BUSY = re.compile(r"overloaded|context (deadline|cancel)")  # Go's words for a time-out.
_TOOLS = re.compile(
    r"\b(tools?|functions?|schema|property)\b(?! result)|function_?declarations|tool_use\b"
)

_OVERFLOW_CODE = re.compile(
    r"context_(length|window)_exceeded|exceed_context_size|prompt_too_long|max_prompt_tokens"
    r"|max_tokens must be at least 1, got -"  # What was left of the window after the prompt.
)
_OUTPUT_LIMIT = re.compile(
    r"max_?(completion|output|new)?_?tokens|(completion|output|response) (token|length)"
    r"|for the (output|completion)|max-tokens|invalid max tokens|tokens you requested|num_predict"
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
    r"|\b(prompt|input|messages|request)\b[^.:\[]{0,60}"
    r"(\d tokens[^.]{0,40}(exceeds|more than|but only)|exceeds the limit of [\d,]+ tokens)"
    r"|\d tokens,? but (the|your) (prompt|input)"
)
_INPUT = re.compile(
    r"\b(prompts?|inputs?|context|messages?|conversation|history|request|sequence|tokens?)\b"
    r"|(prompt|input)_tokens"
)
_TEXT_MEASURE = re.compile(r"token|length|characters")
_MEASURE = re.compile(rf"{_TEXT_MEASURE.pattern}|context|\bsize\b|\blong(er)?\b|too (large|big)")
_EXCESS = re.compile(
    r"exceed|surpass|too (long|large|big|many)|(greater|longer|larger|more) than|\d\)? ?>"
    r"|\b(over|above|beyond) (the\b|its\b|this\b|your\b|\d)|(limit|maximum|max)( is| of|:)? \d"
    r"|must (have|be) (less|fewer) than|(up to|at most) \d|limit reached"
)
_ANOTHER_FIELD = re.compile(
    r"call_id|[._]id\b|\bname\b|'user'|metadata|cache_key|\bstop|budget_|thinking|temperature|top_[pk]"
)

_COUNT = r"(\d+|one|a single|two|three|four|five|six|eight|ten|twenty)"
_TOO_MANY_IMAGES = re.compile(
    r"too (many (input )?image|much media)|(number|count) of (input )?images|image count"
    r"|(images?|data-uri) per |multiple images|\b(images? limit|max(imum)?.images)"
    r"|(at most|up to|more than|max(imum)?( of)?|limit(ed)? (of|to)|only( supports?)?|accepts)"
    rf" {_COUNT} (input )?(image|picture)"
    rf"|\b{_COUNT} images\b.{{0,40}}(limit|max|allowed|permitted|exceed|at most|only)"
)
_MEDIUM_FIELD = re.compile(
    r"\b(image_url|input_image|input_file|file_data|inline_?data|invalid_image\w*|image_parse_error"
    r"|(image|document|pdf)\.source|image/(png|jpeg|gif|webp)|application/pdf)\b"
    r"|not (a )?multi-?modal|(tag|type|variant) .(image|document|file)\W"
)
# A word of the sentence: not in quotes, nor part of a name or an address.
_MEDIUM = r"(?<![\w/.'\"`-])(?<!json )(?<!empty )(images?|pdfs?|documents?|vision)(?![\w/'\"`-])"
_SEE_THE_MANUAL = re.compile(r"\b(see|refer to) (the|this|our) (\w+ )?documents?\b")
_TROUBLE = (
    r"(process|decod|support|valid|corrupt|exceed|large|small|size|format|pages|dimension|read"
    r"|pars|load|allowed|accept|protected|encrypted|empty|match|malformed|truncated|broken|bad"
    r"|cannot)"
)
_MEDIUM_IN_TROUBLE = re.compile(
    rf"{_MEDIUM}[^.;]{{0,50}}{_TROUBLE}|{_TROUBLE}[^.;]{{0,30}}{_MEDIUM}"
)

_ROLE_ORDER = re.compile(
    r"unexpected role|must (alternate|take turns)|(successive|consecutive) .{0,30}(messages|turns)"
    r"|alternat\w+ (between|roles|user|order)|roles? .{0,30}alternat|expected last role"
    r"|messages in a row|(message|role) order"
    r"|\b(user|assistant)\b.{0,40}(follow|after).{0,20}\btool\b"
)


def says_throttled(words: str) -> bool:
    return bool(_THROTTLED.search(words)) and not _TOOLS.search(words)


def says_overflow(words: str, *, is_refusal: bool) -> bool:
    """Whether the prompt is over a limit of length, which compacting it would cure.

    A server's own failure may also speak of a request that is too long, and mean its time.
    """
    if _OVERFLOW_CODE.search(words):
        return True
    if _BUSY.search(words) or (_OUTPUT_LIMIT.search(words) and not _COUNTS_THE_INPUT.search(words)):
        return False
    if _PLAINLY_OVERFLOW.search(words):
        return True
    if _TOOLS.search(words) or _ANOTHER_FIELD.search(words) or blames_an_attachment(words):
        return False
    measure = _MEASURE if is_refusal else _TEXT_MEASURE
    return all(pattern.search(words) for pattern in (_INPUT, measure, _EXCESS))


def says_too_many_images(words: str) -> bool:
    return bool(_TOO_MANY_IMAGES.search(words))


def blames_an_attachment(words: str) -> bool:
    if _TOOLS.search(words):  # Their names and arguments often hold these very words.
        return False
    words = _SEE_THE_MANUAL.sub("", words)
    return any(p.search(words) for p in (_MEDIUM_FIELD, _MEDIUM_IN_TROUBLE, _TOO_MANY_IMAGES))


def blames_the_order_of_roles(words: str) -> bool:
    return bool(_ROLE_ORDER.search(words))
