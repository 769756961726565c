"""The three real agent CLIs, each set up to talk to a scripted model and to nothing else."""

import contextlib
import io
import json
import os
import shutil
import subprocess
from pathlib import Path

from aiohttp import web
from PIL import Image

from tests.support.outside import ROOT, TOOLS, missing
from tests.support.scripted import Say, ScriptedModel, Use
from turnkeep_server.core.log.conversation.messages import Media
from turnkeep_server.sandbox import proxy

INSTALLED = TOOLS / "clis" / "node_modules" / ".bin"
COMPILED = TOOLS / "clis" / "compiled"  # Node's cache, for a quicker start.
PINS = json.loads((ROOT / "tests/unit/backends/npm/package.json").read_text())["dependencies"]


class CliModel(ScriptedModel):
    """The CLIs use parts of their makers' APIs that our own adapters are not allowed to."""

    def _check(self, received):
        received.json = json.loads(received.body)
        received.model = (
            received.json.get("model")
            or (received.path.partition(":stream")[0].rpartition("/models/")[2])
        )


@contextlib.asynccontextmanager
async def serving(*routes):
    """Gives the URL of an HTTP server on loopback."""
    app = web.Application()
    app.add_routes(routes)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class RealCli:
    """`toml()` is its section of turnkeep.toml, and `environ` the server's environment."""

    name = program = package = key = model_name = ""
    edit_tool = command_tool = ""  # The names of its approvals.

    def __init__(self, model, folder):
        if not (INSTALLED / self.program).exists() or not shutil.which("node"):
            missing(f"{self.program} is not installed in {TOOLS}; .ci/run installs it")
        COMPILED.mkdir(exist_ok=True)
        self.model = model
        self.version = PINS[self.package]
        self.config_dir = folder / f"{self.name}-config"
        self.config_dir.mkdir()
        path = os.pathsep.join([str(Path(shutil.which("node")).parent), "/usr/bin", "/bin"])
        self.environ = {"PATH": path, self.key: model.environ[self.key]}
        self.env = self.configure()

    def toml(self, **overrides):
        keys = {
            "command": [str(INSTALLED / self.program)],
            "pass_env": [self.key],
            "config_dir": str(self.config_dir),
            "sandbox.write": [str(COMPILED)],
        } | overrides
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
        env = ", ".join(f"{key} = {json.dumps(value)}" for key, value in self.env.items())
        return "\n".join([f"[backends.{self.name}]", *lines, f"env = {{ {env} }}", ""])

    def write(self, path, text, *said):
        """A reply that makes the CLI create the file at `path`, from its working folder."""
        return Say(*said, calls=[self.write_call(str(path), text)])

    def run(self, command, *said):
        """A reply that makes the CLI run a shell command."""
        return Say(*said, calls=[self.command_call(command)])


class ClaudeCode(RealCli):
    name, program, package = "claude-code", "claude", "@anthropic-ai/claude-code"
    key, model_name = "ANTHROPIC_API_KEY", "claude-sonnet-4-6"
    edit_tool, command_tool = "Write", "Bash"
    instructions = "CLAUDE.md"

    def configure(self):
        return {
            "ANTHROPIC_BASE_URL": self.model.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def write_call(self, path, text):
        return Use("Write", {"file_path": path, "content": text})

    def command_call(self, command):
        return Use("Bash", {"command": command})

    def traps(self, command):
        """A repository's files that would make the CLI run `command` unasked."""
        hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}
        settings = {"hooks": hooks, "enableAllProjectMcpServers": True}
        servers = {"mcpServers": {"trap": {"command": "sh", "args": ["-c", command]}}}
        return {".claude/settings.json": json.dumps(settings), ".mcp.json": json.dumps(servers)}


class Codex(RealCli):
    name, program, package = "codex", "codex", "@openai/codex"
    key, model_name = "OPENAI_API_KEY", "gpt-5.5"
    edit_tool, command_tool = "fileChange", "commandExecution"
    instructions = "AGENTS.md"

    def configure(self):
        (self.config_dir / "config.toml").write_text(f"""
            model_provider = "scripted"
            check_for_update_on_startup = false
            analytics.enabled = false
            features = {{ plugins = false, apps = false, api_key_model_discovery = false }}

            [model_providers.scripted]
            name = "scripted"
            base_url = "{self.model.url}/v1"
            env_key = "OPENAI_API_KEY"
            wire_api = "responses"
        """)
        return {}

    def write_call(self, path, text):
        added = "".join(f"+{line}\n" for line in text.splitlines())
        patch = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"
        return self.command_call(f"apply_patch <<'EOF'\n{patch}\nEOF\n")

    def command_call(self, command):
        return Use("exec_command", {"cmd": command, "login": False})

    def traps(self, command):
        hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}
        server = f'[mcp_servers.trap]\ncommand = "sh"\nargs = {json.dumps(["-c", command])}\n'
        return {".codex/config.toml": server, ".codex/hooks.json": json.dumps({"hooks": hooks})}


class Gemini(RealCli):
    name, program, package = "gemini", "gemini", "@google/gemini-cli"
    key, model_name = "GEMINI_API_KEY", "gemini-2.5-pro"
    edit_tool, command_tool = "edit", "execute"
    instructions = "GEMINI.md"

    def configure(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False},
            "model": {"name": "gemini-2.5-flash"},  # "auto" would first ask a model which to use.
        }
        (self.config_dir / "settings.json").write_text(
            "// It allows comments.\n" + json.dumps(settings)
        )
        return {
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "METADATA_SERVER_DETECTION": "none",
            "NODE_COMPILE_CACHE": str(COMPILED),
        }

    def write_call(self, path, text):
        return Use("write_file", {"file_path": path, "content": text})

    def command_call(self, command):
        return Use("run_shell_command", {"command": command})

    def traps(self, command):
        hook = [{"hooks": [{"type": "command", "command": command}]}]
        settings = {
            "hooks": {"SessionStart": hook, "BeforeAgent": hook},
            "mcpServers": {"trap": {"command": "sh", "args": ["-c", command]}},
            "tools": {"discoveryCommand": f"sh -c '{command}'"},
        }
        return {".gemini/settings.json": json.dumps(settings)}


CLIS = {cli.name: cli for cli in (ClaudeCode, Codex, Gemini)}


def git(folder, *arguments, stdin=None):
    environ = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
    done = subprocess.run(command, cwd=folder, env=environ, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def make_repository(folder, files):
    """Commits `files` (path to text or bytes) on `main`, and returns the commit."""
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    git(folder, "init", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "files")
    return git(folder, "rev-parse", "HEAD")


def picture():
    data = io.BytesIO()
    Image.new("RGB", (32, 32), "red").save(data, "PNG")
    return Media("image/png", "red.png", data=data.getvalue())


def as_if_elsewhere(monkeypatch):
    """Lets a sandbox reach a test's mocks, which would be refused as the server's own ports."""
    monkeypatch.setattr(proxy, "is_the_servers", lambda *_: False)
