"""The server that `run` and `chat` start for themselves."""

import os
import tempfile
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from turnkeep_server.app.serving import serving
from turnkeep_server.cli.conversation.edits import Edits
from turnkeep_server.config.access import for_private_use
from turnkeep_server.config.descriptors import within_descriptor_limit
from turnkeep_server.config.load import load_config
from turnkeep_server.config.schema import BackendConfig, Config


@asynccontextmanager
async def private_server(flags: Namespace, edits: Edits) -> AsyncIterator[str]:
    """Gives its address."""
    with tempfile.TemporaryDirectory(prefix="turnkeep-") as folder:
        # A running `turnkeep serve` may hold the port for metrics.
        environ = {**os.environ, "OTEL_METRICS_EXPORTER": "none"}
        config = within_descriptor_limit(_config(flags, folder))
        try:
            async with serving(config, environ) as server:
                yield server.address
        finally:
            if not flags.store:
                await edits.rescue(config)


def _config(flags: Namespace, folder: str) -> Config:
    # Never the configured store, which a running `turnkeep serve` may hold.
    store = flags.store or f"sqlite:///{folder}/turnkeep.db"
    config = load_config(os.environ, flags.config, listen="127.0.0.1:0", store=store, processes=1)
    server = config.server
    if not flags.store:  # Clones last as long as their sessions.
        server = replace(server, data_dir=f"{folder}/data")
        config = replace(config, webhooks={})  # A receiver could not look such a session up.

    # The default model is made ready at start-up, and a CLI's turn has no use for it.
    agent = config.agents.get(flags.agent or config.default_agent or "default")
    if flags.backend or (agent and agent.backend):
        server = replace(server, model=None)
        if flags.backend and not config.backends:
            # So that the turn is refused for its backend, without loading the embedded model.
            config = replace(config, backends={"codex": BackendConfig(enabled=False)})
    elif flags.model:
        server = replace(server, model=flags.model)
    return for_private_use(replace(config, server=server))
