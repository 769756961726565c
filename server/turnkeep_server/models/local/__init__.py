"""Embedded models, which run on this machine and need no key."""

import importlib.util
from collections.abc import Mapping

from turnkeep import v1
from turnkeep_server.base.errors import Refusal, SetupError, quoted
from turnkeep_server.config.schema import LocalConfig
from turnkeep_server.models.local.embedded import EmbeddedModel
from turnkeep_server.models.model import Model, ModelError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_NOT_INSTALLED = (
    'the embedded model is not installed. Run `pip install ".[local]"` in your clone of turnkeep,'
    " or use a hosted model: set OPENAI_API_KEY and pass `--model openai:MODEL`"
)


class LocalModels:
    """The models that the operator has named. A name is what follows `local:`."""

    def __init__(self, config: LocalConfig, default: str | None) -> None:
        sources: Mapping[str, str] = ({default: default} if default else {}) | config.models
        self._models = {name: EmbeddedModel(name, source) for name, source in sources.items()}
        self._is_installed = bool(sources) and all(
            importlib.util.find_spec(package) for package in ("mistralrs", "huggingface_hub")
        )

    def check(self, name: str) -> None:
        if name not in self._models:
            named = ", ".join(f"local:{known}" for known in self._models) or "none"
            message = (
                f"the server has no embedded model {quoted(name)} (it has {named});"
                " its operator can add one under [local.models] in turnkeep.toml"
            )
            raise Refusal(v1.ERROR_REASON_UNKNOWN_MODEL, message, field="config.model")
        if not self._is_installed:
            raise Refusal(v1.ERROR_REASON_PROVIDER_NOT_CONFIGURED, _NOT_INSTALLED)

    def get(self, name: str) -> Model:
        """The model loads at its first call, unless `load` came first."""
        self.check(name)
        return self._models[name]

    async def load(self, name: str) -> None:
        try:
            self.check(name)
            await self._models[name].load()
        except (Refusal, ModelError) as error:
            raise SetupError(f"{error}: {error.detail}".removesuffix(": ")) from None

    async def close(self) -> None:
        for model in self._models.values():
            await model.close()
