"""The one way into the server: access, limits, the handler, its errors, and telemetry."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

import structlog
from google.protobuf.message import DecodeError, Message

from turnkeep import v1
from turnkeep_server.api.access.chat.boundary import ChatBoundary
from turnkeep_server.api.access.chat.requests import MAY_SET
from turnkeep_server.api.access.guard import Guard
from turnkeep_server.api.call import Call
from turnkeep_server.api.checks import fields
from turnkeep_server.api.handlers.services import Services
from turnkeep_server.api.methods import Method
from turnkeep_server.api.observing import CallObserver
from turnkeep_server.base.errors import Refusal, forget_frames
from turnkeep_server.core.log import traces
from turnkeep_server.telemetry.current import current_span

log = structlog.get_logger()


@dataclass(frozen=True)
class Invoker:
    _services: Services
    _guard: Guard
    _chat: ChatBoundary
    _observer: CallObserver | None

    def invoke(self, method: Method, call: Call) -> Awaitable[Message | None]:
        """Gives the response, or None after a stream. It raises a `Refusal` fit for the caller,
        or else a cancellation or one of the call's `disconnects`."""
        if self._observer is None:
            return self._answer(method, call)
        return self._observer.observed(method, call, self._answer)

    async def _answer(self, method: Method, call: Call) -> Message | None:
        rpc = None
        try:
            is_open = method.request_type in MAY_SET
            rpc = await self._guard.let_in(method.name, method.rule, call, opens_to_users=is_open)
            with self._guard.while_open(method.rule, rpc):
                request = _parse(method, await rpc.share.take(call.receive))
                if method.rule.across_owners and "admin" in rpc.identity.scopes:
                    rpc.owner = await self._owner_of(request) or rpc.owner
                if user := rpc.identity.user:
                    await self._chat.confine(request, rpc, user)
                self._guard.check_not_withdrawn(rpc.identity)  # Its request may have been slow.
                handling = method.handler(self._services, request, rpc)
                if user:
                    handling = self._chat.shown(handling, user)
                del request  # So that it is freed as soon as the handler drops it.
                expires = rpc.identity.expiry is not None and not method.rule.ends_itself
                if method.rule.pool and (expires or rpc.identity.digest):
                    return await self._guard.while_valid(rpc, handling)
                return await handling
        except Refusal as refusal:
            forget_frames(refusal)
            raise self._guard.as_told(refusal, rpc, method.name) from None
        except call.disconnects:
            raise
        except Exception as error:
            log.exception("a call failed", method=method.name, **traces.log_id(current_span.get()))
            forget_frames(error)
            text = "the call failed on a fault in the server; its log has the details"
            raise Refusal(v1.ERROR_REASON_INTERNAL, text) from None
        finally:
            if rpc is not None:
                rpc.share.release()

    async def _owner_of(self, request: Any) -> str | None:
        session_id = fields.identifier("session_id", request.session_id)
        return await self._services.sessions.queries.owner_of(session_id) if session_id else None


def _parse(method: Method, data: bytes) -> Message:
    try:
        return method.request_type.FromString(data)
    except DecodeError:
        text = (
            f"the request is not a {method.request_type.__name__}, or a string in it is not UTF-8"
        )
        raise Refusal(v1.ERROR_REASON_INVALID_FIELD, text) from None
