"""The feed and the webhooks, as the rest of the server uses them."""

from dataclasses import dataclass

from turnkeep_server.delivery.feed import Feed
from turnkeep_server.delivery.tail import Tail
from turnkeep_server.delivery.webhooks import Webhooks
from turnkeep_server.engine.commits import Committed


@dataclass(frozen=True)
class Delivery:
    tail: Tail
    feed: Feed
    webhooks: Webhooks

    def committed(self, committed: Committed) -> None:
        if outgoing := committed.commit.outgoing:
            self.tail.ring()
            self.webhooks.stored(outgoing.deliveries)
