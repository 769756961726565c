"""Settings for MCP servers that tests start: a faulty one on stdio, and any one over HTTP."""

import asyncio
import contextlib
import json
import socket
import sys
from pathlib import Path

import uvicorn

FAULTY_SERVER = Path(__file__).with_name("faulty_mcp_server.py")


def faulty(*flags, name="kb", script=FAULTY_SERVER):
    return f"[mcp.{name}]\ncommand = {json.dumps([sys.executable, '-S', str(script), *flags])}\n"


@contextlib.asynccontextmanager
async def over_http(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(server.streamable_http_app(), log_config=None, ws="none")
        host = uvicorn.Server(config)
        serving = asyncio.create_task(host.serve([listener]))
        try:
            yield f'[mcp.new]\nurl = "http://127.0.0.1:{listener.getsockname()[1]}/mcp"\n'
        finally:
            host.should_exit = True
            await serving
