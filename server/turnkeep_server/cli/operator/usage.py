"""`turnkeep usage`: the ledger's sums as a table, CSV or JSON lines."""

import csv
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from decimal import Decimal

from turnkeep import v1
from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.text import Page, one_line, print_json

_COUNTS = ("turns", "calls", "unpriced_calls")
_AMOUNTS = (
    *("input_tokens", "cached_input_tokens", "cache_write_tokens"),
    *("output_tokens", "reasoning_tokens", "web_searches"),
)
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # The same four in full width, too.


def report_usage(sessions: Sessions, flags: Namespace) -> None:
    if flags.csv and flags.json:
        raise SetupError("give only one of --csv and --json")
    rows, groups = list(_rows(sessions, flags)), list(dict.fromkeys(flags.by))
    if flags.json:
        print_json(rows)
    elif flags.csv:
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow([*map(_as_text, groups), *_COUNTS, *_AMOUNTS, "cost_usd"])
        writer.writerows(_csv_row(row, groups) for row in rows)
    else:
        names = [name if ":" in name else name.upper() for name in groups]
        headings = (*names, "TURNS", "CALLS", "TOKENS IN", "TOKENS OUT", "COST")
        Page(sys.stdout).table(headings, (_table_row(row, groups) for row in rows))


def _rows(sessions: Sessions, flags: Namespace) -> Iterator[v1.UsageRow]:
    request = v1.GetUsageRequest(
        start_time=flags.since, end_time=flags.until, group_by=flags.by, owner=flags.owner
    )
    while True:
        page = sessions.call(sessions.stub.GetUsage, request)
        yield from page.rows
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _table_row(row: v1.UsageRow, groups: Sequence[str]) -> list[str]:
    numbers = (row.turns, row.calls, row.usage.input_tokens, row.usage.output_tokens)
    cost = wording.cost(row.usage)
    if cost and row.unpriced_calls:
        cost += f" and {row.unpriced_calls:,} unpriced"
    return [*(row.keys[name] for name in groups), *(f"{n:,}" for n in numbers), cost or "unpriced"]


def _csv_row(row: v1.UsageRow, groups: Sequence[str]) -> list[object]:
    usage = row.usage
    return [
        *(_as_text(row.keys[name]) for name in groups),
        *(getattr(row, name) for name in _COUNTS),
        *(getattr(usage, name) for name in _AMOUNTS),
        Decimal(usage.cost_micros).scaleb(-6) if usage.HasField("cost_micros") else "unpriced",
    ]


def _as_text(cell: str) -> str:
    """A spreadsheet runs a formula even in quotes, but not after an apostrophe."""
    cell = one_line(cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
