"""What a checkup says about one thing."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    status: Literal["ok", "unsure", "problem"]
    subject: str
    detail: str  # It holds no secret.
