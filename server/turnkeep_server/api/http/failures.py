"""A refusal's HTTP status and headers, which every protocol on the port shares."""

import math

from google.rpc import code_pb2

from turnkeep_server.api.statuses import code_for
from turnkeep_server.base.errors import Refusal

_STATUSES = {
    code_pb2.INVALID_ARGUMENT: 400,
    code_pb2.FAILED_PRECONDITION: 400,
    code_pb2.OUT_OF_RANGE: 400,
    code_pb2.UNAUTHENTICATED: 401,
    code_pb2.PERMISSION_DENIED: 403,
    code_pb2.NOT_FOUND: 404,
    code_pb2.ALREADY_EXISTS: 409,
    code_pb2.ABORTED: 409,
    code_pb2.RESOURCE_EXHAUSTED: 429,
    code_pb2.UNIMPLEMENTED: 501,
    code_pb2.UNAVAILABLE: 503,
    code_pb2.DEADLINE_EXCEEDED: 504,
}


def status_of_code(code: int) -> int:
    return _STATUSES.get(code, 500)


def status_of(refusal: Refusal) -> int:
    return status_of_code(code_for(refusal.reason))


def headers_of(refusal: Refusal) -> dict[str, str]:
    headers = {"www-authenticate": "Bearer"} if status_of(refusal) == 401 else {}
    if refusal.retry_after is not None:
        headers["retry-after"] = str(math.ceil(refusal.retry_after))
    return headers
