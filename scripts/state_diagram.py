"""Redraws the state diagram in docs/design/guarantees.md from the core's tables."""

import re
from pathlib import Path

from turnkeep import v1
from turnkeep_server.core.log.lifecycle import GROUPS, TRANSITIONS

PAGE = Path(__file__).resolve().parent.parent / "docs/design/guarantees.md"


def diagram() -> str:
    lines = ["stateDiagram-v2"]
    for group, states in GROUPS.items():
        names = (v1.AgentState.Name(state).removeprefix("AGENT_STATE_") for state in sorted(states))
        lines.append(f'state "{", ".join(names)}" as {group}')
    lines.append(f"[*] --> {next(iter(GROUPS))}")
    lines += [f"{start} --> {end}: {cause}" for (start, end), cause in TRANSITIONS.items()]
    return "```mermaid\n" + "\n    ".join(lines) + "\n```"


def redrawn(page: str) -> str:
    before, after = re.split(r"```mermaid\n.*?```", page, flags=re.DOTALL)
    return before + diagram() + after


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
