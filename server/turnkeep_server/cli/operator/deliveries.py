"""`turnkeep deliveries`: lists the events that webhooks have not taken, and sends them again."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator

import grpc

from turnkeep import v1
from turnkeep.client import CallError
from turnkeep_server.base.errors import SetupError
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.text import Page, json_line

_HEADINGS = ("DELIVERY", "WEBHOOK", "EVENT", "SESSION", "TIME", "STATE", "TRIES", "NEXT", "ERROR")
_DEFAULT_LIMIT = 50


def deliveries(sessions: Sessions, flags: Namespace) -> None:
    if flags.ids and not flags.retry:
        raise SetupError("a DELIVERY is named only with --retry")
    if flags.ids:
        for delivery_id in flags.ids:
            _retry(sessions, delivery_id, flags)
    elif flags.retry:
        for delivery in itertools.islice(_matching(sessions, flags), flags.limit):
            try:
                _retry(sessions, delivery.delivery_id, flags)
            except CallError as error:
                if error.code is not grpc.StatusCode.NOT_FOUND:  # It has been delivered since.
                    raise
    else:
        _show(_matching(sessions, flags), flags)


def _matching(sessions: Sessions, flags: Namespace) -> Iterator[v1.Delivery]:
    request = v1.ListDeliveriesRequest(
        state=v1.DeliveryState.Value(f"DELIVERY_STATE_{(flags.state or 'unspecified').upper()}"),
        webhook=flags.webhook,
        session_id=flags.session_id,
        owner=flags.owner,
        page_size=1000,
    )
    while True:
        page = sessions.call(sessions.stub.ListDeliveries, request)
        yield from page.deliveries
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def _show(found: Iterator[v1.Delivery], flags: Namespace) -> None:
    shown = itertools.islice(found, None if flags.all else flags.limit or _DEFAULT_LIMIT)
    if flags.json:
        sys.stdout.writelines(map(json_line, shown))
    else:
        Page(sys.stdout).table(_HEADINGS, map(_row, shown))
    if next(found, None):
        Page(sys.stderr).line("There are more: add --all")


def _retry(sessions: Sessions, delivery_id: str, flags: Namespace) -> None:
    request = v1.RetryDeliveryRequest(delivery_id=delivery_id)
    sessions.call(sessions.stub.RetryDelivery, request)
    if flags.json:
        sys.stdout.write(json_line(request))
    else:
        Page(sys.stdout).line(f"{delivery_id}: will be sent again")


def _row(delivery: v1.Delivery) -> tuple[str, ...]:
    return (
        delivery.delivery_id,
        delivery.webhook,
        delivery.kind,
        delivery.session_id,
        wording.moment(delivery.create_time),
        "failed" if delivery.state == v1.DELIVERY_STATE_FAILED else "pending",
        str(delivery.attempts),
        wording.moment(delivery.next_attempt_time),
        delivery.last_error,
    )
