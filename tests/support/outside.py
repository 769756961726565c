"""Programs that some tests need and that pip does not install. `.ci/run` puts them in `.tools`."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("TURNKEEP_TEST_TOOLS", ROOT / ".tools"))


def missing(reason):
    """Skips the test, or fails it in CI, where every outside part must be there."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def conda_program(name):
    path = TOOLS / "conda" / "bin" / name
    if not path.exists():
        missing(f"{name} is not installed in {TOOLS}; .ci/run installs it")
    return path
