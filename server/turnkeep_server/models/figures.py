"""A model's price and context window: the operator's figure, or else the public one."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from turnkeep_server.config.providers import Price, ProviderConfig
from turnkeep_server.models.price_lists import KnownModel, PriceLists
from turnkeep_server.models.prices import FREE
from turnkeep_server.models.provider import price_list_of

_NO_SECTION = ProviderConfig()
_MAKERS = ("anthropic", "openai", "google", "x-ai", "deepseek", "mistral")


class Figures:
    def __init__(
        self, sections: Mapping[str, ProviderConfig], lists: PriceLists | None = None
    ) -> None:
        self._sections = sections
        self.lists = lists or PriceLists()

    async def context_window(self, name: str) -> int | None:
        prefix, _, model = name.partition(":")
        if window := self._section(prefix).context_windows.get(model):
            return window
        known = await self._known(prefix, model)
        return known.context_window if known else None

    async def price(self, name: str) -> Price | None:
        prefix, _, model = name.partition(":")
        if prefix == "local":
            return FREE
        known = await self._known(prefix, model)
        public = known.price(time.time()) if known else None
        own = self._section(prefix).prices.get(model)
        if own and public and own.web_search is None:
            return replace(own, web_search=public.web_search)
        return own or public

    async def price_by_name(self, model: str) -> Price | None:
        """For an agent CLI's model, named alone or as `provider/name`.

        It has no tiers: they go by one call's prompt, and a CLI may report the sum of many.
        """
        own = (section.prices.get(model) for section in self._sections.values())
        price = next(filter(None, own), None)
        prefix, slash, rest = model.partition("/")
        if price is None and slash and prefix != "local":
            price = await self.price(f"{prefix}:{rest}")
        elif price is None and model:
            for maker in _MAKERS:
                if known := await self.lists.find(maker, model):
                    price = known.price(time.time())
                    break
        return price and replace(price, tiers=())

    def _section(self, prefix: str) -> ProviderConfig:
        return self._sections.get(prefix, _NO_SECTION)

    async def _known(self, prefix: str, model: str) -> KnownModel | None:
        price_list = price_list_of(prefix, self._section(prefix))
        if not price_list or prefix == "local":
            return None
        return await self.lists.find(price_list, model.removeprefix("models/"))
