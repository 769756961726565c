"""One run's surroundings: the model, empty stores, and the target's servers."""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

from tests.bench import clients, peers
from tests.bench.processes import Process, cpu_ms, free_port
from tests.support.outside import missing
from tests.support.postgres import PostgresCluster
from tests.support.servers import PYTHONPATH

NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_METRICS_ENABLED": "false",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "OTEL_SDK_DISABLED": "true",
}


class Server(Process):
    """A target's server, once `Stack.launch` has given it a `client` and a `ready` time."""

    @property
    def api(self):
        return self.client.api


class Stack:
    def __init__(self, target, log):
        self.target = target
        self.postgres = None
        self._log = log
        self._database_pids = []
        self._cleanup = contextlib.AsyncExitStack()

    async def __aenter__(self):
        try:
            await self._start()
        except BaseException:
            await self._cleanup.aclose()
            raise
        return self

    async def __aexit__(self, *_):
        await self._cleanup.aclose()

    async def _start(self):
        if (peer := self.target.peer) and not peers.is_installed(peer):
            missing(f"{peer} could not be installed")
        # Beside the results, since the system's temporary folder may be in memory.
        scratch = tempfile.TemporaryDirectory(dir=self._log.parent)
        self.folder = Path(self._cleanup.enter_context(scratch))
        shutil.copytree(Path(__file__).parent / "apps", self.folder, dirs_exist_ok=True)
        (self.folder / ".adk").mkdir()
        (self.folder / ".adk/config.json").write_text('{"telemetry": false}')
        self.environ = {"LANG": "C.UTF-8", "HOME": str(self.folder), "PATH": os.defpath}
        self.store_url = f"sqlite:///{self.folder}/store.db"
        await self._start_model()
        if "postgres" in self.target.stores:
            self._start_postgres()
        if "redis" in self.target.stores:
            await self._start_redis()

    async def _start_model(self):
        port = free_port()
        command = [sys.executable, "-m", "tests.bench.model", "--port", str(port)]
        command += ["--format", self.target.wire_format]
        self.model_process = await self._spawn(Process, command, port, PYTHONPATH=PYTHONPATH)
        self.model = clients.Model(self.model_process.address)
        self._cleanup.push_async_callback(self.model.close)
        url = f"http://{self.model_process.address}"
        self.environ |= {
            "OPENAI_BASE_URL": f"{url}/v1",
            "ANTHROPIC_BASE_URL": url,
            "GOOGLE_GEMINI_BASE_URL": url,
        }
        self.environ |= {f"{maker}_API_KEY": "dummy" for maker in ("OPENAI", "ANTHROPIC", "GEMINI")}

    def _start_postgres(self):
        defaults = PostgresCluster(max_connections=100, shared_buffers="128MB")
        self.postgres = self._cleanup.enter_context(defaults)
        self.store_url = self.environ["DATABASE_URL"] = self.postgres.url()

    async def _start_redis(self):
        program = shutil.which("redis-server") or missing("redis-server is not on PATH")
        port = free_port()
        command = [program, "--bind", "127.0.0.1", "--port", str(port)]
        self._database_pids.append((await self._spawn(Process, command, port)).pid)
        self.environ |= {
            "REDIS_BROKER_ENABLED": "true",
            "REDIS_URL": f"redis://127.0.0.1:{port}/0",
            "N_JOBS_PER_WORKER": "40",  # Aegra's three workers admit only 30 runs by default.
        }

    async def _spawn(self, kind, command, port, **variables):
        process = kind(command, port, self._log, self.environ | variables)
        self._cleanup.callback(process.kill)
        await process.listening()
        return process

    async def launch(self, toml=""):
        """Starts one more of the target's servers on the store. `toml` is for turnkeep."""
        (self.folder / "turnkeep.toml").write_text(toml)
        port, peer = free_port(), self.target.peer
        words = self.target.command.split()
        model = f"http://{self.model_process.address}"
        program, *arguments = [
            w.format(port=port, store=self.store_url, model=model) for w in words
        ]
        program = peers.FOLDER / peer / "bin" / program if peer else sys.executable
        variables = NO_TELEMETRY if peer else {"PYTHONPATH": PYTHONPATH}
        async with asyncio.timeout(180):
            server = await self._spawn(Server, [program, *arguments], port, **variables)
            server.client = self.connect(server)
            while not await server.client.ready():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        server.ready = time.monotonic()
        return server

    def connect(self, server):
        client = self.target.client(server.address)
        self._cleanup.push_async_callback(client.close)
        return client

    def database_cpu_ms(self):
        """Of PostgreSQL and Redis. SQLite counts as the server."""
        return sum(
            map(cpu_ms, self._database_pids + ([self.postgres.pid] if self.postgres else []))
        )

    def stored_kib(self, *, with_search_index=True):
        """Pages in use, with indexes and dead rows, and without write-ahead logs or Redis."""
        if self.postgres:
            query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
            query += "" if with_search_index else " WHERE relname <> 'session_words'"
            return int(self.postgres.sql(query)) / 1024
        query = "SELECT sum(pgsize) FROM dbstat"
        if not with_search_index:
            query += " WHERE name <> 'session_words' AND name NOT GLOB 'session_terms_*'"
        with contextlib.closing(sqlite3.connect(self.folder / "store.db")) as database:
            return database.execute(query).fetchone()[0] / 1024

    def wal_mib(self):
        if self.postgres:
            return int(self.postgres.sql("SELECT sum(size) FROM pg_ls_waldir()")) / 2**20
        return (self.folder / "store.db-wal").stat().st_size / 2**20
