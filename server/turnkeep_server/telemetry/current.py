"""The span that this task works within: its RPC's, or its tool call's."""

from contextvars import ContextVar

from turnkeep_server.stored.v1.record_pb2 import TraceContext

current_span: ContextVar[TraceContext | None] = ContextVar("current_span", default=None)
