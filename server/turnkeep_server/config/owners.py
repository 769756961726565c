"""Each owner's limits: its own, or else everyone's, or else the defaults."""

from msgspec.structs import asdict, replace

from turnkeep_server.base.limits import MIB
from turnkeep_server.config.schema import Config, LimitsConfig

_DEFAULTS = LimitsConfig(
    max_queued_turns=100_000,
    user_max_running_turns=4,
    user_tokens_per_day=1_000_000,
    user_bytes_per_day=256 * MIB,
    user_max_sessions=10_000,
    user_requests_per_second=20,
    user_max_open_calls=32,
)
# With auth there may be many owners, and none may take the whole server.
_WITH_AUTH = replace(_DEFAULTS, max_running_turns=256, max_open_streams=10_000)


class OwnersLimits:
    def __init__(self, config: Config) -> None:
        self.anyones = limits_of(config, None)
        self._own = {owner: limits_of(config, owner) for owner in config.owners}
        running = ((owner, each.max_running_turns) for owner, each in self._own.items())
        self.max_running = {owner: most for owner, most in running if most}

    def of(self, owner: str) -> LimitsConfig:
        return self._own.get(owner, self.anyones)


def limits_of(config: Config, owner: str | None) -> LimitsConfig:
    """None stands for any owner that has no section of its own."""
    layers = [_DEFAULTS if config.auth is None else _WITH_AUTH, config.limits]
    if owner is not None and owner in config.owners:
        layers.append(config.owners[owner].limits)
    return LimitsConfig(
        **{
            key: value
            for each in layers
            for key, value in asdict(each).items()
            if value is not None
        }
    )
