from tests.cli.conftest import turnkeep

__all__ = ["turnkeep"]
