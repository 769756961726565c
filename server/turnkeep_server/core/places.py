"""Takes the server's paths and hosts out of a program's error, so that an owner may read it."""

import re

_WORD = r"""[^\s'"`()<>\[\],;]"""
_PLACES = (
    (rf"\b[a-zA-Z][\w+]{{0,30}}://(?:\[[\w:.%]+\])?{_WORD}*", "[address]"),
    (r"""(?<=['"`])~?/[^'"`\n]{1,1000}(?=['"`])""", "[path]"),  # In quotes, it may hold spaces.
    # One slash within a word is more often a media type or a model's name.
    (rf"(?<!{_WORD})(?:[~.]{{0,2}}/{_WORD}+|(?={_WORD}*(?:[=:]/|/[^/\s]*/)){_WORD}+)", "[path]"),
    (r"(?<![\w.-])[\w.-]+@[a-zA-Z][\w.-]*", "[host]"),
    (r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b", "[host]"),
    (
        r"(?i)(?<![\w:])\[?(?=[\da-f:]*::|(?:[\da-f]+:){7})[\da-f:]{3,}(?:\]:\d+|\])?(?!\w)",
        "[host]",
    ),
    (r"(?<![\w.-])(?:[\w-]+\.)+[a-zA-Z][\w-]+(?::\d+)?", "[name]"),  # A host's, or a file's.
    (r"(?<![\w.-])(?:[a-zA-Z][\w-]*(?::\d{2,5}\b| port \d+)|localhost\b)", "[host]"),
    (r"""(?i)\b(host(?:name)?[:=] ?['"]?|hostname |ENOTFOUND |EAI_AGAIN )[\w-]+""", r"\1[host]"),
)
_CHARACTERS = 1500


def without_places(text: str) -> str:
    """Goes by shape, and errs toward hiding. Take secrets out first: this may split one."""
    text = text[:_CHARACTERS]
    for pattern, mark in _PLACES:
        text = re.sub(pattern, mark, text)
    return text
