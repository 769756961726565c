"""An OTLP collector for tests, over gRPC and HTTP, on loopback."""

import asyncio
from dataclasses import dataclass

import grpc
from aiohttp import web
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

PATIENCE = 30


def attributes_of(pairs):
    return {pair.key: _plain(pair.value) for pair in pairs}


def _plain(value):
    inner = getattr(value, value.WhichOneof("value"))
    return [_plain(each) for each in inner.values] if value.HasField("array_value") else inner


@dataclass
class Span:
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    resource: dict
    raw: object

    def __getitem__(self, name):
        return self.attributes[name]


class Collector:
    def __init__(self):
        self.spans = []
        self.metrics = {}  # The latest of each, by name.
        self.received = b""  # Every request's bytes.
        self._arrived = asyncio.Event()

    async def __aenter__(self):
        self._grpc = grpc.aio.server()
        traces, metrics = _Servicer(self._take_spans), _Servicer(self._take_metrics)
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(traces, self._grpc)
        metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(metrics, self._grpc)
        grpc_port = self._grpc.add_insecure_port("127.0.0.1:0")
        await self._grpc.start()

        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/{signal:traces|metrics}", self._post)
        self._http = web.AppRunner(app, access_log=None)
        await self._http.setup()
        await web.TCPSite(self._http, "127.0.0.1", 0).start()
        self._ports = {"grpc": grpc_port, "http/protobuf": self._http.addresses[0][1]}
        return self

    async def __aexit__(self, *_):
        await self._grpc.stop(0)
        await self._http.cleanup()

    def environ(self, protocol="http/protobuf"):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._ports[protocol]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }

    def named(self, name):
        """In the order in which they began."""
        found = [span for span in self.spans if span.name == name]
        return sorted(found, key=lambda span: span.raw.start_time_unix_nano)

    def only(self, name):
        (span,) = self.named(name)
        return span

    async def wait_for(self, name, count=1):
        async with asyncio.timeout(PATIENCE):
            while len(self.named(name)) < count:
                self._arrived.clear()
                await self._arrived.wait()
        return self.named(name)[count - 1]

    def tree(self, parent_id, depth=0):
        """The names of the spans under that one, as indented lines, in the order of their start."""
        children = [span for span in self.spans if span.parent_id == parent_id]
        children.sort(key=lambda span: span.raw.start_time_unix_nano)
        return [
            line
            for span in children
            for line in ("  " * depth + span.name, *self.tree(span.id, depth + 1))
        ]

    async def _post(self, request):
        body = await request.read()
        if request.match_info["signal"] == "traces":
            self._take_spans(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
        else:
            self._take_metrics(metrics_service_pb2.ExportMetricsServiceRequest.FromString(body))
        return web.Response(content_type="application/x-protobuf")

    def _take_spans(self, request):
        self.received += request.SerializeToString()
        for batch in request.resource_spans:
            resource = attributes_of(batch.resource.attributes)
            for raw in (span for scope in batch.scope_spans for span in scope.spans):
                ids = (each.hex() for each in (raw.trace_id, raw.span_id, raw.parent_span_id))
                self.spans.append(
                    Span(raw.name, *ids, attributes_of(raw.attributes), resource, raw)
                )
        self._arrived.set()
        return trace_service_pb2.ExportTraceServiceResponse()

    def _take_metrics(self, request):
        self.received += request.SerializeToString()
        for batch in request.resource_metrics:
            for scope in batch.scope_metrics:
                self.metrics |= {metric.name: metric for metric in scope.metrics}
        return metrics_service_pb2.ExportMetricsServiceResponse()


class _Servicer:
    def __init__(self, take):
        self._take = take

    async def Export(self, request, _context):
        return self._take(request)
