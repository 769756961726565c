"""Which settings a running server can take from an edited file."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.schema import Config


def check_reloadable(running: Config, edited: Config) -> None:
    """Half an edit could be unsafe, as a new agent without its new guard would be."""
    if keys := list(_differences(_fixed(running), _fixed(edited), "")):
        raise SetupError(f"a restart is needed to change {', '.join(keys)}")


def _fixed(config: Config) -> Config:
    """All but what a reload changes. A provider's function is imported only at start-up."""
    return replace(
        config,
        default_agent=None,
        agents={},
        providers={
            name: ProviderConfig(api_key_from=each.api_key_from, folder=each.folder)
            for name, each in config.providers.items()
            if each.api_key_from
        },
        owners={},
        limits=Config().limits,
        auth=config.auth and replace(config.auth, tokens=(), allow=()),
        server=replace(config.server, model=None),
    )


def _differences(old: object, new: object, key: str) -> Iterator[str]:
    """Only the keys, since a value may be a secret."""
    if isinstance(old, msgspec.Struct) and isinstance(new, msgspec.Struct):
        old, new = msgspec.structs.asdict(old), msgspec.structs.asdict(new)
    if isinstance(old, dict) and isinstance(new, dict):
        if key == "guards" and old == new and list(old) != list(new):
            yield "the order of the guards"
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key
