"""A span and a measurement for each of our RPCs. The stock interceptor breaks on our streams."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from turnkeep_server.telemetry import conventions as names
from turnkeep_server.telemetry.current import current_span
from turnkeep_server.telemetry.signals import Telemetry
from turnkeep_server.telemetry.spans import Span

_OURS = "/turnkeep."
# Idle workers poll for ever, and a trace for each poll would bury those of turns.
_TRACED_ONLY_IF_ASKED = "turnkeep.v1.ToolWorkerService/"

_Serve = Callable[[object, Any], Awaitable[Any]]


class ObservedRpcs(grpc.aio.ServerInterceptor):
    def __init__(self, telemetry: Telemetry) -> None:
        self._tracer = telemetry.tracer
        self._metrics = telemetry.metrics
        self._handlers: dict[str, Any] = {}

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        path = handler_call_details.method
        if path not in self._handlers:
            handler = await continuation(handler_call_details)
            if handler is None or not path.startswith(_OURS):
                return handler
            kind = "stream_stream" if handler.response_streaming else "stream_unary"
            observed = self._observed(path[1:], getattr(handler, kind))
            self._handlers[path] = handler._replace(**{kind: observed})
        return self._handlers[path]

    def _observed(self, method: str, serve: _Serve) -> _Serve:
        tracer, metrics = self._tracer, self._metrics
        starts_traces = not method.startswith(_TRACED_ONLY_IF_ASKED)

        async def observed(requests: object, context: Any) -> Any:
            start, began = time.time_ns() // 1000, time.monotonic()
            span, parent_id = None, b""
            if tracer is not None and ((headers := _trace_headers(context)) or starts_traces):
                span, parent_id = tracer.join(method, headers)
                current_span.set(span)
            status = "UNKNOWN"
            try:
                response = await serve(requests, context)
                status = _status_of(context)
                return response
            except asyncio.CancelledError:
                status = "DEADLINE_EXCEEDED" if context.time_remaining() == 0 else "CANCELLED"
                raise
            finally:
                seconds = time.monotonic() - began
                attributes: names.Attributes = {
                    names.RPC_SYSTEM: "grpc",
                    names.RPC_METHOD: method,
                    names.RPC_STATUS: status,
                }
                error = status if status in names.SERVER_FAULTS else ""
                if error:
                    attributes[names.ERROR_TYPE] = error
                if metrics is not None:
                    metrics.rpc_ended(attributes, seconds)
                if tracer is not None and span is not None:
                    end = start + int(seconds * 1e6)
                    tracer.emit(
                        Span(method, span, parent_id, start, end, attributes, "SERVER", error)
                    )

        return observed


def _status_of(context: Any) -> str:
    code = context.code()
    if isinstance(code, grpc.StatusCode) and code is not grpc.StatusCode.OK:
        return code.name
    return "CANCELLED" if context.cancelled() else "OK"


def _trace_headers(context: Any) -> dict[str, str]:
    metadata = context.invocation_metadata() or ()
    return {key: value for key, value in metadata if key in ("traceparent", "tracestate")}
