"""The outbox's rows. None holds what was said: that stays in the log, and goes with a release."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Entry(NamedTuple):
    """Points at an event of a root session."""

    owner: str
    session_id: str
    turn_id: str
    sequence: int
    kind: str
    time: int
    label_digests: str  # So that a filter by label still finds it once its session is released.


class FeedPlace(NamedTuple):
    position: int
    # When the position was given out. A store that loses commits gives it out again, later.
    stamp: int


class NewDelivery(NamedTuple):
    id: str
    webhook: str
    owner: str
    session_id: str
    turn_id: str
    sequence: int
    kind: str
    time: int
    body: str  # JSON, without the event itself.


@dataclass(slots=True)
class Outgoing:
    """What one commit adds, in the order of its events."""

    entries: Sequence[Entry]
    deliveries: Sequence[NewDelivery] = ()


class Attempt(NamedTuple):
    """A delivery that this server has claimed."""

    id: str
    number: int  # From 1. It fences off what an earlier attempt reports late.
    session_id: str
    sequence: int
    time: int  # Of its event.
    since: int  # When it was made, or last retried by hand.
    body: str


@dataclass(frozen=True, slots=True)
class Report:
    """What has become of an attempt. With no error and no wake time, it was delivered."""

    id: str
    number: int
    error: str | None = None  # With no wake time, the delivery has failed.
    wake_time: int | None = None  # With no error, the attempt goes on, and this renews its claim.
