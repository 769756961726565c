"""Real servers for tests: in this process, or as `turnkeep serve` processes that can be killed."""

import asyncio
import contextlib
import json
import os
import signal
import sys

from msgspec.structs import replace

from tests.support.calls import Api
from tests.support.outside import ROOT
from turnkeep.v1.agent_runtime_pb2_grpc import AgentRuntimeServiceStub
from turnkeep_server.app.serving import serving
from turnkeep_server.config.load import load_config

MODEL = "openai:scripted"
PYTHONPATH = os.pathsep.join(str(ROOT / folder) for folder in (".", "server", "clients/python"))
FORMATS = ("openai", "openai-responses", "anthropic", "gemini")


def write_config(path, toml):
    """The test's own TOML, and quick retries for each provider that it leaves alone."""
    quick = [
        f'[providers.{name}]\nfirst_backoff = "1ms"\nmax_attempts = 3\n'
        for name in FORMATS
        if f"[providers.{name}]" not in toml
    ]
    path.write_text("\n".join([toml, *quick]))
    return path


class InProcess:
    """A server on the test's own event loop."""

    def __init__(self, config_path, environ, store_url, **settings):
        self._environ, self._settings = environ, settings
        self._stack = contextlib.AsyncExitStack()
        self.store_url = store_url
        self._config = self._load(config_path)

    def _load(self, path):
        config = load_config(self._environ, path, listen="127.0.0.1:0", store=self.store_url)
        data_dir = str(path.parent / config.server.data_dir)  # Never in the checkout.
        ours = {"model": config.server.model or MODEL, "drain": 0, "data_dir": data_dir}
        return replace(config, server=replace(config.server, **ours | self._settings))

    async def reload(self, config_path):
        await self.parts.reload(self._load(config_path), self._environ)

    async def start(self):
        server = await self._stack.enter_async_context(serving(self._config, self._environ))
        self.address, self.parts = server.address, server.parts
        self.url = f"http://{server.http_address}"  # If it was given `http_listen`.
        self.api = Api(self.address)
        self.stub = AgentRuntimeServiceStub(self.api.channel)
        return self

    async def stop(self):
        """Drains it, with no grace unless it was given `drain`. Its channel stays open."""
        await self._stack.aclose()

    async def close(self):
        await self.stop()
        if hasattr(self, "api"):
            await self.api.channel.close()


class Process:
    """`turnkeep serve`. Started again, it has the same address, store and `api`."""

    def __init__(self, config_path, environ, store_url, flags=(), command=None):
        self._command = command or [sys.executable, "-m", "turnkeep_server.cli"]
        self._flags = ["--config", str(config_path), "--model", MODEL, "--store", store_url, *flags]
        self._folder = config_path.parent
        self.environ = {"PATH": os.environ["PATH"], "PYTHONPATH": PYTHONPATH} | environ
        self.store_url = store_url
        self.address = "127.0.0.1:0"
        self.api = self.process = None
        self.log = []  # Lines of its standard error.
        self.logged = asyncio.Event()

    async def start(self):
        self.process = await self._spawn(["serve", "--listen", self.address, *self._flags])
        listening = asyncio.get_running_loop().create_future()
        self._reading = asyncio.create_task(self._read_log(self.process.stderr, listening))
        self.address = await listening
        self.api = self.api or Api(self.address)
        self.stub = AgentRuntimeServiceStub(self.api.channel)
        return self

    async def _spawn(self, arguments):
        return await asyncio.create_subprocess_exec(
            *self._command,
            *arguments,
            cwd=self._folder,
            env=self.environ,
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            limit=1 << 24,
        )

    async def ready(self):
        """Waits until `api` has connected again, after a restart."""
        await self.api.ListSessions(page_size=1, wait_for_ready=True)

    async def kill(self):
        await self.signal(signal.SIGKILL)

    async def signal(self, number):
        """Returns its exit code."""
        with contextlib.suppress(ProcessLookupError):
            self.process.send_signal(number)
        return await self.process.wait()

    async def restart(self):
        """`kill -9`, and a new start."""
        await self.kill()
        await self.start()
        await self.ready()

    async def close(self):
        if self.process is not None:
            await self.kill()
            self._reading.cancel()
        if self.api is not None:
            await self.api.channel.close()

    async def _read_log(self, stderr, listening):
        async for line in stderr:
            self.log.append(text := line.decode(errors="replace").rstrip())
            self.logged.set()
            print(text, file=sys.stderr)
            if '"serving HTTP"' in text:  # A restart takes the same port.
                self.url = json.loads(text)["url"]
                self._flags += ["--http", self.url.partition("//")[2]]
            if '"listening"' in text and not listening.done():
                listening.set_result(json.loads(text)["address"])
        if not listening.done():
            listening.set_exception(RuntimeError(f"the server did not start: {self.log}"))
