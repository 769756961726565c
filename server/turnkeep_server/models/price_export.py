"""A program that writes out the data that is bundled with genai-prices, for `price_lists`.

It never starts the library's updater, so nothing is fetched.
"""

import calendar
import contextlib
import os
import sys
from datetime import time

import msgspec
from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from turnkeep_server.config.providers import Price, Tier
from turnkeep_server.models import price_lists
from turnkeep_server.models.price_lists import Export, KnownModel, Period, PriceList, Rule

_SMALLEST_WINDOW = 1000
_NOT_COUNTED = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")


def export() -> bytes:
    lists = {}
    for provider in get_snapshot().providers:
        models = [(_rule(model.match), _known(model)) for model in provider.models]
        fallbacks = provider.fallback_model_providers or []
        lists[provider.id] = PriceList(msgspec.Raw(msgspec.json.encode(models)), fallbacks)
    return msgspec.json.encode(Export(price_lists.stamp(), lists))


def _rule(clause: types.MatchLogic) -> Rule:
    ((test, operand),) = vars(clause).items()
    if isinstance(operand, list):
        return Rule(test, [_rule(each) for each in operand])
    return Rule(test, operand if test == "regex" else operand.lower())


def _known(model: types.ModelInfo) -> KnownModel:
    prices = model.prices
    periods = []
    for each in prices if isinstance(prices, list) else [types.ConditionalPrice(prices=prices)]:
        period = Period(_price(each.prices, is_free=model.id.endswith(":free")))
        match each.constraint:
            case types.StartDateConstraint(start_date=day):
                period.since = calendar.timegm(day.timetuple())
            case types.TimeOfDateConstraint(start_time=start, end_time=end):
                period.hours = _second_of_day(start), _second_of_day(end)
        periods.append(period)
    window = model.context_window
    return KnownModel(
        window if window and window >= _SMALLEST_WINDOW else None, periods or [Period(None)]
    )


def _second_of_day(moment: time) -> int:
    offset = moment.utcoffset()
    seconds = moment.hour * 3600 + moment.minute * 60 + moment.second
    return (seconds - (int(offset.total_seconds()) if offset else 0)) % 86_400


def _price(listed: types.ModelPrice, is_free: bool) -> Price | None:
    """An entry with no rates may be a router, which costs what it routes to: that is no price."""
    given = {key: value for key, value in vars(listed).items() if value is not None}
    if not (is_free or "input_mtok" in given) or given.keys() & _NOT_COUNTED:
        return None

    def rate(key: str, tokens: int, otherwise: float) -> float:
        value = given.get(key, otherwise)
        if isinstance(value, types.TieredPrices):
            passed = [tier.price for tier in value.tiers if tokens > tier.start]
            return float(passed[-1] if passed else value.base)
        return float(value)

    def rates(tokens: int) -> dict[str, float]:
        plain = rate("input_mtok", tokens, 0)
        write = rate("cache_write_mtok", tokens, plain)
        return {
            "input": plain,
            "output": rate("output_mtok", tokens, 0),
            "cached_input": rate("cache_read_mtok", tokens, plain),
            "cache_write": write,
            "cache_write_1h": rate("cache_write_1h_mtok", tokens, write),
        }

    tiered = [value for value in given.values() if isinstance(value, types.TieredPrices)]
    starts = sorted({tier.start for value in tiered for tier in value.tiers})
    tiers = tuple(Tier(above=start, **rates(start + 1)) for start in starts)
    return Price(web_search=rate("web_searches_kcount", 0, 0), tiers=tiers, **rates(0))


def main() -> None:
    output = export()
    path = price_lists.copy_path()
    partial = path.with_suffix(f".{os.getpid()}")
    with contextlib.suppress(OSError):  # As with bytecode, the folder may not be ours to write.
        path.parent.mkdir(exist_ok=True)
        partial.write_bytes(output)
        partial.replace(path)
    sys.stdout.buffer.write(output)


if __name__ == "__main__":
    main()
