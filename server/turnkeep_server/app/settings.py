"""All that a reload can change, as one object that is replaced whole."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from turnkeep_server.api.access.allowance import Allowances
from turnkeep_server.api.access.tokens import Tokens
from turnkeep_server.api.checks.named_agents import check_at_start
from turnkeep_server.config.agents import agents_from, needs_default_model
from turnkeep_server.config.owners import OwnersLimits
from turnkeep_server.config.reloading import check_reloadable
from turnkeep_server.config.schema import Config
from turnkeep_server.runners.config_checks import ConfigChecker


@dataclass(frozen=True)
class Settings:
    """Parts are given functions that read the current one, and keep nothing from it."""

    config: Config
    checker: ConfigChecker  # With the agents and the models.
    tokens: Tokens | None
    allowances: Allowances
    limits: OwnersLimits

    @classmethod
    def of(cls, config: Config, checker: ConfigChecker, tokens: Tokens | None) -> "Settings":
        return cls(
            config, checker, tokens, Allowances(config, checker.agents), OwnersLimits(config)
        )

    async def reloaded(self, config: Config, environ: Mapping[str, str], now: int) -> "Settings":
        """Checks the configuration as start-up does, or raises `SetupError`. It changes nothing."""
        check_reloadable(self.config, config)
        tokens = self.tokens.reloaded(config.auth, environ) if self.tokens and config.auth else None
        models = self.checker.models.reloaded(config, environ, now)
        if needs_default_model(config):
            models.check_default()
        checker = replace(self.checker.using(agents_from(config, models.default)), models=models)
        await check_at_start(checker)
        return Settings.of(config, checker, tokens)
