"""The built-in prices and windows, and what a call costs."""

import asyncio
import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from turnkeep import v1
from turnkeep_server.config.providers import Price, ProviderConfig, Tier
from turnkeep_server.models import price_lists
from turnkeep_server.models.figures import Figures
from turnkeep_server.models.prices import cost_of

PLAIN = Price(input=2, output=10)
WHOLE = Price(
    input=2,
    output=10,
    cached_input=0.5,
    cache_write=3,
    cache_write_1h=5,
    web_search=10,
    tiers=(Tier(above=2000, input=8, output=30), Tier(above=1000, input=4, output=20)),
)


@pytest.mark.parametrize(
    ("price", "usage", "for_an_hour", "micros"),
    [
        (PLAIN, {"cached_input_tokens": 400}, 0, 2000 + 100),
        (PLAIN, {"cache_write_tokens": 400}, 100, 600 * 2 + 300 * 2.5 + 100 * 4 + 100),
        (PLAIN, {"web_searches": 2}, 0, 2000 + 100),
        (WHOLE, {"cached_input_tokens": 500, "cache_write_tokens": 400}, 100, 1850 + 100),
        (WHOLE, {"cached_input_tokens": 5000, "cache_write_tokens": 5000}, 5000, 500 + 100),
        (WHOLE, {"web_searches": 2}, 0, 2000 + 100 + 20_000),
        (WHOLE, {"input_tokens": 1001}, 0, 4004 + 200),
        (WHOLE, {"input_tokens": 2001}, 0, 16_008 + 300),
    ],
)
def test_each_part_of_a_call_has_its_rate(price, usage, for_an_hour, micros):
    usage = v1.Usage(**{"input_tokens": 1000, "output_tokens": 10} | usage)
    assert cost_of(usage, price, for_an_hour) == micros


async def test_costs_and_windows_are_those_of_the_library():
    lists, rng, compared = price_lists.PriceLists(), random.Random(1), 0
    odd_names = ["GPT-5.2-20251211", "claude-opus-4-5@20251101", "us.anthropic.claude-sonnet-5"]
    for provider in get_snapshot().providers:
        ids = [model.id for model in provider.models]
        for name in [*rng.sample(ids, min(len(ids), 25)), *odd_names, "no-such-model"]:
            known = await lists.find(provider.id, name)
            theirs = provider.find_model(name, all_providers=get_snapshot().providers)
            assert (known is None) == (theirs is None), (provider.id, name)
            now = rng.uniform(1.75e9, 1.81e9)
            if known is None or (price := known.price(now)) is None:
                continue
            sent = rng.choice([1000, 200_000, 200_001, 300_000])
            counts = {"input_tokens": sent, "output_tokens": 70, "cache_write_tokens": 300}
            usage = v1.Usage(cached_input_tokens=200, web_searches=2, **counts)
            expected = genai_prices.calc_price(
                genai_prices.Usage(
                    cache_read_tokens=200, cache_write_1h_tokens=100, web_searches=2, **counts
                ),
                name,
                provider_id=provider.id,
                genai_request_timestamp=datetime.fromtimestamp(now, UTC),
            )
            micros = pytest.approx(float(expected.total_price) * 1e6, abs=1)
            assert cost_of(usage, price, 100) == micros, (provider.id, name)
            assert known.context_window in (theirs.context_window, None)
            compared += 1
    assert compared > 500


async def test_figures_go_by_prefix_and_name_and_the_operators_win():
    sonnet, url = "claude-sonnet-4-5", "http://127.0.0.1:1"
    own = {"prices": {"claude-opus-4-5": PLAIN}, "context_windows": {"claude-opus-4-5": 5000}}
    figures = Figures(
        {
            "anthropic": ProviderConfig(base_url=url, **own),
            "second": ProviderConfig(format="anthropic"),
            "like": ProviderConfig(kind="anthropic", base_url=url),
            "gateway": ProviderConfig(format="anthropic", base_url=url),
        }
    )
    for prefix in ("anthropic", "second", "like", "vertex", "azure"):
        assert (await figures.price(f"{prefix}:{sonnet}")).input == 3
        assert await figures.context_window(f"{prefix}:{sonnet}") == 200_000
    for name in (f"gateway:{sonnet}", f"ollama:{sonnet}", "openrouter:openrouter/auto", "openai:x"):
        assert await figures.price(name) is None
    assert await figures.price("anthropic:claude-opus-4-5") == Price(2, 10, web_search=10)
    assert await figures.context_window("anthropic:claude-opus-4-5") == 5000

    assert (await figures.price(f"anthropic:{sonnet}")).tiers
    for name in (sonnet, f"anthropic/{sonnet}"):
        price = await figures.price_by_name(name)
        assert (price.input, price.tiers) == (3, ())
    assert await figures.price_by_name("claude-opus-4-5") == PLAIN
    assert await figures.price_by_name("") is None


@pytest.fixture
def children(monkeypatch):
    started, start = [], price_lists.start_module
    monkeypatch.setattr(
        price_lists, "start_module", lambda module: started.append(start(module)) or started[-1]
    )
    return started


async def test_one_child_serves_all_who_wait_and_later_starts_need_none(
    children, monkeypatch, tmp_path
):
    with monkeypatch.context() as damaged:
        (tmp_path / "copy").write_text('{"stamp": [1], "lists": {}}')
        damaged.setattr(price_lists, "copy_path", lambda: tmp_path / "copy")
        lists = price_lists.PriceLists()
        impatient, *others = (asyncio.create_task(lists.find("openai", "gpt-5")) for _ in range(5))
        await asyncio.sleep(0)
        impatient.cancel()
        assert all(await asyncio.gather(*others))
    assert await price_lists.PriceLists().find("openai", "gpt-5")
    assert [child.returncode for child in children] == [0]


async def test_a_failed_export_is_logged_and_not_repeated_at_once(
    children, monkeypatch, tmp_path, server_log
):
    monkeypatch.setattr(price_lists, "copy_path", lambda: tmp_path / "none")
    monkeypatch.setattr(price_lists, "_EXPORTER", "no_such_module")
    lists = price_lists.PriceLists()
    assert [await lists.find("openai", "gpt-5") for _ in range(2)] == [None, None]
    assert len(children) == 1
    assert "ended with status 1" in server_log.pop()["why"]
