import shutil
import subprocess
from pathlib import Path

import aiohttp
import pytest

from tests.support.outside import ROOT, TOOLS, missing


@pytest.fixture
async def serve_http(serve):
    """As `serve`, with the HTTP port open at `server.url`."""
    return lambda toml="", **options: serve(toml, **{"http_listen": "127.0.0.1:0"} | options)


@pytest.fixture
async def web(serve_http):
    return await serve_http()


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder with the pages' scripts, and the packages that they import."""
    if not (packages := TOOLS / "pages" / "node_modules").exists():
        missing(
            f"the front ends' packages are not in {TOOLS}; scripts/install-test-tools adds them"
        )
    folder = tmp_path_factory.mktemp("pages")
    shutil.copytree(Path(__file__).parent / "pages/npm", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "clients/typescript/src", folder / "client")
    (folder / "node_modules").symlink_to(packages)
    return folder


@pytest.fixture(scope="session")
def puppets(project):
    """The address of one Node process, in which the real clients do as the tests say."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["node", "puppets.js"], cwd=project, text=True, **pipes) as node:
        yield node.stdout.readline().strip()
