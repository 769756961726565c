"""What each model and host takes, as data. The wire formats name no model and no host."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, Literal

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

When = Literal["always", "unless_reasoning", "never"]


@dataclass(frozen=True, slots=True)
class Quirks:
    """The defaults describe a model of which nothing is known."""

    efforts: tuple[str, ...] = EFFORTS  # Empty if it takes no effort at all.
    reasons_by_default: bool = False
    thinks_by_budget: bool = False  # It is given a number of tokens in place of an effort.
    thinking_off: str = "disabled"
    temperature: When = "always"
    forced_tools: When = "always"
    output_tokens: int | None = None  # The most that it can write.
    max_tokens_field: str = "max_tokens"

    output_format: Literal["json_schema", "json_object"] = "json_schema"
    # Many servers constrain every token to the schema, so that their models could call no tool.
    schema_with_tools: bool = False
    refused_schemas: tuple[int, ...] = ()  # Their hashes.
    most_tools: int | None = None
    search: Literal["tool", "openrouter", "option", "none"] = "tool"
    bills_each_search: bool = True  # Or else once for a reply, however often it searched.

    most_images: int | None = None
    image_side: int | None = None  # In pixels.
    many_images: tuple[int, int] | None = None  # Past this many images, this side applies.
    image_bytes: int | None = None

    roles_alternate: bool = False
    short_call_ids: bool = False
    reasoning_on_calls: bool = False  # A message with calls needs `reasoning_content`, if empty.
    signed_calls: bool = True
    system_as_input: bool = False
    cache_marks: bool = False  # Chat Completions: the cache works only where it is marked.
    # Fields that a request can do without, and that this model or host does not take.
    unwanted: frozenset[str] = frozenset()

    def takes(self, field: str) -> bool:
        return field not in self.unwanted

    def changed(self, changes: dict[str, Any]) -> "Quirks":
        """`unwanted` adds to the fields that are unwanted already, and `wanted` takes from them."""
        changes = dict(changes)
        unwanted = self.unwanted.union(changes.pop("unwanted", ()))
        unwanted = unwanted.difference(changes.pop("wanted", ()))
        return dataclasses.replace(self, unwanted=unwanted, **changes)


@dataclass(frozen=True, slots=True)
class _Where:
    """`model` is searched for in the name, and `host` is the provider's prefix or its host."""

    model: str = ""
    since: float = 0  # The version in the model's name.
    host: str = ".*"
    format: str = ".*"


_VERSION = re.compile(r"(?:claude-(?:[a-z]+-)?|gpt-|gemini-)(\d)(?!\d)(?:[-.](\d)(?!\d))?")
_CHAT = "openai"
_GPT = r"(^|[/:.])(gpt-\d|o\d(-|$))"
_MISTRAL = r"mi[sx]tral|(mini|code|dev|magi)stral|(pix|vox)tral"
_AT_OPENAI = r"(.*\.)?api\.openai\.com|.*\.openai\.azure\.com"
_AT_DEEPSEEK = r"deepseek|api\.deepseek\.com"
_AT_OPENROUTER = r"openrouter|(.*\.)?openrouter\.ai"
_AT_VERTEX = r"vertex.*|.*aiplatform\..*googleapis\.com|.*aiplatform\.googleapis\.com"

_LOW_TO_HIGH = ("low", "medium", "high")
_LOW_TO_XHIGH = (*_LOW_TO_HIGH, "xhigh")
_LOW_TO_MAX = (*_LOW_TO_XHIGH, "max")
_OPENAIS_OWN = {
    "max_tokens_field": "max_completion_tokens",
    "schema_with_tools": True,
    "wanted": ["prompt_cache_key"],
}
_ALWAYS_REASONS = {"efforts": _LOW_TO_MAX, "reasons_by_default": True}
_DEEPSEEKS_OWN = {
    "reasoning_on_calls": True,
    "forced_tools": "unless_reasoning",
    "output_format": "json_object",
}

