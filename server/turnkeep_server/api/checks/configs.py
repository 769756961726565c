"""Checks an `AgentConfig` on its own. What it names is checked when its message is admitted."""

import json

from turnkeep import v1
from turnkeep_server.api.checks import fields
from turnkeep_server.base import limits
from turnkeep_server.base.errors import invalid, quoted, too_large
from turnkeep_server.models.fitting.options import reserved_option
from turnkeep_server.models.quirks.table import EFFORTS
from turnkeep_server.schemas.checks import check_schema

_LISTS = {
    "tools": limits.TOOLS,
    "require_approval": limits.TOOLS,
    "fallback_models": limits.FALLBACK_MODELS,
}


async def check_config(config: v1.AgentConfig) -> v1.AgentConfig:
    size = config.ByteSize()
    if size > limits.CONFIG_BYTES:
        raise too_large("config", size, limits.CONFIG_BYTES)
    config.DiscardUnknownFields()
    if config.ByteSize() != size:
        text = "has a field that this server does not know; upgrade the server, or leave it unset"
        raise invalid("config", text)

    fields.identifier("config.model", config.model, required=config.HasField("model"))
    if not 0 <= config.temperature <= 2:
        raise invalid("config.temperature", f"must be from 0 to 2, but is {config.temperature}")
    if config.HasField("max_iterations") and not 1 <= config.max_iterations <= limits.ITERATIONS:
        raise invalid("config.max_iterations", f"must be from 1 to {limits.ITERATIONS:,}")
    if config.HasField("max_output_tokens") and config.max_output_tokens < 1:
        raise invalid("config.max_output_tokens", "must be at least 1")
    if config.HasField("reasoning_effort") and config.reasoning_effort not in EFFORTS:
        raise invalid("config.reasoning_effort", f"must be one of {', '.join(EFFORTS)}")
    if config.HasField("approval_timeout"):
        fields.duration("config.approval_timeout", config.approval_timeout)
    if config.outage_timeout.ByteSize():  # 0 does not wait.
        fields.duration("config.outage_timeout", config.outage_timeout)
    await _check_options(config.provider_options_json)
    fields.identifier("config.agent_id", config.agent_id)
    for name, limit in _LISTS.items():
        fields.count(f"config.{name}", len(getattr(config, name)), limit)
        for index, entry in enumerate(getattr(config, name)):
            fields.identifier(f"config.{name}[{index}]", entry, required=True)
    if config.output_schema_json:
        await check_schema(
            config.output_schema_json, "config.output_schema_json", for_arguments=False
        )
    fields.identifier("config.backend", config.backend)
    if config.HasField("workspace"):
        fields.identifier("config.workspace.name", config.workspace.name, required=True)
        fields.identifier("config.workspace.ref", config.workspace.ref)
    _check_budget(config.budget)
    await _check_client_tools(config)
    return config


async def _check_options(text: str) -> None:
    field = "config.provider_options_json"
    await fields.json_text(field, text, limits.PROVIDER_OPTIONS_BYTES)
    if text and not text.lstrip().startswith("{"):
        raise invalid(field, "must be a JSON object")
    if key := reserved_option(json.loads(text or "{}")):
        raise invalid(field, f"may not set {quoted(key)}, which only the server sets")


def _check_budget(budget: v1.Budget) -> None:
    if budget.HasField("max_total_tokens") and budget.max_total_tokens < 1:
        raise invalid("config.budget.max_total_tokens", "must be at least 1")
    if budget.HasField("max_model_calls") and budget.max_model_calls < 1:
        raise invalid("config.budget.max_model_calls", "must be at least 1")
    if budget.HasField("max_duration"):
        fields.duration("config.budget.max_duration", budget.max_duration)
    fields.not_negative("config.budget.max_subagent_calls", budget.max_subagent_calls)


async def _check_client_tools(config: v1.AgentConfig) -> None:
    fields.count("config.client_tools", len(config.client_tools), limits.TOOLS)
    names = set()
    for index, tool in enumerate(config.client_tools):
        place, name = f"config.client_tools[{index}]", tool.name
        if not name.strip() or not name.isprintable() or len(name) > limits.TOOL_NAME_CHARACTERS:
            text = f"must be 1 to {limits.TOOL_NAME_CHARACTERS} printable characters"
            raise invalid(f"{place}.name", text)
        if name in names:
            raise invalid(f"{place}.name", f"two tools are named {quoted(name)}")
        names.add(name)
        fields.identifier(f"{place}.queue", tool.queue)
        if tool.sticky and not tool.queue:
            raise invalid(f"{place}.sticky", "needs a queue, since it chooses among workers")
        if tool.for_user and tool.queue:
            raise invalid(f"{place}.for_user", "goes with no queue, since the user runs the tool")
        if tool.HasField("timeout"):
            fields.duration(f"{place}.timeout", tool.timeout)
        if tool.input_schema_json:
            field = f"{place}.input_schema_json"
            await check_schema(tool.input_schema_json, field, for_arguments=True)
