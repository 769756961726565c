"""A span and a measurement for each call."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message
from google.rpc import code_pb2

from turnkeep_server.api.call import Call
from turnkeep_server.api.methods import Method
from turnkeep_server.api.statuses import code_for
from turnkeep_server.base.errors import Refusal
from turnkeep_server.stored.v1.record_pb2 import TraceContext
from turnkeep_server.telemetry import conventions as names
from turnkeep_server.telemetry.current import current_span
from turnkeep_server.telemetry.signals import Telemetry
from turnkeep_server.telemetry.spans import Span

# Idle workers poll for ever, and a trace for each poll would bury those of turns.
_TRACED_ONLY_IF_ASKED = "turnkeep.v1.ToolWorkerService"
_TRACE_HEADERS = ("traceparent", "tracestate")


class CallObserver:
    def __init__(self, telemetry: Telemetry) -> None:
        self._tracer = telemetry.tracer
        self._metrics = telemetry.metrics

    async def observed(
        self,
        method: Method,
        call: Call,
        answer: Callable[[Method, Call], Awaitable[Message | None]],
    ) -> Message | None:
        name = f"{method.service}/{method.name}"
        start, began = time.time_ns() // 1000, time.monotonic()
        span, parent_id = self._join_trace(name, method, call)
        status = "OK"
        cut_off: tuple[type[BaseException], ...] = (asyncio.CancelledError, *call.disconnects)
        try:
            return await answer(method, call)
        except Refusal as refusal:
            status = code_pb2.Code.Name(code_for(refusal.reason))
            raise
        except cut_off:
            status = "DEADLINE_EXCEEDED" if call.time_remaining() == 0 else "CANCELLED"
            raise
        finally:
            seconds = time.monotonic() - began
            attributes: names.Attributes = {
                names.RPC_SYSTEM: call.protocol,
                names.RPC_METHOD: name,
                names.RPC_STATUS: status,
            }
            error = status if status in names.SERVER_FAULTS else ""
            if error:
                attributes[names.ERROR_TYPE] = error
            if self._metrics is not None:
                self._metrics.rpc_ended(attributes, seconds)
            if self._tracer is not None and span is not None:
                end = start + int(seconds * 1e6)
                self._tracer.emit(
                    Span(name, span, parent_id, start, end, attributes, "SERVER", error)
                )

    def _join_trace(
        self, name: str, method: Method, call: Call
    ) -> tuple[TraceContext | None, bytes]:
        """The call's span, which becomes the current one, and the id of its parent."""
        if self._tracer is None:
            return None, b""
        headers = {key: str(value) for key, value in call.metadata() if key in _TRACE_HEADERS}
        if method.service == _TRACED_ONLY_IF_ASKED and not headers:
            return None, b""
        span, parent_id = self._tracer.join(name, headers)
        current_span.set(span)
        return span, parent_id
