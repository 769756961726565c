from scripts import state_diagram
from turnkeep import v1


def test_the_diagram_in_the_docs_is_current_and_shows_every_state():
    page = state_diagram.PAGE.read_text(encoding="utf-8")
    assert page == state_diagram.redrawn(page), "run scripts/state_diagram.py"
    for name, state in v1.AgentState.items():
        assert not state or name.removeprefix("AGENT_STATE_") in state_diagram.diagram()
