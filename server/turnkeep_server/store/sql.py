"""What the SQL that suits both stores is written and run with."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

# Runs SQL that names tables as `$schema.turns` and values as `$1`.
Fetch = Callable[..., Awaitable[Sequence[Any]]]


class Values(list[object]):
    """A statement's values, gathered while it is written."""

    def mark(self, value: object) -> str:
        self.append(value)
        return f"${len(self)}"
