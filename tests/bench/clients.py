"""One client for each wire protocol. `send` yields a reply's text as it arrives."""

import aiohttp
import grpc
import msgspec
from google.protobuf.wrappers_pb2 import StringValue
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.behaviour.web.frames import RPC, framed, read_frame
from tests.support.calls import CHANNEL_OPTIONS, Api
from turnkeep import v1


class TurnError(Exception):
    """The server refused or failed a turn."""


class Relay:
    def __init__(self, address):
        self._channel = grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)
        self._run = self._channel.unary_stream(
            "/bench.Relay/Run", StringValue.SerializeToString, StringValue.FromString
        )
        self.close = self._channel.close

    async def ready(self):
        await self._channel.channel_ready()
        return True

    async def send(self, turn):
        call = self._run(StringValue(value=turn.message), metadata=[("session", turn.session)])
        async for delta in call:
            yield delta.value


class Turnkeep:
    batch_events = True  # As the client libraries ask.

    def __init__(self, address):
        self.api = Api(address)
        self.close = self.api.channel.close

    async def ready(self):
        health = health_pb2_grpc.HealthStub(self.api.channel)
        answer = await health.Check(health_pb2.HealthCheckRequest(), wait_for_ready=True)
        return answer.status == answer.SERVING

    async def indexed(self):
        """Returns once every stored turn is in the index for searches."""
        while (await self.api.ListSessions(query="absent")).incomplete:
            pass

    def send(self, turn, **fields):
        fields = {"session_key": turn.session, "batch_events": self.batch_events} | fields
        return text_of(self.api.RunStream(task=turn.message, **fields))


class TurnkeepUnbatched(Turnkeep):
    batch_events = False


async def text_of(stream):
    try:
        async for text in _reply_in(stream):
            yield text
    finally:
        stream.cancel()


async def _reply_in(responses):
    """The reply in a `RunStream` or `Watch` of one turn, which must complete."""
    text, result = "", None
    async for response in responses:
        arrived = ""
        for event in response.events or [response.event]:
            match event.WhichOneof("kind"):
                case "delta":
                    arrived += event.delta.text
                case "assistant_message":
                    # Deltas are only a prefix: a reader that is behind gets the rest here.
                    arrived += event.assistant_message.text[len(text) + len(arrived) :]
                case "turn_finished":
                    result = event.turn_finished.result
        if arrived:
            text += arrived
            yield arrived
    if result is None or result.state != v1.AGENT_STATE_COMPLETED:
        raise TurnError(f"the turn did not complete: {result and result.error.message}")
    if result.output != text:
        raise TurnError("the result differs from the streamed text")


class Http:
    health = "/health"

    def __init__(self, address):
        connector = aiohttp.TCPConnector(limit=0)
        self._http = aiohttp.ClientSession(f"http://{address}", connector=connector)
        self.close = self._http.close

    async def ready(self):
        async with self._http.get(self.health) as response:
            return response.ok

    async def _post(self, path):
        async with self._http.post(path, json={}, raise_for_status=True) as response:
            await response.read()

    async def _events(self, path, **request):
        """The name and data of each server-sent event that carries JSON."""
        async with self._http.post(path, **request) as response:
            if not response.ok:
                raise TurnError(f"HTTP {response.status}: {await response.text()}")
            rest = b""
            async for block in response.content.iter_any():
                *frames, rest = (rest + block).replace(b"\r\n", b"\n").split(b"\n\n")
                for frame in frames:
                    lines = frame.split(b"\n")
                    name = b"".join(x[6:].strip() for x in lines if x.startswith(b"event:"))
                    data = b"".join(x[5:].strip() for x in lines if x.startswith(b"data:"))
                    if data and data != b"[DONE]":
                        yield name.decode(), msgspec.json.decode(data)


class Connect(Http):
    """turnkeep's `RunStream`, over binary Connect."""

    def send(self, turn, **fields):
        fields = {"session_key": turn.session, "batch_events": True} | fields
        return _reply_in(self._responses(v1.RunStreamRequest(task=turn.message, **fields)))

    async def _responses(self, request):
        body = framed(request.SerializeToString())
        headers = {"content-type": "application/connect+proto"}
        async with self._http.post(f"{RPC}RunStream", data=body, headers=headers) as response:
            while not (frame := await read_frame(response))[0]:
                yield v1.RunStreamResponse.FromString(frame[1])
            await response.read()
            if frame[1] != b"{}":
                raise TurnError(frame[1].decode())


