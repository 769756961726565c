"""The names on spans and metrics.

They follow OpenTelemetry's semantic conventions v1.41.0, whose GenAI part is not yet stable.
Those that begin with `turnkeep.` are ours.
"""

from turnkeep import v1

SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"
OTHER = "_OTHER"

INVOKE_AGENT = "invoke_agent"
CHAT = "chat"
EXECUTE_TOOL = "execute_tool"
TAKEOVER = "takeover"
RETRY = "retry"
GUARD = "guard"

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
AGENT = "gen_ai.agent.name"
CONVERSATION = "gen_ai.conversation.id"
MODEL = "gen_ai.request.model"
TEMPERATURE = "gen_ai.request.temperature"
MAX_TOKENS = "gen_ai.request.max_tokens"
STREAM = "gen_ai.request.stream"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHED_TOKENS = "gen_ai.usage.cache_read.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
TOKEN_TYPE = "gen_ai.token.type"
TOOL = "gen_ai.tool.name"
TOOL_CALL_ID = "gen_ai.tool.call.id"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
USER = "user.id"
ERROR_TYPE = "error.type"
RPC_SYSTEM = "rpc.system.name"
RPC_METHOD = "rpc.method"
RPC_STATUS = "rpc.response.status_code"

TURN_ID = "turnkeep.turn.id"
OWNER = "turnkeep.owner"
OUTCOME = "turnkeep.outcome"
COST = "turnkeep.cost.usd"
WAITED = "turnkeep.waited"
RETRIES = "turnkeep.retries"
WORKER = "turnkeep.worker.id"
CAUSE = "turnkeep.cause"
WEBHOOK = "turnkeep.webhook"
GUARD_NAME = "turnkeep.guard.name"
GUARD_STAGE = "turnkeep.guard.on"

OPERATION_DURATION_METRIC = "gen_ai.client.operation.duration"
FIRST_CHUNK_METRIC = "gen_ai.client.operation.time_to_first_chunk"
TOKEN_USAGE_METRIC = "gen_ai.client.token.usage"
RPC_DURATION_METRIC = "rpc.server.call.duration"

# The statuses that count as a gRPC server's own failure.
SERVER_FAULTS = frozenset(
    {"UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"}
)

Attributes = dict[str, str | int | float | bool | tuple[str, ...]]

_PROVIDERS = {"openai-responses": "openai", "gemini": "gcp.gemini"}
_FINISH_REASONS = {
    v1.STOP_REASON_END_TURN: "stop",
    v1.STOP_REASON_TOOL_CALLS: "tool_call",
    v1.STOP_REASON_MAX_TOKENS: "length",
    v1.STOP_REASON_REFUSAL: "content_filter",
}


def provider_and_model(name: str) -> tuple[str, str]:
    """Of a `provider:name`."""
    prefix, _, model = name.partition(":")
    return _PROVIDERS.get(prefix, prefix), model


def finish_reason(reason: v1.StopReason.ValueType) -> str:
    return _FINISH_REASONS.get(reason, "error")


def error_type(reason: v1.ErrorReason.ValueType) -> str:
    return v1.ErrorReason.Name(reason).removeprefix("ERROR_REASON_")


def usage(used: v1.Usage) -> Attributes:
    attributes: Attributes = {INPUT_TOKENS: used.input_tokens, OUTPUT_TOKENS: used.output_tokens}
    if used.cached_input_tokens:
        attributes[CACHED_TOKENS] = used.cached_input_tokens
    if used.reasoning_tokens:
        attributes[REASONING_TOKENS] = used.reasoning_tokens
    if used.HasField("cost_micros"):
        attributes[COST] = used.cost_micros / 1e6
    return attributes
