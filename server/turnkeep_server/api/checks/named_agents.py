"""Checks the operator's named agents, as a request's config is checked."""

import asyncio

import structlog

from turnkeep import v1
from turnkeep_server.api.checks.configs import check_config
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.runners.config_checks import ConfigChecker

log = structlog.get_logger()

# An agent that fails its check for one of these may work later, and others work now.
_MAY_MEND = (
    v1.ERROR_REASON_TOOLS_UNAVAILABLE,
    v1.ERROR_REASON_BACKEND_UNAVAILABLE,
    v1.ERROR_REASON_BACKEND_AUTHENTICATION,
    v1.ERROR_REASON_WORKSPACE_UNAVAILABLE,
)


async def check_named_agent(name: str, checker: ConfigChecker) -> None:
    """As if a request had sent its config, and then named it."""
    config = await check_config(checker.agents.named[name].config)
    await checker.check(v1.AgentConfig(agent_id=name, require_approval=config.require_approval))


async def check_at_start(checker: ConfigChecker) -> None:
    """Raises `SetupError`. They are checked side by side, since each may wait for a program."""

    async def check(name: str) -> None:
        try:
            await check_named_agent(name, checker)
        except Refusal as refusal:
            key = f"agents.{name}{refusal.field.removeprefix('config')}"
            if refusal.reason not in _MAY_MEND:
                raise SetupError(f"{key}: {refusal.whole_problem}") from None
            log.warning("an agent cannot run yet", agent=name, why=refusal.whole_problem)

    for failure in await asyncio.gather(*map(check, checker.agents.named), return_exceptions=True):
        if failure is not None:
            raise failure
