"""Remembers, across restarts, the providers' addresses from which a response has ever come."""

import hashlib
from collections.abc import Callable

from turnkeep_server.core.log.state import SessionState
from turnkeep_server.core.rules.change import Change
from turnkeep_server.engine.job import outlasting_trouble
from turnkeep_server.runners.model.writers import DraftWriter
from turnkeep_server.store.store import Store


class AddressBook:
    """Each address is a tally, which the outcome of the first call to hear from it adds to."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: set[str] = set()
        self._stored: set[str] = set()

    def answered(self, address: str) -> None:
        self._known.add(address)

    async def has_answered(self, address: str) -> bool:
        if address not in self._known:
            total: int = await outlasting_trouble(lambda: self._store.tally(_tally(address), None))
            if total:
                self._known.add(address)
                self._stored.add(address)
        return address in self._known

    async def record(
        self, writer: DraftWriter, outcome: Callable[[Change, SessionState, str], None]
    ) -> None:
        """Records a call's outcome, and with it the addresses that are new."""
        added: set[str] = set()

        def with_addresses(change: Change, session: SessionState, message_id: str) -> None:
            outcome(change, session, message_id)
            if change.progressed:  # Or nothing is stored.
                added.update(self._known - self._stored)
                change.tallies.update(dict.fromkeys(map(_tally, added), 1))

        await writer.record(with_addresses)
        self._stored |= added


def _tally(address: str) -> str:
    return "answered " + hashlib.sha256(address.encode()).hexdigest()[:32]
