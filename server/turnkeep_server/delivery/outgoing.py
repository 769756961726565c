"""What a commit leaves in the outbox."""

import hashlib
from collections.abc import Mapping

import msgspec

from turnkeep import v1
from turnkeep_server.config.webhooks import WebhookConfig
from turnkeep_server.core.log.feed import KINDS
from turnkeep_server.core.log.records import micros
from turnkeep_server.core.rules.change import Change
from turnkeep_server.sessions.request_ids import fingerprint
from turnkeep_server.store.outbox.rows import Entry, NewDelivery, Outgoing
from turnkeep_server.stored.v1.record_pb2 import Origin


def outgoing(webhooks: Mapping[str, WebhookConfig], change: Change) -> Outgoing | None:
    """Only a root's events go out. Its subagents' approvals and client calls are among them."""
    edit = change.edits.get(change.tree.root_id)
    if edit is None or edit.state.is_replay:
        return None
    origin, session_id = edit.state.origin, edit.state.id
    entries: list[Entry] = []
    deliveries: list[NewDelivery] = []
    for kind, record in zip(edit.kinds, edit.records, strict=True):
        if kind not in KINDS:
            continue
        event = record.event
        about = (origin.owner, session_id, event.turn_id, event.sequence, kind, micros(event.time))
        entries.append(Entry(*about, " ".join(label_digests(session_id, origin.labels))))
        deliveries += [
            NewDelivery(_delivery_id(name, event), name, *about, _body(kind, origin, event))
            for name, webhook in webhooks.items()
            if _wants(webhook, kind, origin)
        ]
    return Outgoing(entries, deliveries) if entries else None


def label_digests(session_id: str, labels: Mapping[str, str]) -> list[str]:
    return [
        hashlib.sha256(f"{session_id}\0{key}\0{labels[key]}".encode()).hexdigest()[:12]
        for key in labels or ()
    ]


def _wants(webhook: WebhookConfig, kind: str, origin: Origin) -> bool:
    return (
        kind in webhook.events
        and (webhook.owners is None or origin.owner in webhook.owners)
        and all(origin.labels.get(key) == value for key, value in webhook.labels.items())
    )


def _delivery_id(webhook: str, event: v1.Event) -> str:
    """The time sets it apart from an event that had this sequence, and was lost in a failover."""
    parts = (webhook, event.session_id, str(event.sequence), str(micros(event.time)))
    return f"msg_{fingerprint(*parts).hex()}"


def _body(kind: str, origin: Origin, event: v1.Event) -> str:
    data = {
        "owner": origin.owner,
        "session_id": event.session_id,
        "session_key": origin.session_key,
        "labels": dict(origin.labels),
        "turn_id": event.turn_id,
        "sequence": event.sequence,
    }
    if origin.user_id:
        data["user_id"] = origin.user_id
    body = {"type": kind, "timestamp": event.time.ToJsonString(), "data": data}
    return msgspec.json.encode(body).decode()
