"""Finds the model that a `provider:name` stands for."""

import copy
import functools
from collections.abc import Mapping
from weakref import WeakValueDictionary

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, SetupError, quoted
from turnkeep_server.config.agents import default_model
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.schema import Config
from turnkeep_server.models.clouds.identity import Identity
from turnkeep_server.models.figures import Figures
from turnkeep_server.models.gate import Gate
from turnkeep_server.models.hosted import HostedModel
from turnkeep_server.models.hosts import HOSTS
from turnkeep_server.models.local import DEFAULT_MODEL, LocalModels, embedded
from turnkeep_server.models.model import Model, Prompt, Rebuilt
from turnkeep_server.models.price_lists import PriceLists
from turnkeep_server.models.prices import Priced
from turnkeep_server.models.provider import Provider, load_provider
from turnkeep_server.models.retry import Health, Retrying
from turnkeep_server.models.transport import Connections
from turnkeep_server.models.user_keys import FetchKey, KeyRecords, WithUsersKey
from turnkeep_server.stored.v1.record_pb2 import Sent

_LOCAL = "local"
_MODELS_KEPT = 256


class Models:
    def __init__(
        self, config: Config, environ: Mapping[str, str], keys: Mapping[str, FetchKey] | None = None
    ) -> None:
        """`keys` has the function of each provider with `api_key_from`."""
        self._keys, self._key_records = keys or {}, KeyRecords()
        self._local_default = _local_name(_default(config))
        self._local = LocalModels(config.local, self._local_default)
        self._connections, self._lists = Connections(), PriceLists()
        self._health = WeakValueDictionary[tuple[str, str], Health]()  # By credential and model.
        self._identities: set[Identity] = set()
        self._providers: dict[str, Provider] = {}
        self._gates: dict[tuple[str, int], Gate] = {}  # By prefix and size.
        # By prefix: when a reload removed it, and the last `Models` that had it.
        self._removed: dict[str, tuple[int, Models]] = {}
        self._read_providers(config, environ)

    def reloaded(self, config: Config, environ: Mapping[str, str], now: int) -> "Models":
        """One with other providers. It shares this one's connections, so close only one of them."""
        new = copy.copy(self)
        new._read_providers(config, environ)
        gone = dict.fromkeys(self._providers, (now, self)) | self._removed
        new._removed = {name: last for name, last in gone.items() if name not in new._providers}
        return new

    def for_turn(self, name: str, start_time: int) -> "Models":
        """A turn that had started when its provider was removed goes on with it."""
        time, last = self._removed.get(name.partition(":")[0], (0, self))
        return last if start_time <= time else self

    def _read_providers(self, config: Config, environ: Mapping[str, str]) -> None:
        self.default = _default(config)
        self.figures = Figures(config.providers, self._lists)
        self._hosted = functools.lru_cache(_MODELS_KEPT)(self._make_hosted)
        earlier, self._providers = (
            self._providers,
            {
                prefix: load_provider(prefix, section, environ)
                for prefix, section in config.providers.items()
            },
        )
        # A stray variable of a provider that the operator never named must not stop the server.
        self._unusable: dict[str, str] = {}
        for prefix in HOSTS.keys() - self._providers.keys():
            try:
                self._providers[prefix] = load_provider(prefix, ProviderConfig(), environ)
            except SetupError as error:
                self._unusable[prefix] = str(error)
        for prefix, provider in self._providers.items():
            if provider.identity is not None:
                if (old := earlier.get(prefix)) and old.config == provider.config:
                    self._providers[prefix] = old  # It has signed in already.
                else:
                    self._identities.add(provider.identity)

    def check(self, name: str) -> None:
        """Raises `Refusal` unless the model can be called."""
        prefix, _, rest = name.partition(":")
        if prefix == _LOCAL:
            self._local.check(rest)
        else:
            self._provider(name)

    def get(self, name: str) -> Model:
        prefix, _, rest = name.partition(":")
        return self._local.get(rest) if prefix == _LOCAL else self._hosted(name)

    async def rebuilt(self, name: str, prompt: Prompt, sent: Sent) -> Rebuilt:
        prefix, _, rest = name.partition(":")
        if prefix == _LOCAL:
            return embedded.rebuilt(prompt, sent)
        hosted = HostedModel(name, self._provider(name).for_model(rest), self._connections)
        return await hosted.rebuilt(prompt, sent)

    async def start(self) -> None:
        """Makes the default model ready, or raises `SetupError`."""
        if self._local_default is not None:
            await self._local.load(self._local_default)
        else:
            self.check_default()

    def check_default(self) -> None:
        try:
            self.check(self.default)
        except Refusal as refusal:
            cause = str(refusal).removeprefix(f"{refusal.field}: ")
            raise SetupError(f"The default model cannot be used: {cause}") from None

    async def close(self) -> None:
        for identity in self._identities:
            identity.close()
        await self.figures.lists.close()
        await self._connections.close()
        await self._local.close()

    def _make_hosted(self, name: str) -> Model:
        provider = self._provider(name)
        prefix, _, rest = name.partition(":")
        hosted = HostedModel(name, provider.for_model(rest), self._connections)
        most = provider.config.max_concurrent
        gate = self._gates.setdefault((prefix, most), Gate(most)) if most else None
        model: Model
        if provider.config.api_key_from:
            model = WithUsersKey(hosted, self._keys[prefix], self._key_records, gate)
        else:
            health = self._health.setdefault(
                (provider.credential_id, rest), Health(provider.address, provider.config)
            )
            model = Retrying(hosted, provider.config, health, gate)
        return Priced(model, functools.partial(self.figures.price, name))

    def _provider(self, name: str) -> Provider:
        prefix, _, rest = name.partition(":")
        if prefix in self._unusable:
            raise Refusal(v1.ERROR_REASON_PROVIDER_NOT_CONFIGURED, self._unusable[prefix])
        provider = self._providers.get(prefix)
        if provider is None or not rest.strip() or not rest.isprintable():
            known = ", ".join(sorted([*self._providers, *self._unusable, _LOCAL]))
            message = f"{quoted(name)} is not `provider:name` with one of these providers: {known}"
            raise Refusal(v1.ERROR_REASON_UNKNOWN_MODEL, message, field="config.model")
        if provider.lacks_key:
            message = f"{quoted(name)} needs a key: set {provider.key_variable} on the server"
            raise Refusal(v1.ERROR_REASON_PROVIDER_NOT_CONFIGURED, message)
        return provider


def _default(config: Config) -> str:
    return default_model(config) or f"{_LOCAL}:{DEFAULT_MODEL}"


def _local_name(model: str) -> str | None:
    prefix, _, name = model.partition(":")
    return name if prefix == _LOCAL else None
