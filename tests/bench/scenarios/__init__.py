"""Each scenario is a module whose `measure(stack, load, size)` gives its figures by name.

Its `MOST`, if it has one, holds the highest value that the project accepts for some of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from tests.bench.scenarios import (
    burst,
    cli_flood,
    connections,
    consult,
    cross_replica,
    delivery,
    fairness,
    few_streams,
    first_token,
    growth,
    history,
    interrupt,
    neighbours,
    outage,
    paced,
    priority,
    processes,
    protocols,
    python_tool,
    recovery,
    reports,
    rush,
    sandbox,
    soak,
    start,
    streams,
    subagents,
    takeover,
    throttle,
    throughput,
    timers,
    waiting,
    watchers,
    window,
    workers,
)


def _any(target):
    return True


def _openai_formats(target):
    return target.wire_format in ("openai", "openai-responses")


def _turnkeep(target):
    return target.is_turnkeep


def _replicas(target):
    return target.is_turnkeep and "postgres" in target.stores


@dataclass(frozen=True)
class Scenario:
    module: ModuleType
    suits: Callable  # Whether it can run on a target.
    # These two are the defaults, chosen so that the whole benchmark takes under twenty minutes.
    targets: str
    repeats: int = 1

    @property
    def name(self):
        return self.module.__name__.rpartition(".")[2].replace("_", "-")

    @property
    def summary(self):
        return self.module.__doc__.partition("\n")[0]

    @property
    def most(self):
        return getattr(self.module, "MOST", {})


_ON_RESPONSES = "turnkeep-responses agentic-api"  # The peer's upstream can be nothing else.
_MAIN = f"relay turnkeep {_ON_RESPONSES} agno"
_VARIANTS = "turnkeep-unbatched turnkeep-pg turnkeep-anthropic turnkeep-gemini"
SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario(start, _any, _MAIN, 3),
        Scenario(first_token, _openai_formats, _MAIN, 3),
        Scenario(burst, _any, f"{_MAIN} {_VARIANTS} aegra", 3),
        Scenario(paced, _any, _MAIN, 3),
        Scenario(few_streams, _any, f"turnkeep {_ON_RESPONSES}"),
        Scenario(protocols, _turnkeep, "turnkeep"),
        Scenario(history, _any, "relay turnkeep agentic-api"),
        Scenario(streams, _any, "turnkeep agentic-api"),
        Scenario(waiting, _turnkeep, "turnkeep"),
        Scenario(timers, _turnkeep, "turnkeep turnkeep-pg"),
        Scenario(reports, _turnkeep, "turnkeep turnkeep-pg"),
        Scenario(watchers, _turnkeep, "turnkeep"),
        Scenario(soak, _turnkeep, "turnkeep"),
        Scenario(growth, _turnkeep, "turnkeep"),
        Scenario(recovery, _turnkeep, "turnkeep"),
        Scenario(outage, _turnkeep, "turnkeep"),
        Scenario(throttle, _turnkeep, "turnkeep"),
        Scenario(interrupt, _turnkeep, "turnkeep turnkeep-pg"),
        Scenario(delivery, _turnkeep, "turnkeep turnkeep-pg"),
        Scenario(python_tool, _turnkeep, "turnkeep"),
        Scenario(workers, _turnkeep, "turnkeep"),
        Scenario(subagents, _turnkeep, "turnkeep"),
        Scenario(window, _turnkeep, "turnkeep"),
        Scenario(consult, _turnkeep, "turnkeep"),
        Scenario(sandbox, _turnkeep, "turnkeep"),
        Scenario(cli_flood, _turnkeep, "turnkeep"),
        Scenario(fairness, _turnkeep, "turnkeep"),
        Scenario(priority, _turnkeep, "turnkeep"),
        Scenario(rush, _turnkeep, "turnkeep turnkeep-pg"),
        Scenario(neighbours, _turnkeep, "turnkeep"),
        Scenario(throughput, _replicas, "turnkeep-pg"),
        Scenario(processes, _replicas, "turnkeep-pg"),
        Scenario(takeover, _replicas, "turnkeep-pg"),
        Scenario(cross_replica, _replicas, "turnkeep-pg"),
        Scenario(connections, _replicas, "turnkeep-pg"),
    )
}
