"""Connect's and gRPC-Web's framing."""

RPC = "/turnkeep.v1.AgentRuntimeService/"


def framed(data):
    return b"\0" + len(data).to_bytes(4) + data


async def read_frame(response):
    head = await response.content.readexactly(5)
    return head[0], await response.content.readexactly(int.from_bytes(head[1:]))


def frames_in(data):
    while data:
        end = 5 + int.from_bytes(data[1:5])
        yield data[0], data[5:end]
        data = data[end:]
