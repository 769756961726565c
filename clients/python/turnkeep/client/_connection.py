"""How both clients reach a server, and when they try again."""

import logging
import os
import random
import time
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Protocol

import grpc

from turnkeep import v1
from turnkeep.client import _tracing
from turnkeep.client._errors import CallError, TurnkeepError, Unavailable, from_status
from turnkeep.client._loopback import must_bypass_proxy

DEFAULT_ADDRESS = "127.0.0.1:50051"
FIRST_CONTACT_SECONDS = 2.0
_RENEWALS = 20  # Of the token, in a row. A long wait may outlast several tokens.
_LONGEST_BACKOFF_AFTER = 2.0  # Seconds of waiting, from which on tries are up to a second apart.
# gRPC gives a call that was never sent the same code as one that was cut: only its words differ.
_NEVER_SENT = ("failed to connect", "errors resolving", "dns resolution failed")

# While it returns true, a call waits for as long as it takes for a server that was once reached.
Persist = Callable[[], bool]
# A function is asked before the first call, and again whenever the server refuses its last answer.
Token = str | Callable[[], str]
AsyncToken = Token | Callable[[], Awaitable[str]]
Metadata = tuple[tuple[str, str], ...]


class Activity(Protocol):
    """A stream or a worker, which ends with its client."""

    def on_client_close(self) -> None: ...


def channel_options(address: str, keepalive: float) -> list[tuple[str, int]]:
    return [
        ("grpc.enable_http_proxy", int(not must_bypass_proxy(address))),
        ("grpc.keepalive_time_ms", int(keepalive * 1000)),
        ("grpc.http2.max_pings_without_data", 0),
        # gRPC's own back-off grows to two minutes, and is shared with other channels: a restarted
        # server would go unnoticed.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),
        ("grpc.min_reconnect_backoff_ms", 5000),  # Despite its name, the time-out for connecting.
    ]


def credentials(tls: bool | grpc.ChannelCredentials) -> grpc.ChannelCredentials | None:
    return grpc.ssl_channel_credentials() if tls is True else tls or None


class Connection:
    """What a client's calls share."""

    def __init__(self, token: AsyncToken | None, retry_for: float) -> None:
        self._fetch_token = token if callable(token) else None
        # None until the function has been asked.
        self._authorization = None if callable(token) else _authorization(token)
        self.retry_for = retry_for
        self.reached = False
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork, which has none of the client's threads."""
        return os.getpid() != self._process

    def check_process(self) -> None:
        if self.is_inherited:
            raise TurnkeepError(
                "this client was made before os.fork(), and cannot be used in the child: fork"
                " before making any client, or start processes with the spawn method"
            )

    @property
    def metadata(self) -> Metadata:
        self.check_process()
        if (authorization := self._authorization) is None:
            assert self._fetch_token is not None
            authorization = self._authorization = _authorization(self._fetch_token())
        return authorization + _tracing.headers()

    async def async_metadata(self) -> Metadata:
        if self._authorization is None and self._fetch_token is not None:
            token = self._fetch_token()
            self._authorization = _authorization(await token if isawaitable(token) else token)
        return self.metadata

    def forget_token(self) -> bool:
        """Whether the next try will ask for another."""
        if self._fetch_token is not None:
            self._authorization = None
        return self._fetch_token is not None


def _authorization(token: object) -> Metadata:
    if not isinstance(token, str | None):
        raise TypeError("the token must be a string, or a function that returns one")
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("the token has characters that a header cannot carry")
    return (("authorization", f"Bearer {token}"),) if token else ()


class Retries:
    """The back-off of one call or stream."""

    def __init__(
        self, connection: Connection, timeout: float | None = None, persist: Persist | None = None
    ) -> None:
        self._connection = connection
        self._persist = persist
        self._outage_logged = False
        self._renewals = 0
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._waited = 0.0

    def time_left(self) -> float | None:
        return None if self._deadline is None else max(0, self._deadline - time.monotonic())

    def progressed(self) -> None:
        self._connection.reached = True
        self._renewals = 0
        self._waited = 0.0

    def delay_after(self, failure: grpc.RpcError) -> float:
        """How long to wait before the next try. Raises the typed error if there is to be none."""
        error = from_status(failure)
        if self._renews_token(error):
            return 0
        if not _is_transient(error):
            raise error from None
        if not any(words in str(error).lower() for words in _NEVER_SENT):
            self._connection.reached = True
        # A server that was never there is a wrong address; one that went away is restarting.
        patience = self._connection.retry_for
        if not self._connection.reached:
            patience = min(patience, FIRST_CONTACT_SECONDS)
        backoff = max(min(self._waited / _LONGEST_BACKOFF_AFTER, 1), 0.05) * random.uniform(0.5, 1)
        delay = max(backoff, error.retry_after or 0)
        self._waited += delay
        if self._persist and self._persist() and self._connection.reached:
            self._ride_out(error)
            return delay
        left = self.time_left()
        if self._waited > patience or (left is not None and delay >= left):
            raise error from None
        return delay

    def _renews_token(self, error: CallError) -> bool:
        """A token that expired long ago is unknown by now. A second unknown one is simply wrong."""
        is_unknown = error.reason == v1.ERROR_REASON_TOKEN_INVALID and not self._renewals
        if not (is_unknown or error.reason == v1.ERROR_REASON_TOKEN_EXPIRED):
            return False
        self._renewals += 1
        return self._renewals <= _RENEWALS and self._connection.forget_token()

    def _ride_out(self, error: CallError) -> None:
        if self._waited > _LONGEST_BACKOFF_AFTER:
            self._waited = _LONGEST_BACKOFF_AFTER  # So `retry_for` is left for after a stop.
            if not self._outage_logged:
                self._outage_logged = True
                message = "the worker is still waiting for its server: %s"
                logging.getLogger("turnkeep.client").warning(message, error)


def _is_transient(error: CallError) -> bool:
    throttled = error.reason in (v1.ERROR_REASON_RATE_LIMIT, v1.ERROR_REASON_STREAM_LIMIT)
    return (
        isinstance(error, Unavailable) or throttled or _cancelled_by_server(error) or _reset(error)
    )


def _cancelled_by_server(error: CallError) -> bool:
    """gRPC answers so to a call that arrives just as its server begins to stop."""
    ours = ("channel closed", "locally cancelled")
    return error.code is grpc.StatusCode.CANCELLED and not str(error).lower().startswith(ours)


def _reset(error: CallError) -> bool:
    """A proxy resets the stream if its server dies. The server's own INTERNAL has a reason."""
    return (
        error.code is grpc.StatusCode.INTERNAL and "RST_STREAM" in str(error) and not error.reason
    )
