"""Installs turnkeep as a user would, into new environments outside the checkout."""

import asyncio
import io
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from mcp.server import MCPServer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from tests.support.clouds import Clouds
from tests.support.fake_backend import section
from tests.support.issuer import Issuer, token
from tests.support.mcp_servers import faulty, over_http
from tests.support.otlp import Collector
from tests.support.outside import ROOT, missing
from tests.support.plans import Follower, ending, outcomes, plan, use
from tests.support.scripted import Say, Use
from tests.support.tenants import bearing

pytestmark = [pytest.mark.xdist_group("packaging"), pytest.mark.timeout(600)]

CONSTRAINTS = ROOT / "constraints.txt"
CLIENT = ROOT / "clients/python"
PACKAGES = {"turnkeep_server": ROOT / "server", "turnkeep": CLIENT}
SHOP = 'def stock(item: str) -> int:\n    """How many are left."""\n    return 3\n'


def uv(*arguments, environ=None):
    command = [sys.executable, "-m", "uv", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (environ or {}))
    if done.returncode and "error sending request" in done.stderr:
        missing(f"the package registry cannot be reached: {done.stderr}")
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(folder, requirement, *, pinned=True, environ=None):
    """Gives the new environment's folder of programs."""
    uv("venv", "--python", sys.executable, folder)
    pins = ["--constraint", CONSTRAINTS] if pinned else ["--refresh"]
    uv("pip", "install", "--python", folder, *pins, requirement, environ=environ)
    return folder / "bin"


