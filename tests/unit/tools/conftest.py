import contextlib
import itertools
import os
import sys
import textwrap

import pytest

from turnkeep_server.config.load import load_config
from turnkeep_server.sandbox.sandbox import Sandbox
from turnkeep_server.tools.toolbox import Toolbox


@pytest.fixture
async def toolbox(tmp_path, server_log, monkeypatch):
    """`await toolbox(toml, source=..., environ=...)`. The source becomes the module `shop`."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    numbers = itertools.count()
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(sys.modules.pop, "shop", None)

        async def start(toml, *, source=None, environ=None):
            if source is not None:
                (tmp_path / "shop.py").write_text(textwrap.dedent(source))
            path = tmp_path / f"tools-{next(numbers)}.toml"
            path.write_text(toml)
            environ = {"PATH": os.environ["PATH"]} | (environ or {})
            config = load_config(environ, path)
            box = Toolbox(config, environ, Sandbox(config, environ))
            stack.push_async_callback(box.close)
            await box.start()
            return box

        yield start
