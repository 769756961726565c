"""Loads a Python function that a user has named."""

import importlib
import sys
from pathlib import Path
from typing import Any


def load_function(reference: str, folder: Path) -> Any:
    """`MODULE:FUNCTION` or `FILE.py:FUNCTION`. It raises whatever importing the module does."""
    module, _, name = reference.rpartition(":")
    if not (module and name):
        raise ValueError("it is not MODULE:FUNCTION or FILE.py:FUNCTION")
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    sys.path.append(str(folder.absolute()))  # Last, so that no file there shadows a library.
    return getattr(importlib.import_module(module), name)
