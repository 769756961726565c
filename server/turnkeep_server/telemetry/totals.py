"""Adds up the metrics of several processes, so that they read as those of one server."""

import copy
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.samples import Sample

_CUMULATIVE = ("counter", "histogram")
# Any other gauge takes the highest value. Either each process reports the whole cluster's, or, as
# with open files, the limit is on each process.
_GAUGES: dict[str, Callable[[float, float], float]] = {
    "turnkeep_turns_running": operator.add,
    "process_resident_memory_bytes": operator.add,
    "process_virtual_memory_bytes": operator.add,
    "process_start_time_seconds": min,
}
_LABEL_OF_ONE_PROCESS = "service_instance_id"


class _Series(NamedTuple):
    family: str
    name: str
    labels: tuple[tuple[str, str], ...]


class Totals:
    """A count only ever gains what each process has added to its own, so no restart lowers it."""

    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}
        self._counts: dict[_Series, float] = {}
        self._counted: dict[Hashable, dict[_Series, float]] = {}  # Each process's share so far.

    def add_up(self, scrapes: Mapping[Hashable, Iterable[Metric]]) -> list[Metric]:
        """Give it every process that lives, with no metrics for one that has not answered."""
        self._counted = {process: self._counted.get(process, {}) for process in scrapes}
        gauges: dict[_Series, float] = {}
        for process, families in scrapes.items():
            for family in families:
                self._families[family.name] = family
                for sample in family.samples:
                    series, value = _series(family, sample), sample.value
                    if family.type in _CUMULATIVE:
                        self._count(self._counted[process], series, value)
                    elif series in gauges:
                        gauges[series] = _GAUGES.get(family.name, max)(gauges[series], value)
                    else:
                        gauges[series] = value
        return self._as_families(self._counts | gauges)

    def _count(self, counted: dict[_Series, float], series: _Series, value: float) -> None:
        self._counts[series] = self._counts.get(series, 0) + (value - counted.get(series, 0))
        counted[series] = value

    def _as_families(self, values: Mapping[_Series, float]) -> list[Metric]:
        families: dict[str, Metric] = {}
        for series, value in values.items():
            if series.family not in families:
                families[series.family] = copy.copy(self._families[series.family])
                families[series.family].samples = []
            families[series.family].add_sample(series.name, dict(series.labels), value)
        return list(families.values())


def _series(family: Metric, sample: Sample) -> _Series:
    # An empty label is no label. The exporter adds one as soon as another series has that label.
    labels = [
        (name, value)
        for name, value in sample.labels.items()
        if value and name != _LABEL_OF_ONE_PROCESS
    ]
    return _Series(family.name, sample.name, tuple(sorted(labels)))