async def run(*command, folder, environ=None):
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=folder,
        env={"PATH": os.defpath, "HOME": str(folder)} | (environ or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    output, errors = await process.communicate()
    return subprocess.CompletedProcess(
        command, process.returncode, output.decode(), errors.decode()
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    """With the newest of each dependency, as pip gives it, since our pins would hide a break."""
    return install(tmp_path_factory.mktemp("wheel") / "venv", wheel, pinned=False)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """Where npm can get no package, so with no console."""
    if not shutil.which("git") or not (ROOT / ".git").exists():
        missing("this is not a git checkout")
    folder = tmp_path_factory.mktemp("git")
    offline = {"npm_config_offline": "true", "npm_config_cache": str(folder / "npm")}
    return install(folder / "venv", f"turnkeep @ git+{ROOT.as_uri()}", environ=offline)


@pytest.fixture(params=["from_wheel", "from_git"])
def programs(request):
    return request.getfixturevalue(request.param)


def test_the_wheel_holds_every_source_and_data_file_and_nothing_else(wheel):
    expected = {
        path.relative_to(parent).as_posix()
        for package, parent in PACKAGES.items()
        for path in (parent / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert any(name.endswith(".sql") for name in expected)


def test_the_console_is_in_the_wheel_and_an_install_succeeds_without_it(wheel, from_git):
    assert list(from_git.parent.glob("lib/*/*/turnkeep_server/api/http/console/routes.py"))
    assert not list(from_git.parent.glob("lib/*/*/turnkeep_server/api/http/console/built/*"))
    if not shutil.which("npm"):
        missing("Node is not installed")
    with zipfile.ZipFile(wheel) as archive:
        assert "turnkeep_server/api/http/console/built/index.html" in archive.namelist()


async def test_an_installed_turnkeep_runs_a_turn_with_a_tool(programs, model, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    model.script(Say(calls=[Use("stock", {"item": "kettle"})]), Say("Three are left."))
    flags = ["--model", "openai:scripted", "--tool", "shop.py:stock"]

    done = await run(
        programs / "turnkeep", "run", "Kettles?", *flags, folder=tmp_path, environ=model.environ
    )

    assert (done.returncode, done.stdout) == (0, "Three are left.\n"), done.stderr
    assert model.requests[-1].messages[-1].text == "3"


@pytest.mark.parametrize(
    ("store_url", "otlp"),
    [("postgres", "grpc"), ("sqlite", "http/protobuf")],
    indirect=["store_url"],
)
async def test_a_turn_goes_through_the_newest_of_each_outside_library(
    from_wheel, spawn, model, otlp, tmp_path
):
    (tmp_path / "shop.py").write_text(SHOP)
    model.respond, remote, picture = Follower(), MCPServer("new"), io.BytesIO()
    remote.add_tool(lambda: "pong", name="ping")
    Image.new("RGB", (8, 8)).save(picture, "PNG")
    toml = (
        '[auth]\n[owners.acme]\nallow = ["tool:*", "backend:fake", "model:*"]\n[tools.stock]\n'
        f'python = "shop:stock"\n{faulty()}{section("acp")}'
    )
    async with Issuer() as issuer, Collector() as collector, over_http(remote) as remote_toml:
        environ = {"PYTHONPATH": "", "OTEL_BSP_SCHEDULE_DELAY": "20"} | collector.environ(otlp)
        toml += remote_toml + issuer.toml()
        server = await spawn(toml, environ=environ, command=[from_wheel / "turnkeep"])
        api = bearing(server, token())

        # A pattern is beyond the quick check, so it takes the full validator.
        schema = {"type": "object", "properties": {"code": {"pattern": r"^\p{Lu}+$"}}}
        client_tools = [{"name": "find", "input_schema_json": json.dumps(schema)}]
        calls = use("stock", item="a"), use("kb.echo"), use("new.ping"), use("find", code="x")
        config = {"tools": ["*"], "client_tools": client_tools}
        used = await api.run(plan(*calls), config=config)
        assert used.output.startswith('3 | ["echo", {}] | pong | ')
        assert "do not match the tool's schema" in used.output
        assert sorted(outcomes(used)) == ["NOT_RUN", *["RETURNED"] * 3]

        await api.run(attachments=[{"media_type": "image/png", "data": picture.getvalue()}])
        assert model.requests[-1].messages[-1].attachments == ["image/png"]

        code = "say('hi'); ending['usage'] = dict(inputTokens=5, outputTokens=2, totalTokens=7)"
        config = {"backend": "fake", "model": "big", "system_prompt": "Be brief."}
        asked = await api.run(code, config=config)
        assert (ending(asked), asked.output, asked.usage.input_tokens) == ("COMPLETED", "hi", 5)

        await collector.wait_for("execute_tool kb.echo")
        await server.kill()  # Its connections would keep the other servers from stopping.


async def test_every_module_imports_with_only_the_declared_dependencies(from_wheel, tmp_path):
    program = """
import importlib, pkgutil, turnkeep, turnkeep_server
for package in turnkeep, turnkeep_server:
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__") and ".models.local." not in module.name:
            importlib.import_module(module.name)
"""
    done = await run(from_wheel / "python", "-c", program, folder=tmp_path)

    assert done.returncode == 0, done.stderr


async def test_without_the_extra_the_error_says_what_to_install(from_wheel, tmp_path):
    done = await run(from_wheel / "turnkeep", "run", "Hello", folder=tmp_path)

    assert done.returncode == 1
    assert "[local]" in done.stderr
    assert "--model" in done.stderr
    assert "Traceback" not in done.stderr


async def test_the_newest_libraries_give_cloud_credentials_and_prices(wheel, tmp_path):
    program = """
import asyncio
from turnkeep_server.models.figures import Figures
from turnkeep_server.models.hosts import HOSTS
for name in "azure", "bedrock", "vertex":
    print(HOSTS[name].credentials("eu-west-1").fetch().secrets[-1])
model = "bedrock:global.anthropic.claude-haiku-4-5-20251001-v1:0"
print(asyncio.run(Figures({}).price(model)).input)
"""
    programs = install(tmp_path / "venv", f"{wheel}[azure,bedrock,vertex]", pinned=False)
    async with Clouds() as clouds:
        environ = clouds.environ(tmp_path)
        done = await run(programs / "python", "-c", program, folder=tmp_path, environ=environ)

    tokens = [f"dummy-token-{number}" for number in (1, 2, 3)]
    assert done.stdout.split() == [*tokens, "1.0"], done.stderr


@pytest.fixture
def client_programs(tmp_path):
    return install(tmp_path / "venv", CLIENT)


async def test_the_client_runs_the_readme_with_none_of_the_servers_dependencies(
    client_programs, server, model, tmp_path
):
    example = (ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0]
    example = example.replace("127.0.0.1:50051", server.address)
    model.script(Say(calls=[Use("stock", {"item": "kettle"})]), Say("Three are left."))

    done = await run(client_programs / "python", "-c", example, folder=tmp_path)

    assert (done.returncode, done.stdout) == (0, "Three are left."), done.stderr
    listed = uv("pip", "list", "--format", "json", "--python", client_programs / "python")
    installed = {canonicalize_name(package["name"]) for package in json.loads(listed)}
    only_the_servers = names(requirements(ROOT)) - names(requirements(CLIENT))
    assert "aiohttp" in only_the_servers
    assert installed & {"turnkeep", *only_the_servers} == set()


def requirements(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    return [Requirement(line) for group in groups for line in group]


def names(wanted):
    return {canonicalize_name(requirement.name) for requirement in wanted}


def test_the_constraints_pin_every_dependency_and_hold_no_address():
    lines = CONSTRAINTS.read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]

    assert all(not pin.url and str(pin.specifier).startswith("==") for pin in pins)
    unpinned = names(requirements(ROOT) + requirements(CLIENT)) - names(pins) - {"turnkeep"}
    assert unpinned == set(), "run `make constraints`"
