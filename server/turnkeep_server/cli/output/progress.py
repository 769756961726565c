"""The progress bar of the commands that work through many turns."""

import sys

from rich import progress
from rich.console import Console


def progress_bar() -> progress.Progress:
    """It shows only at a terminal. Each task needs the field `note`."""
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
    )
