"""Builds the web console for a wheel or a source distribution. Without Node, it is left out."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILT = "server/turnkeep_server/api/http/console/built"
SECONDS = 300


class ConsoleHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if version == "editable":  # `make run` must not wait for it, and `make serve` builds it.
            return
        if (root / "PKG-INFO").exists() and (root / BUILT / "index.html").exists():
            return  # The source distribution brought it along.
        if not shutil.which("npm"):
            self.app.display_warning("The console was not built, since Node is not installed.")
            return
        try:
            subprocess.run(["sh", root / "clients/console/build"], check=True, timeout=SECONDS)
        except (OSError, subprocess.SubprocessError) as error:
            self.app.display_warning(f"The console was not built: {error}")
