"""What a replay must pass. All but the judge's checks are made here, with no model."""

import copy
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import regex

from turnkeep_server.base import limits
from turnkeep_server.base.errors import quoted
from turnkeep_server.cli.functions import load_function
from turnkeep_server.cli.output.text import brief
from turnkeep_server.cli.replay.cases import Expect, Json, Texts, ToolsCheck, as_text
from turnkeep_server.cli.replay.outcomes import COMPLETED, Call, Comparison, Finding, Outcome
from turnkeep_server.config.decode import BadValue
from turnkeep_server.schemas.full import adapt_validator, problem_with

Check = Callable[[Comparison, Outcome], Finding]


@dataclass(frozen=True)
class Checks:
    tools: ToolsCheck | None = None
    local: tuple[Check, ...] = ()
    judged: tuple[str, ...] = ()

    def __add__(self, later: "Checks") -> "Checks":
        return Checks(
            later.tools or self.tools, self.local + later.local, self.judged + later.judged
        )

    def findings(self, turn: Comparison, new: Outcome) -> list[Finding]:
        checks = [_ending, *self.local]
        if self.tools != "any":
            checks.insert(1, partial(_tools, self.tools or "same"))
        return [check(turn, new) for check in checks]


def checks_of(expect: Expect, folder: Path) -> Checks:
    """Raises `BadValue` for one that cannot be made, before a model's time is spent."""
    local: list[Check] = [
        partial(_pattern, key, _compiled(key, each))
        for key in ("pattern", "not_pattern")
        for each in _listed(key, getattr(expect, key))
    ]
    if expect.schema is not None:
        local.append(partial(_schema, _schema_text(expect.schema, folder)))
    for reference in _listed("python", expect.python):
        local.append(partial(_python, reference, _function(reference, folder)))
    return Checks(expect.tools, tuple(local), _listed("judge", expect.judge))


def _listed(key: str, texts: Texts) -> tuple[str, ...]:
    listed = (texts,) if isinstance(texts, str) else texts
    if not all(listed):
        raise BadValue(key, "is empty, so it would check nothing")
    return listed


def _ending(turn: Comparison, new: Outcome) -> Finding:
    passed = new.ending in (COMPLETED, turn.old.ending)
    return Finding("ending", passed, "" if passed else new.ending)


def _tools(kind: ToolsCheck, turn: Comparison, new: Outcome) -> Finding:
    """The server has matched the arguments, so only the names are left to count."""
    old_names, new_names = ([call.tool for call in each.calls] for each in (turn.old, new))
    if kind == "names":
        added = _beyond(new_names, old_names)
        missing = _beyond(old_names, new_names)
    else:
        added = [call_text(call) for call in new.calls if call.diverged]
        missing = _beyond(old_names, (call.tool for call in new.calls if not call.diverged))
    problems = [f"called {each}, which was not recorded" for each in added]
    problems += [f"did not make the recorded call to {each}" for each in missing]
    if not problems and kind == "ordered" and old_names != new_names:
        problems = [f"the order was {', '.join(new_names)}"]
    return Finding("tools", not problems, "; ".join(problems))


def _beyond(names: Iterable[str], others: Iterable[str]) -> list[str]:
    return list((Counter(names) - Counter(others)).elements())


def call_text(call: Call) -> str:
    return brief(f"{call.tool} {as_text(call.arguments)}".rstrip(), 200)


def _compiled(key: str, pattern: str) -> regex.Pattern[str]:
    if "\b" in pattern:
        raise BadValue(
            key, "in double quotes, \\b is a backspace; put the pattern in single quotes"
        )
    try:
        return regex.compile(pattern)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise BadValue(key, f"{quoted(pattern)} is not a regular expression: {error}") from None


def _pattern(key: str, pattern: regex.Pattern[str], _: Comparison, new: Outcome) -> Finding:
    try:
        found = pattern.search(new.answer or "", timeout=limits.PATTERN_SECONDS)
    except TimeoutError:
        return Finding(key, None, f"the search for {pattern.pattern} took too long")
    if found:
        detail = f"the answer has {quoted(found[0])}, which matches {pattern.pattern}"
        return Finding(key, key == "pattern", detail)
    return Finding(key, key != "pattern", f"nothing in the answer matches {pattern.pattern}")


def _schema_text(schema: Json, folder: Path) -> str:
    try:
        text = (
            (folder / schema).read_text("utf-8-sig") if isinstance(schema, str) else as_text(schema)
        )
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise BadValue("schema", f"cannot read the file {quoted(str(schema))}: {cause}") from None
    adapt_validator()
    if problem := problem_with(text, None, for_arguments=False):
        raise BadValue("schema", problem)
    return text


def _schema(schema_text: str, _: Comparison, new: Outcome) -> Finding:
    problem = problem_with(schema_text, new.answer or "", for_arguments=False)
    return Finding("schema", problem is None, problem or "")


def _function(reference: str, folder: Path) -> Callable[[Comparison], object]:
    try:
        with redirect_stdout(sys.stderr):
            function: Callable[[Comparison], object] = load_function(reference, folder)
    except (Exception, SystemExit) as error:
        raise BadValue("python", f"{reference}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise BadValue("python", f"{reference} is not a function")
    return function


def _python(
    reference: str, function: Callable[[Comparison], object], turn: Comparison, _: Outcome
) -> Finding:
    try:
        with redirect_stdout(sys.stderr):
            returned = function(copy.deepcopy(turn))
    except AssertionError as error:
        return Finding("python", False, f"{reference}: {str(error) or 'an assertion failed'}")
    except (Exception, SystemExit) as error:
        return Finding("python", None, f"{reference} raised {type(error).__name__}: {error}")
    if returned is None or isinstance(returned, bool):
        return Finding("python", returned is not False, f"{reference} returned {returned}")
    problem = f"must return True or False, or use assert, but gave a {type(returned).__name__}"
    return Finding("python", None, f"{reference} {problem}")
