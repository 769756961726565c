"""Gemini CLI, over the Agent Client Protocol."""

import dataclasses
import json
import re

import acp

from turnkeep_server.backends.adapters.acp import AcpDialogue
from turnkeep_server.backends.approvals import requests
from turnkeep_server.backends.backend import BackendError, Failure, Question, Supports
from turnkeep_server.backends.cli import Cli, Launch
from turnkeep_server.backends.home import Home, instructions
from turnkeep_server.backends.keys import GOOGLE, Provider
from turnkeep_server.backends.link import Dialogue, Json, Link
from turnkeep_server.backends.logins import LOGIN_FILES

_KEYS = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT")
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class Gemini(Cli):
    program = "gemini"
    package = "@google/gemini-cli"
    oldest = (0, 72, 0)
    login_advice = (
        'set pass_env = ["GEMINI_API_KEY"] and a valid key, or sign in with `gemini` and set '
        'config_dir = "~/.gemini"'
    )
    own_folder = "home/.gemini"
    login_files = LOGIN_FILES["gemini"]  # Its refresh token lasts, so each copy renews itself.
    login_hosts = tuple(f"{name}.googleapis.com:443" for name in ("cloudcode-pa", "oauth2", "www"))
    cloud_switches = ("GOOGLE_GENAI_USE_VERTEXAI",)
    supports = Supports(reasoning_effort=False)
    grace_seconds = 0.0

    def provider(self) -> Provider:
        chosen = self._settings()["security"]["auth"]["selectedType"]
        return dataclasses.replace(GOOGLE, keys=()) if chosen == "oauth-personal" else GOOGLE

    def prepare(self, question: Question, home: Home) -> Launch:
        home.drop_if_moved(["home/.gemini/projects.json", "home/.gemini/*/*/.project_root"])
        home.files.write("home/.gemini/settings.json", json.dumps(self._settings()).encode())
        # It appends this file to its own instructions, and would import each `@path` in it.
        added = f"\n{instructions(question.cwd, ['GEMINI.md'])}\n\n{question.system_prompt}"
        memory = self.operators_file("GEMINI.md") + re.sub(r"(?<!\S)@", r"\\@", added)
        home.files.write("home/.gemini/GEMINI.md", memory.strip().encode())
        arguments = ["--acp", "--approval-mode=default"]
        if question.model:
            arguments.append(f"--model={question.model}")
        environ = {
            "GEMINI_CLI_HOME": str(home.state / "home"),
            # `--skip-trust` would run the repository's hooks and MCP servers.
            "GEMINI_CLI_TRUST_WORKSPACE": "false",
            "GEMINI_CLI_NO_RELAUNCH": "1",  # One Node process instead of two.
            "NO_BROWSER": "true",
        }
        # Even an untrusted repository's .env may set these, unless they are set already.
        environ |= {key: "" for key in (*_KEYS, "GOOGLE_CLOUD_LOCATION") if key not in self.environ}
        return Launch(arguments, environ)

    async def has_login(self, question: Question) -> bool:
        signed_in = self.config_dir and (self.config_dir / self.login_files[0]).exists()
        return bool(signed_in) or any(key in self.environ for key in _KEYS)

    def dialogue(self, question: Question, link: Link) -> Dialogue:
        return _Dialogue(dataclasses.replace(question, model="", system_prompt=""), link)

    def _settings(self) -> Json:
        return _adjusted(self.operators_file("settings.json") or "{}")


class _Dialogue(AcpDialogue):
    output_includes_thoughts = False
    chooses_login = False  # Its settings do, and choosing another would sign it out.
    action_of = staticmethod(requests.of_gemini)

    async def interrupt(self) -> bool:
        # Asked to stop, it erases the turn from its transcript, though the turn's edits remain.
        # It writes that transcript as it goes, so killing it loses nothing.
        return False

    def is_refusal(self, error: acp.RequestError) -> bool:
        # Google answers a bad key with 400.
        return super().is_refusal(error) or "API key not valid" in str(error)


def _adjusted(text: str) -> Json:
    try:
        settings: Json = json.loads(_STRING_OR_COMMENT.sub(r"\1", text))
        auth = settings.setdefault("security", {}).setdefault("auth", {})
        auth.setdefault("selectedType", "gemini-api-key")
        settings.setdefault("privacy", {}).setdefault("usageStatisticsEnabled", False)
        # Nobody types to its commands, and Landlock gives no terminal to run them in.
        settings.setdefault("tools", {}).setdefault("shell", {})["enableInteractiveShell"] = False
        # It would delete old transcripts, and one whose only turn failed.
        general = settings.setdefault("general", {})
        general.update(enableAutoUpdate=False, sessionRetention={"enabled": False})
    except (ValueError, AttributeError) as error:
        raise BackendError(Failure.FAILED, f"its settings.json is not valid: {error}") from None
    return settings