class Responses(Http):
    """OpenAI's Responses, as turnkeep serves it."""

    fields = {"model": "default", "stream": True}

    def __init__(self, address):
        super().__init__(address)
        self._latest = {}  # Each session's last response.

    async def send(self, turn):
        data, body = {"type": "nothing"}, self.fields | {"input": turn.message}
        if previous := self._latest.get(turn.session):
            body["previous_response_id"] = previous
        async for _, data in self._events("/v1/responses", json=body):
            if data["type"] == "response.output_text.delta":
                yield data["delta"]
            elif "response" in data:
                self._latest[turn.session] = data["response"]["id"]
        if data["type"] != "response.completed":
            raise TurnError(f"the stream ended with {data['type']}")

    async def stop(self, turn):
        """Gives the field that names the session in gRPC."""
        response_id = self._latest[turn.session]
        await self._post(f"/v1/responses/{response_id}/cancel")
        return {"session_id": response_id.removeprefix("resp_").partition(".")[0]}


class AgUi(Http):
    async def send(self, turn):
        message = {"id": turn.id, "role": "user", "content": turn.message}
        body = {"threadId": turn.session, "runId": turn.id, "messages": [message]}
        data = {"type": "nothing"}
        async for _, data in self._events("/ag-ui/default", json=body):
            if data["type"] == "TEXT_MESSAGE_CONTENT":
                yield data["delta"]
        if data["type"] != "RUN_FINISHED":
            raise TurnError(f"the stream ended with {data}")

    async def stop(self, turn):
        await self._post(f"/ag-ui/default/{turn.session}/stop")
        return {"session_key": turn.session}


class AgenticApi(Responses):
    fields = {"model": "scripted", "stream": True, "store": True}


class Model(Http):
    """The model with nothing in between. `send` reads only OpenAI's two formats."""

    async def send(self, turn):
        async for name, data in self._events("/v1/any", json={"input": turn.message}):
            if name == "response.output_text.delta":
                yield data["delta"]
            elif data.get("choices") and (text := data["choices"][0]["delta"].get("content")):
                yield text

    async def calls(self, turns):
        """For each turn, what the model noted of each of its calls."""
        async with self._http.post("/calls", json=[turn.id for turn in turns]) as response:
            return await response.json()

    async def limit(self, calls_a_second):
        """Gives the number of requests since the last limit was set."""
        async with self._http.post("/limit", data=msgspec.json.encode(calls_a_second)) as response:
            return await response.json()


class Agno(Http):
    background = "false"

    async def send(self, turn):
        form = {"message": turn.message, "session_id": turn.session, "stream": "true"}
        form["background"] = self.background
        async for name, data in self._events("/agents/bench/runs", data=form):
            if name in ("RunError", "error"):
                raise TurnError(data.get("content") or data)
            if name == "RunContent" and data.get("content"):
                yield data["content"]


class AgnoQueued(Agno):
    background = "true"  # Only background runs go through the durable queue.


class LangGraph(Http):
    """The LangGraph server's protocol, which Aegra also speaks."""

    async def send(self, turn):
        body = {
            "assistant_id": "bench",
            "input": {"messages": [{"role": "user", "content": turn.message}]},
            "stream_mode": ["messages-tuple"],
            "if_not_exists": "create",
        }
        async for name, data in self._events(f"/threads/{turn.session}/runs/stream", json=body):
            if name == "error":
                raise TurnError(data)
            if name == "messages" and data[0].get("content"):
                yield data[0]["content"]


class LangGraphDev(LangGraph):
    health = "/ok"


class Adk(Http):
    async def send(self, turn):
        body = {"app_name": "bench", "user_id": "u", "session_id": turn.session, "streaming": True}
        body["new_message"] = {"role": "user", "parts": [{"text": turn.message}]}
        async for _, data in self._events("/run_sse", json=body):
            if "error" in data or "errorCode" in data:
                raise TurnError(data.get("error") or data.get("errorMessage"))
            if data.get("partial"):
                for part in data.get("content", {}).get("parts", []):
                    if part.get("text"):
                        yield part["text"]