# Every row that matches applies, and a later row overrides an earlier one.
_TABLE: tuple[tuple[_Where, dict[str, Any]], ...] = (
    # Each format's usual server.
    (_Where(format=_CHAT), {"search": "none", "unwanted": ["prompt_cache_key"]}),
    (_Where(format="anthropic"), {"thinks_by_budget": True}),
    (_Where(format="gemini"), {"schema_with_tools": True, "efforts": ("minimal", *_LOW_TO_HIGH)}),
    (_Where(format="gemini"), {"unwanted": ["streamFunctionCallArguments"]}),
    # OpenAI.
    (_Where(host=_AT_OPENAI), _OPENAIS_OWN),
    (_Where(r"^(ft:)?(gpt-|o)\d"), _OPENAIS_OWN),
    (_Where(host=_AT_OPENAI, format=_CHAT), {"most_tools": 128}),
    (_Where(_GPT, format=_CHAT), {"most_tools": 128}),
    (_Where(_GPT), {"temperature": "unless_reasoning", "reasons_by_default": True}),
    (_Where(_GPT), {"efforts": _LOW_TO_HIGH}),
    (_Where("gpt-", 5), {"efforts": ("minimal", *_LOW_TO_HIGH)}),
    (_Where("gpt-", 5.1), {"efforts": ("none", *_LOW_TO_HIGH), "reasons_by_default": False}),
    (_Where("gpt-", 5.2), {"efforts": ("none", *_LOW_TO_XHIGH)}),
    (_Where("gpt-", 5.5), {"reasons_by_default": True}),
    (_Where("gpt-", 5.6, format="openai-responses"), {"efforts": ("none", *_LOW_TO_MAX)}),
    (_Where(r"gpt-(6-astra|6\.1-sol)"), _ALWAYS_REASONS),
    (_Where("gpt-", 6.2), {**_ALWAYS_REASONS, "system_as_input": True}),
    (_Where(r"gpt-(6-astra|6\.1-sol)", format=_CHAT), {"efforts": _LOW_TO_XHIGH}),
    (_Where("gpt-", 6.2, format=_CHAT), {"efforts": _LOW_TO_XHIGH}),
    (_Where(r"gpt-5(\.1)?-codex"), {"efforts": _LOW_TO_HIGH, "reasons_by_default": True}),
    (_Where("gpt-5-pro"), {"efforts": ("high",)}),
    (_Where(r"gpt-5\.\d-pro"), {**_ALWAYS_REASONS, "efforts": ("medium", "high", "xhigh")}),
    (_Where(r"gpt-5\.\d-chat"), {**_ALWAYS_REASONS, "efforts": ("medium",)}),
    (_Where("gpt-([34]|5-chat)"), {"efforts": (), "temperature": "always"}),
    (_Where("gpt-[34]"), {"unwanted": ["include"]}),
    (_Where("gpt-.*-search", format=_CHAT), {"search": "option"}),
    # Anthropic.
    (_Where("claude"), {"image_side": 8000, "many_images": (20, 2000)}),
    (_Where(r"claude-\D*$"), {"thinks_by_budget": False}),
    (_Where("claude", 4.5), {"output_tokens": 64_000}),
    (_Where("claude", 4.6), {"output_tokens": 128_000, "thinks_by_budget": False}),
    (_Where("claude", 4.6), {"efforts": ("none", *_LOW_TO_HIGH, "max")}),
    (_Where("claude", 4.7), {"efforts": ("none", *_LOW_TO_MAX), "temperature": "never"}),
    (_Where("claude-(opus|sonnet)", 5.5), {**_ALWAYS_REASONS, "forced_tools": "never"}),
    (_Where("claude-sonnet-5[-.]5"), {"efforts": ("none", *_LOW_TO_MAX)}),
    (_Where("claude-sonnet-5[-.]5"), {"thinking_off": "between_tools"}),
    (_Where("claude-(fable|mythos)"), {**_ALWAYS_REASONS, "temperature": "never"}),
    (_Where("claude-(fable|mythos)", 5.1), {"forced_tools": "never"}),
    (_Where(host=r"bedrock.*", format="anthropic"), {"search": "none"}),
    # Google.
    (_Where("gemini-", 2.5), {"reasons_by_default": True}),
    (_Where("gemini-", 3.7), {"efforts": _LOW_TO_HIGH}),
    (_Where("gemini-.*pro"), {"efforts": _LOW_TO_HIGH}),
    (_Where("gemini-3-pro"), {"efforts": ("low", "high")}),
    (_Where("gemini-4-(hydrogen|neon)"), {"efforts": _LOW_TO_XHIGH}),
    (_Where("gemini-helium"), {"efforts": ("minimal", *_LOW_TO_XHIGH)}),
    (_Where("gemma-4", format="gemini"), {"efforts": ("minimal", "high")}),
    (_Where(r"gemini-[12]\."), {"efforts": (), "thinks_by_budget": True, "signed_calls": False}),
    (_Where(r"gemini-[12]\."), {"schema_with_tools": False, "bills_each_search": False}),
    (_Where(r"gemini-[12]\."), {"unwanted": ["includeServerSideToolInvocations"]}),
    (_Where(r"gemini-2\.5"), {"efforts": EFFORTS}),
    (_Where(r"gemini-2\.5-pro"), {"efforts": EFFORTS[1:]}),
    (_Where(host=_AT_VERTEX), {"unwanted": ["includeServerSideToolInvocations"]}),
    (_Where("gemini-", 3, host=_AT_VERTEX), {"wanted": ["streamFunctionCallArguments"]}),
    # Others.
    (_Where(_MISTRAL, format=_CHAT), {"short_call_ids": True, "roles_alternate": True}),
    (_Where(_MISTRAL), {"max_tokens_field": "max_tokens", "unwanted": ["prompt_cache_key"]}),
    (_Where(host=r"mistral|api\.mistral\.ai"), {"short_call_ids": True}),
    (_Where(host=_AT_DEEPSEEK, format=_CHAT), _DEEPSEEKS_OWN),
    (_Where(r"^deepseek-(reasoner|flash|v[4-9])", format=_CHAT), _DEEPSEEKS_OWN),
    (_Where(r"^deepseek-(reasoner|flash|v[4-9])"), {"reasons_by_default": True}),
    (_Where("^deepseek-reasoner"), {"forced_tools": "never"}),
    (_Where(host=_AT_OPENROUTER, format=_CHAT), {"search": "openrouter"}),
    (_Where("claude", host=_AT_OPENROUTER), {"cache_marks": True}),
    (_Where("^anthropic/claude"), {"cache_marks": True}),
)


def quirks_of(full_name: str, host: str, wire_format: str) -> Quirks:
    prefix, _, model = full_name.lower().partition(":")
    found = _VERSION.search(model)
    version = float(f"{found[1]}.{found[2] or 0}") if found else 0
    quirks = Quirks()
    for where, changes in _TABLE:
        if (
            version >= where.since
            and re.search(where.model, model)
            and re.fullmatch(where.format, wire_format)
            and (re.fullmatch(where.host, prefix) or re.fullmatch(where.host, host))
        ):
            quirks = quirks.changed(changes)
    return quirks
