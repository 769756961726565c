"""The public prices and context windows of known models, which come from genai-prices.

That library takes 25 MiB, so only a child process imports it: `price_export`, which writes out the
lists in the form below. It keeps a copy beside our bytecode, so that later starts need no child.
"""

import asyncio
import contextlib
import functools
import importlib.util
import re
import time
from pathlib import Path

import msgspec
import structlog
from msgspec import Raw, Struct

from turnkeep_server.base.processes.launcher import start_module
from turnkeep_server.config.providers import Price

log = structlog.get_logger()

_EXPORTER = "turnkeep_server.models.price_export"
_EXPORT_SECONDS = 60
_SECONDS_BETWEEN_TRIES = 60
_NAMES_KEPT = 256
_DAY_SECONDS = 86_400
_COMPACT_DATE = re.compile(r"-(20\d\d)([01]\d)([0-3]\d)(?=[-:]|$)")


class Period(Struct, omit_defaults=True):
    price: Price | None  # None if the model is not paid for by the token alone.
    since: float = 0
    hours: tuple[int, int] = (0, _DAY_SECONDS)  # From and to, in seconds after midnight UTC.

    def holds(self, now: float) -> bool:
        (start, end), second = self.hours, now % _DAY_SECONDS
        in_hours = start <= second < end if start <= end else not end <= second < start
        return now >= self.since and in_hours


class KnownModel(Struct, array_like=True):
    context_window: int | None
    periods: list[Period]  # The last one that holds applies, or else the first.

    def price(self, now: float) -> Price | None:
        holding = (period for period in reversed(self.periods) if period.holds(now))
        return next(holding, self.periods[0]).price


class Rule(Struct, array_like=True, gc=False):
    """Says which names, in lower case, stand for a model."""

    test: str
    operand: "str | list[Rule]"

    def matches(self, name: str) -> bool:
        if isinstance(self.operand, list):
            return (any if self.test == "or_" else all)(r.matches(name) for r in self.operand)
        match self.test:
            case "equals":
                return name == self.operand
            case "starts_with":
                return name.startswith(self.operand)
            case "ends_with":
                return name.endswith(self.operand)
            case "contains":
                return self.operand in name
        return re.search(self.operand, name) is not None


class PriceList(Struct):
    models: Raw  # Pairs of a `Rule` and a `KnownModel`, decoded only when a name is looked up.
    fallbacks: list[str]  # The lists of the makers whose models it sells at their prices.


class Export(Struct):
    stamp: list[int]
    lists: dict[str, PriceList]


def stamp() -> list[int]:
    """Changes with the library's data, and with the code that exports it."""
    library = importlib.util.find_spec("genai_prices")
    if library is None or library.origin is None:
        raise OSError("genai-prices is not installed")
    ours = Path(__file__)
    sources = Path(library.origin).with_name("data.py"), ours, ours.with_name("price_export.py")
    return [int(n) for each in map(Path.stat, sources) for n in (each.st_size, each.st_mtime)]


def copy_path() -> Path:
    return Path(importlib.util.cache_from_source(__file__)).with_suffix(".json")


class PriceLists:
    def __init__(self) -> None:
        self._lists: dict[str, PriceList] = {}
        self._loading: asyncio.Task[None] | None = None
        self._next_try = 0.0
        self._find = functools.lru_cache(_NAMES_KEPT)(self._search)

    async def find(self, list_name: str, model: str) -> KnownModel | None:
        """Waits for the lists if they are not yet here, so that no call goes unpriced."""
        if not self._lists:
            await self.load()
        return self._find(list_name, model.lower()) if list_name in self._lists else None

    async def load(self) -> None:
        if self._loading is None or (self._loading.done() and time.monotonic() > self._next_try):
            self._loading = asyncio.create_task(self._load())
        await asyncio.wait([self._loading])  # Which a caller who is cancelled does not cancel.

    async def close(self) -> None:
        if self._loading is not None:
            self._loading.cancel()
            await asyncio.wait([self._loading])

    async def _load(self) -> None:
        try:
            self._lists = (_copy() or await _exported()).lists
        except (OSError, msgspec.DecodeError) as error:
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
            log.error("the built-in prices could not be read", why=str(error) or "timed out")

    def _search(self, list_name: str, model: str) -> KnownModel | None:
        for name in dict.fromkeys([model, _COMPACT_DATE.sub(r"-\1-\2-\3", model)]):
            for each in (list_name, *self._lists[list_name].fallbacks):
                models = self._lists[each].models
                for rule, known in msgspec.json.decode(models, type=list[tuple[Rule, Raw]]):
                    if rule.matches(name):
                        return msgspec.json.decode(known, type=KnownModel)
        return None


def _copy() -> Export | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        export = msgspec.json.decode(copy_path().read_bytes(), type=Export)
        if export.stamp == stamp():
            return export
    return None


async def _exported() -> Export:
    child = start_module(_EXPORTER)
    try:
        async with asyncio.timeout(_EXPORT_SECONDS):
            output, _ = await asyncio.to_thread(child.communicate)
    finally:
        child.kill()
    if child.returncode:
        raise OSError(f"`python -m {_EXPORTER}` ended with status {child.returncode}")
    return msgspec.json.decode(output, type=Export)
