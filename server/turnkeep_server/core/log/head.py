"""What is stored about a whole tree, beside its logs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# Ends a tree's `home` once its folders are stored, so that any server can make them again.
MOVABLE = "+"


@dataclass(slots=True)
class Head:
    """Where a tree stands: a root session with its subagents' sessions, under one lease."""

    root_id: str
    owner: str
    # Raised by one with every commit, claim and hand-back; 0 until the tree is first stored.
    version: int = 0
    generation: int = 0
    holder: str = ""  # The replica that has the lease.
    crashes: int = 0  # Leases lost in a row with nothing finished.
    format: int = 0  # The lowest format that can fold the tree.
    home: str = ""  # The server that has its sessions' folders, if they have any.
    is_low_priority: bool = False  # Of the trees that are due, these are claimed last.
    # Each session's last sequence, oldest session first. Only `Store.head` fills this in.
    sequences: Mapping[str, int] = field(default_factory=dict)
