"""Splits AWS's binary event stream, in which Bedrock wraps each of Claude's events.

botocore has a reader too, but a Bedrock API key should work without it.
"""

import struct
import zlib

import msgspec

from turnkeep_server.base import limits
from turnkeep_server.models.wire.failures import parse_error, reported
from turnkeep_server.models.wire.sse import EventStream

_PRELUDE = struct.Struct(">III")  # The frame's length, its headers' length, and their checksum.
_CHECKSUM_BYTES = 4
_FRAME_BYTES = limits.REPLY_BYTES
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # Other types give their length.
# Any other exception is the service's own fault.
_STATUS_OF_EXCEPTION = {"validationexception": 400, "throttlingexception": 429}


class _Chunk(msgspec.Struct, gc=False):
    event: bytes = msgspec.field(name="bytes")


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class AwsEventStream(EventStream):
    def feed(self, chunk: bytes) -> list[bytes]:
        """Raises `ValueError` for a damaged frame."""
        unended = self._unended
        unended += chunk
        events = []
        while len(unended) >= _PRELUDE.size:
            length, header_bytes, checksum = _PRELUDE.unpack_from(unended)
            payload_start, payload_end = _PRELUDE.size + header_bytes, length - _CHECKSUM_BYTES
            if zlib.crc32(unended[:8]) != checksum or payload_start > payload_end:
                raise ValueError("it is not a frame of an AWS event stream")
            if length > _FRAME_BYTES:
                raise ValueError(f"its frame has more than {_FRAME_BYTES:,} bytes")
            if len(unended) < length:
                break
            frame = bytes(unended[:length])
            del unended[:length]
            if zlib.crc32(frame[:payload_end]) != int.from_bytes(frame[payload_end:]):
                raise ValueError("its frame has the wrong checksum")
            headers = _headers(frame[_PRELUDE.size : payload_start])
            payload = frame[payload_start:payload_end]
            if headers.get(":message-type") != "event":
                raise reported(_error(headers, payload))
            if headers.get(":event-type") == "chunk":
                events.append(_decode_chunk(payload).event)
        return events

    def close(self) -> list[bytes]:
        return []


def _headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        name_end = at + 1 + data[at]
        name, at = data[at + 1 : name_end], name_end + 1
        size = _VALUE_BYTES.get(int.from_bytes(data[name_end:at]))
        if size is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        headers[name.decode()] = data[at : at + size].decode(errors="replace")
        at += size
    return headers


def _error(headers: dict[str, str], payload: bytes) -> dict[str, object]:
    kind = headers.get(":exception-type") or headers.get(":error-code", "")
    said = parse_error(payload)
    if isinstance(said, dict):
        said = said.get("message") or said.get("Message")
    message = f"{kind}: {said or headers.get(':error-message', 'no details')}"
    return {"code": _STATUS_OF_EXCEPTION.get(kind.lower(), 503), "message": message}
