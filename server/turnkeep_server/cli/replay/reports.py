"""Shows old beside new: for people, as JSON lines, and as JUnit XML."""

import io
import shutil
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from itertools import zip_longest
from xml.etree import ElementTree

from rich.cells import chop_cells, set_cell_size

from turnkeep import v1
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.text import Page, brief, json_line, one_line
from turnkeep_server.cli.replay.checks import call_text
from turnkeep_server.cli.replay.outcomes import COMPLETED, Comparison, Finding, Outcome

_ANSWER_CHARACTERS = 2_000  # JSON has the whole answer.
_LABEL = len("  version ")
_WIDTH = 120  # Where there is no terminal.


def show(turns: Sequence[Comparison], page: Page, *, quiet: bool) -> None:
    width = shutil.get_terminal_size((_WIDTH, 0)).columns
    for turn in turns:
        if not (quiet and turn.verdict == "passed"):
            _show_turn(turn, page, width)
            page.line()
    # Sums over different turns would not compare, so old ones count only if they all have figures.
    pairs = [(turn.old, turn.new) for turn in turns if turn.new]
    if pairs:
        old, new = zip(*pairs, strict=True)
        columns = {"OLD": old, "NEW": new}
        if judgements := tuple(each for turn in turns for each in turn.judgements):
            columns["JUDGE"] = judgements
        rows = ((name, *map(figure, columns.values())) for name, figure in _FIGURES.items())
        page.table(("TOTAL", *columns), rows)


def summary(turns: Sequence[Comparison]) -> str:
    return wording.tally(Counter(turn.verdict for turn in turns))


def _show_turn(turn: Comparison, page: Page, width: int) -> None:
    page.line(f"{turn.verdict.upper()} {turn.name}", "  ")
    page.quote(turn.message[:_ANSWER_CHARACTERS], "  ")
    if turn.new:
        half = max((width - _LABEL - len("|  | ")) // 2, 12)
        for label, old, new in _rows(turn.old, turn.new):
            lines = zip_longest(_wrapped(old, half), _wrapped(new, half), fillvalue="")
            for number, (left, right) in enumerate(lines):
                start = f"  {'' if number else label}".ljust(_LABEL)
                page.line(f"{start}| {set_cell_size(left, half)} | {right}".rstrip(), "  ")
        # Outside the columns, which on a narrow terminal would break an id in two.
        sides = (("old", turn.old.session_id), ("new", turn.new.session_id))
        page.line("  " + ", ".join(f"{side} {id_}" for side, id_ in sides if id_), "  ")
    for words in _notes(turn):
        page.line(f"  {words}", "  ")


def _rows(old: Outcome, new: Outcome) -> Iterator[tuple[str, str, str]]:
    def answer(side: Outcome) -> str:
        text = side.answer or ""
        return text[:_ANSWER_CHARACTERS] + ("…" if len(text) > _ANSWER_CHARACTERS else "")

    def tools(side: Outcome) -> str:
        return "\n".join(("diverged: " if c.diverged else "") + call_text(c) for c in side.calls)

    yield "", "OLD", "NEW"
    for label, name in (("model", "model"), ("version", "agent_version"), ("ending", "ending")):
        if (was := getattr(old, name)) != (now := getattr(new, name)) and was:
            yield label, was, now
    if old.ending == new.ending != COMPLETED:
        yield "ending", old.ending, new.ending
    yield "answer", answer(old), answer(new)
    yield "tools", tools(old) or "none", tools(new) or "none"
    for name, figure in _FIGURES.items():
        yield name, figure([old]), figure([new])


def _wrapped(text: str, width: int) -> list[str]:
    paragraphs = (one_line(line.expandtabs(4)) for line in text.replace("\r", "").split("\n"))
    lines = (line for each in paragraphs for line in textwrap.wrap(each, width) or [""])
    return [piece for line in lines for piece in chop_cells(line, width) or [""]] if text else ["-"]


def _tokens(sides: Sequence[Outcome]) -> str:
    if any(each.input_tokens is None for each in sides):
        return ""
    sent = sum(each.input_tokens or 0 for each in sides)
    return f"{sent:,} in, {sum(each.output_tokens or 0 for each in sides):,} out"


def _cost(sides: Sequence[Outcome]) -> str:
    priced = [each.cost_micros for each in sides if each.cost_micros is not None]
    if any(each.input_tokens is None and each.cost_micros is None for each in sides):
        return ""
    if not priced:
        return "unpriced"
    total, unpriced = wording.cost(v1.Usage(cost_micros=sum(priced))), len(sides) - len(priced)
    return f"{total} and {unpriced:,} unpriced" if unpriced else total


def _time(sides: Sequence[Outcome]) -> str:
    if any(each.model_seconds is None for each in sides):
        return ""
    return f"{sum(each.model_seconds or 0 for each in sides):,.2f} s"


_FIGURES: dict[str, Callable[[Sequence[Outcome]], str]] = {
    "tokens": _tokens,
    "cost": _cost,
    "time": _time,
}


def _notes(turn: Comparison) -> list[str]:
    """All that went wrong, and each judgement, since a reader may disagree with it."""
    shown = (each for each in turn.findings if not each.passed or each.judged_by)
    return [*filter(None, [turn.skipped, turn.error]), *map(_finding_text, shown)]


def _finding_text(finding: Finding) -> str:
    word = {True: "passed", False: "failed", None: "could not check"}[finding.passed]
    check = f"a model's judgement ({finding.judged_by})" if finding.judged_by else finding.check
    return f"{word} {check}: {brief(finding.detail, _ANSWER_CHARACTERS)}"


def json_lines(turns: Sequence[Comparison]) -> Iterator[str]:
    for turn in turns:
        yield json_line({"name": turn.name, "verdict": turn.verdict} | asdict(turn))


def junit(turns: Sequence[Comparison], suite_name: str) -> bytes:
    """All text passes `one_line` or a `Page`, which escape what XML cannot hold."""
    counts, suite_name = Counter(turn.verdict for turn in turns), one_line(suite_name)
    totals = {
        "tests": str(len(turns)),
        "failures": str(counts["regressed"]),
        "errors": str(counts["error"]),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(
        root, "testsuite", totals, name=suite_name, skipped=str(counts["skipped"])
    )
    for turn in turns:
        seconds = (turn.new and turn.new.model_seconds) or 0
        case = ElementTree.SubElement(
            suite, "testcase", name=one_line(turn.name), classname=suite_name, time=f"{seconds:.3f}"
        )
        text = io.StringIO()
        _show_turn(turn, Page(text), _WIDTH)
        tag = {"passed": "system-out", "regressed": "failure"}.get(turn.verdict, turn.verdict)
        detail = ElementTree.SubElement(case, tag)
        detail.text = "\n".join(map(one_line, text.getvalue().split("\n")))
        if turn.verdict != "passed":
            detail.set("message", one_line("; ".join(_notes(turn))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
