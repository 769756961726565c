"""The supervisor's port for Prometheus, where a scrape asks every child and gives the totals."""

import asyncio
from collections.abc import Callable, Hashable, Iterable

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.processes.child import Child
from turnkeep_server.cli.processes.link import Scrape
from turnkeep_server.telemetry.scraping import ScrapePort, process_registry
from turnkeep_server.telemetry.totals import Totals

ANSWER_SECONDS = 3.0


class SummedMetrics:
    def __init__(self, children: Callable[[], list[Child]], restarts: Callable[[], int]) -> None:
        self._children, self._restarts = children, restarts
        self._loop = asyncio.get_running_loop()
        self._own = process_registry()
        self._totals = Totals()
        self._one_at_a_time = asyncio.Lock()  # Or an older value could follow a newer one.

    def open_port(self, host: str, port: int) -> ScrapePort:
        registry = CollectorRegistry()
        registry.register(self)
        return ScrapePort(host, port, registry)

    def collect(self) -> Iterable[Metric]:
        """The port's threads call this."""
        return asyncio.run_coroutine_threadsafe(self._add_up(), self._loop).result()

    async def _add_up(self) -> list[Metric]:
        async with self._one_at_a_time:
            children = self._children()
            answers = await asyncio.gather(*map(_scrape, children))
            scrapes: dict[Hashable, Iterable[Metric]] = dict(zip(children, answers, strict=True))
            totals = self._totals.add_up(scrapes | {self: self._own.collect()})
        serving = sum(child.is_serving for child in children)
        return [
            *totals,
            GaugeMetricFamily("turnkeep_processes", "Processes that are serving", serving),
            CounterMetricFamily(
                "turnkeep_process_restarts", "Processes started again", self._restarts()
            ),
        ]


async def _scrape(child: Child) -> list[Metric]:
    if not child.is_serving:
        return []
    try:
        families: list[Metric] = await asyncio.wait_for(child.ask(Scrape()), ANSWER_SECONDS)
    except (SetupError, TimeoutError):
        return []
    return families
