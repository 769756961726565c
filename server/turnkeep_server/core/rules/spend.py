"""Counts what an owner spends, in millionths of a dollar, by UTC day.

Under a spend limit each call first reserves part of the day's money. The reservation is in the
log, so whoever ends or recovers the turn also settles it.
"""

from turnkeep_server.base import limits
from turnkeep_server.core.log.state import SessionState, Turn
from turnkeep_server.core.rules.change import Change
from turnkeep_server.stored.v1.record_pb2 import Control, Reservation


def spent_tally(day: int) -> str:
    return f"spend {day}"


def held_tally(day: int) -> str:
    return f"held {day}"


def count(change: Change, turn: Turn, cost: int) -> None:
    """For the cost that a reply states. A call that had a reservation is counted by `settle`."""
    if turn.is_consult or turn.reservation is None:
        change.tallies[spent_tally(change.now // limits.DAY)] += cost


def reserve(change: Change, session: SessionState, turn: Turn, reservation: Reservation) -> None:
    if turn.reservation is None or not turn.reservation.held:
        change.tallies[held_tally(reservation.day)] += reservation.held
        change.announce(session, control=Control(reservation=reservation), wait_reason="")


def settle(change: Change, session: SessionState, turn: Turn, cost: int) -> None:
    """Gives back what was held for the turn's call, and counts `cost` in its place."""
    if turn.reservation is not None and turn.reservation.held:
        change.tallies[held_tally(turn.reservation.day)] -= turn.reservation.held
        change.tallies[spent_tally(turn.reservation.day)] += cost
        change.announce(session, control=Control(reservation=Reservation()))


def settle_unreported(change: Change, session: SessionState, turn: Turn) -> None:
    """For a call that ends with no word of its cost. One that still waited had not been sent."""
    if turn.reservation is not None:
        is_counted = turn.is_consult and turn.tokens.cost is not None
        is_free = is_counted or bool(session.wait_reason)
        settle(change, session, turn, 0 if is_free else turn.reservation.estimate)
