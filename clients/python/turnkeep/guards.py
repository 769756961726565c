"""What a guard's function is given, and what it can answer."""

import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Call:
    """A call that a model wants to make. Its arguments match the tool's schema."""

    id: str
    name: str
    arguments_json: str

    @property
    def arguments(self) -> Any:
        """`arguments_json`, parsed."""
        return json.loads(self.arguments_json)


@dataclass(frozen=True, slots=True)
class Block:
    """Stops the text or the call. The reason is given to the caller, or told to the model."""

    reason: str = ""


@dataclass(frozen=True, slots=True)
class Ask:
    """Makes a call wait for an approval. The reason is shown to the approver."""

    reason: str = ""
