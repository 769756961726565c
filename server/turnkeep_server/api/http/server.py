"""Opens and closes the HTTP port, in the server's own event loop."""

import asyncio
import resource

import uvicorn
from uvicorn.server import ServerState

from turnkeep_server.api.http.app import App
from turnkeep_server.api.http.connection import IDLE_SECONDS, Connection, Connections
from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.schema import TlsConfig

MOST_CONNECTIONS = 20_000
HANDSHAKE_SECONDS = 10.0
FAREWELL_SECONDS = 1.0  # For the last responses to reach their clients.


class HttpServer:
    """It takes uvicorn's protocol but not its `Server`, which would handle the signals itself."""

    def __init__(self, app: App) -> None:
        self._settings = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",  # It warns of each bad request, and anyone can send those.
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=IDLE_SECONDS,
        )
        self._settings.load()
        self._state = ServerState()
        self._listener: asyncio.Server | None = None
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # Turns need the other half.
        self._connections = Connections(min(MOST_CONNECTIONS, files // 2))

    async def start(self, address: str, tls: TlsConfig | None, *, shares_port: bool) -> str:
        """Returns the address with the port that it got."""
        context = None
        if tls is not None:
            from turnkeep_server.api.http.tls import server_context

            context = server_context(tls)
        host, _, port = address.rpartition(":")
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                lambda: Connection(self._settings, self._state, self._connections),
                host.strip("[]"),
                int(port),
                ssl=context,
                ssl_handshake_timeout=HANDSHAKE_SECONDS if context else None,
                backlog=4096,
                reuse_port=shares_port,
            )
        except OSError as error:
            raise SetupError(f"Cannot listen on {address}: {error.strerror}") from None
        return f"{host}:{self._listener.sockets[0].getsockname()[1]}"

    async def stop(self, grace: float = 0) -> None:
        """Sends clients elsewhere for new calls. A later call may shorten the grace."""
        self._connections.is_port_closed = True
        if self._listener is not None:
            self._listener.close()
        for connection in list(self._state.connections):
            connection.shutdown()
        if self._state.tasks:
            _, late = await asyncio.wait(self._state.tasks, timeout=grace + FAREWELL_SECONDS)
            for connection in list(self._state.connections) if late else ():
                connection.transport.abort()
