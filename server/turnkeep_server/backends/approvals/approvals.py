"""One CLI's requests in one workspace: what each would do, and whether it is allowed already."""

from collections.abc import Callable
from dataclasses import dataclass

from turnkeep import v1
from turnkeep_server.backends.approvals.automatic import AutoApprove
from turnkeep_server.backends.approvals.requests import Arguments
from turnkeep_server.base.limits import ACTION_FILES
from turnkeep_server.sandbox.paths import WorkPaths

Describe = Callable[[Arguments], v1.Action | None]


@dataclass(frozen=True, slots=True)
class Approvals:
    automatic: AutoApprove
    paths: WorkPaths
    takes_edits: bool

    def action(self, describe: Describe, arguments: Arguments) -> v1.Action | None:
        """With each path as the file that it really leads to. It blocks."""
        action = describe(arguments)
        if action is None or len(action.files) > ACTION_FILES:
            return None
        action.directory = self._resolved(action.directory)
        for file in action.files:
            file.path = self._resolved(file.path) or "."
            file.new_path = file.new_path and (self._resolved(file.new_path) or ".")
        return action

    def _resolved(self, path: str) -> str:
        # Some programs take a first `~` for a home.
        return f"/{path}" if path.startswith("~") else self.paths.resolve(path)
