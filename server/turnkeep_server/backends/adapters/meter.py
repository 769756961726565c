"""Turns the running totals that a CLI gives for its whole session into what each report adds."""

import contextlib
import json

from turnkeep_server.backends.backend import Question
from turnkeep_server.base.folders import UntrustedFolder

_FILE = "meter.json"


class Meter:
    """Keeps the last totals in the session's folder, since each turn is a new process."""

    def __init__(self, question: Question) -> None:
        self._files = UntrustedFolder(question.state)
        self._readings: dict[str, int] = {}
        if question.resume:
            with contextlib.suppress(ValueError):
                self._readings = json.loads(self._files.read(_FILE) or b"{}")

    def last(self, name: str) -> int:
        return self._readings.get(name, 0)

    def added(self, name: str, total: int) -> int:
        """What a total adds to the last one. One that has fallen began again, so all is new."""
        before = self.last(name)
        self._readings[name] = total
        self._files.write(_FILE, json.dumps(self._readings).encode())
        return total - before if total >= before else total

    def added_cost(self, total_usd: float) -> int:
        """In millionths of a dollar."""
        return self.added("cost", round(total_usd * 1e6))

    def restart(self) -> None:
        self._readings.clear()
