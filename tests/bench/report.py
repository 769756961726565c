"""Turns the JSON lines of one run into Markdown: medians, their spread, and ratios."""

import json
from collections import defaultdict
from statistics import median

from tests.bench.scenarios import SCENARIOS
from tests.bench.targets import TARGETS

# A scenario, then the target and figure above the line, then those below it.
RATIOS = """
burst turnkeep-responses cpu_ms agentic-api cpu_ms
burst agno cpu_ms turnkeep cpu_ms
burst turnkeep cpu_ms relay cpu_ms
burst turnkeep-unbatched cpu_ms turnkeep cpu_ms
burst turnkeep-pg cpu_ms turnkeep cpu_ms
burst turnkeep-pg database_cpu_ms aegra database_cpu_ms
burst turnkeep-responses cpu_ms turnkeep cpu_ms
burst turnkeep-anthropic cpu_ms turnkeep cpu_ms
burst turnkeep-gemini cpu_ms turnkeep cpu_ms
paced turnkeep-responses cpu_ms agentic-api cpu_ms
paced agno cpu_ms turnkeep cpu_ms
first-token turnkeep added_ms relay added_ms
first-token turnkeep added_when_slow_ms relay added_when_slow_ms
first-token turnkeep-responses added_ms agentic-api added_ms
start turnkeep first_reply_s agno first_reply_s
history turnkeep turn_100_cpu_ms turnkeep turn_10_cpu_ms
history turnkeep turn_1000_cpu_ms turnkeep turn_100_cpu_ms
history turnkeep turn_100_stored_kib agentic-api turn_100_stored_kib
waiting turnkeep full_idle_mib turnkeep empty_idle_mib
watchers turnkeep watched_turn_s turnkeep alone_turn_s
growth turnkeep messages_10x_cpu_ms turnkeep messages_usual_cpu_ms
growth turnkeep tools_10x_cpu_ms turnkeep tools_usual_cpu_ms
growth turnkeep sessions_10x_cpu_ms turnkeep sessions_usual_cpu_ms
"""


def markdown(results):
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    values = defaultdict(list)
    for row in rows:
        for figure, value in row["figures"].items():
            values[row["scenario"], row["target"], figure].append(value)

    parts = ["Each cell is the median, with the lowest and highest if there were several runs."]
    for name in dict.fromkeys(row["scenario"] for row in rows):
        runs = [row for row in rows if row["scenario"] == name]
        targets = list(dict.fromkeys(row["target"] for row in runs))
        figures = dict.fromkeys(figure for row in runs for figure in row["figures"])
        lines = [[f, *(_cell(values.get((name, t, f))) for t in targets)] for f in figures]
        lines.append(["replies wrong", *(_wrong(runs, target) for target in targets)])
        parts += [f"## {name}", SCENARIOS[name].summary, _table(["", *targets], lines)]
        if problems := dict.fromkeys(
            f"- {row['target']}: {problem.splitlines()[0]}"
            for row in runs
            for problem in row["problems"]
        ):
            parts.append("\n".join(problems))
    if ratios := list(_ratios(values)):
        parts += ["## Ratios of medians", _table(["Scenario", "This", "Over this", "Is"], ratios)]
    if verdicts := list(_verdicts(values)):
        heading = ["Scenario", "On", "Figure", "At most", "Is", "Verdict"]
        parts += ["## Targets", _table(heading, verdicts)]
    return "\n\n".join(parts) + "\n"


def _ratios(values):
    for line in RATIOS.strip().splitlines():
        scenario, *names = line.split()
        above, below = (values.get((scenario, *pair)) for pair in (names[:2], names[2:]))
        if above and below and median(below):
            ratio = _number(median(above) / median(below))
            yield [scenario, " ".join(names[:2]), " ".join(names[2:]), ratio]


def _verdicts(values):
    for (scenario, target, figure), measured in values.items():
        most = SCENARIOS[scenario].most.get(figure)
        if most is not None and not TARGETS[target].peer:
            verdict = "met" if median(measured) <= most else "MISSED"
            yield [scenario, target, figure, _number(most), _number(median(measured)), verdict]


def _wrong(runs, target):
    own = [row for row in runs if row["target"] == target]
    return f"{sum(row['wrong'] for row in own):,} of {sum(row['replies'] for row in own):,}"


def _cell(values):
    if not values:
        return "–"
    spread = f" ({_number(min(values))} to {_number(max(values))})" if len(values) > 1 else ""
    return _number(median(values)) + spread


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(heading, lines):
    rule = ["---"] * len(heading)
    return "\n".join(f"| {' | '.join(line)} |" for line in (heading, rule, *lines))
