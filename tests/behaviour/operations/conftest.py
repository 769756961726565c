from tests.behaviour.command_line.conftest import turnkeep

__all__ = ["turnkeep"]
