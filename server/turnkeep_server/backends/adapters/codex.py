"""Codex, over the JSON-RPC of `codex app-server`."""

import base64
import dataclasses
import functools
import itertools
import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from turnkeep_server.backends.approvals import requests
from turnkeep_server.backends.backend import Answer, BackendError, Channel, Failure, Question
from turnkeep_server.backends.cli import Cli, Launch, images, session_lost, texts
from turnkeep_server.backends.home import Home, instructions
from turnkeep_server.backends.keys import OPENAI, Provider
from turnkeep_server.backends.link import Dialogue, Json, Link
from turnkeep_server.backends.logins import LOGIN_FILES, Renewal

_TOOL_ITEMS = {
    "commandExecution",
    "fileChange",
    "mcpToolCall",
    "dynamicToolCall",
    "collabAgentToolCall",
    "webSearch",
    "imageView",
    "imageGeneration",
}
_APPROVALS = {
    "item/commandExecution/requestApproval": "commandExecution",
    "item/fileChange/requestApproval": "fileChange",
    "item/permissions/requestApproval": "permissions",
    "mcpServer/elicitation/request": "mcpElicitation",
}
_BOOKKEEPING = {"threadId", "turnId", "itemId", "startedAtMs", "environmentId", "approvalId"}
_REPLACED = "These replace the earlier developer instructions:\n"
_METHOD_NOT_FOUND = -32601
_CLIENT = {"name": "turnkeep", "version": "1"}


class Codex(Cli):
    program = "codex"
    package = "@openai/codex"
    oldest = (0, 177, 0)
    login_advice = (
        'set pass_env = ["OPENAI_API_KEY"] and a valid key, or run `codex login` and set '
        'config_dir = "~/.codex"'
    )
    own_folder = "home/.codex"
    login_files = LOGIN_FILES["codex"]
    login_hosts = ("chatgpt.com:443", "auth.openai.com:443")

    def provider(self) -> Provider:
        settings = self._settings()
        url = self.environ.get(OPENAI.url_variable) or settings.get("openai_base_url")
        if not (custom := _custom_provider(settings)):
            return dataclasses.replace(OPENAI, default_url=url or OPENAI.default_url)
        keys = OPENAI.keys if custom.get("requires_openai_auth") else ()
        keys = (custom["env_key"],) if "env_key" in custom else keys
        return Provider(keys, "", custom.get("base_url", OPENAI.default_url), OPENAI.paths)

    def login_urls(self) -> Sequence[str]:
        return [self._settings().get("chatgpt_base_url", "")]

    def prepare(self, question: Question, home: Home) -> Launch:
        own = self._settings()
        home.drop_if_moved(["home/.codex/*.sqlite*"])
        home.files.write("home/.codex/config.toml", self.operators_file("config.toml").encode())
        repositorys = instructions(question.cwd, ["AGENTS.override.md"])
        memory = "\n\n".join(filter(None, [self.operators_file("AGENTS.md"), repositorys]))
        home.files.write("home/.codex/AGENTS.md", memory.encode())
        # Unless told otherwise it trusts a folder that it may write to, and loads its settings.
        cwd = home.work.resolve()
        distrust = (
            f'{_toml(str(each))}={{trust_level="untrusted"}}' for each in (cwd, *cwd.parents)
        )
        settings = {"projects": f"{{{','.join(distrust)}}}", "approvals_reviewer": '"user"'}
        if "sandbox_mode" not in own:
            # Its own sandbox cannot always start within ours, and it blocks `git commit`.
            mode = "danger-full-access" if home.is_confined else "workspace-write"
            settings["sandbox_mode"] = _toml(mode)
        if _key(home.environ):
            settings["cli_auth_credentials_store"] = '"ephemeral"'
        if base_url := home.environ.get("OPENAI_BASE_URL"):
            settings["openai_base_url"] = _toml(base_url)
        if home.models_url and _custom_provider(own) and self.provider().has_key(home.environ):
            name, url = _toml(own["model_provider"]), _toml(home.models_url)
            settings["model_providers"] = f"{{{name}={{base_url={url}}}}}"
        overrides = [f"--config={key}={value}" for key, value in settings.items()]
        return Launch(["app-server", *overrides], {"CODEX_HOME": str(home.state / "home/.codex")})

    def renewal(self, login: Json) -> Renewal | None:
        if not login["tokens"]["refresh_token"]:
            return None
        requests: list[Json] = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": _CLIENT}},
            {"method": "initialized"},
            {"id": 2, "method": "account/read", "params": {"refreshToken": True}},
        ]
        return Renewal(_expiry(login["tokens"].get("access_token", "")), requests=requests)

    async def has_login(self, question: Question) -> bool:
        # `codex login status` knows nothing of a custom provider's key.
        settings = self._settings()
        if settings.get("model_provider", "openai") != "openai":
            variable = _custom_provider(settings).get("env_key")
            return not variable or variable in self.environ
        return bool(_key(self.environ) or self.operators_file("auth.json"))

    def dialogue(self, question: Question, link: Link) -> Dialogue:
        return _Dialogue(question, link, _key(link.home.environ))

    def _settings(self) -> Json:
        try:
            return tomllib.loads(self.operators_file("config.toml"))
        except ValueError as error:
            raise BackendError(Failure.FAILED, f"its config.toml is not valid: {error}") from None


def _expiry(token: str) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (LookupError, TypeError, ValueError):
        return math.inf  # It is renewed once it has been refused.


def _key(environ: Mapping[str, str]) -> str:
    return next(filter(None, map(environ.get, OPENAI.keys)), "")


def _custom_provider(settings: Json) -> Json:
    return dict(settings.get("model_providers", {}).get(settings.get("model_provider"), {}))


class _Dialogue:
    def __init__(self, question: Question, link: Link, key: str) -> None:
        self._question = question
        self._link = link
        self._relay = link.relay
        self._key = key
        self._ids = itertools.count(1)
        self._thread_id = self._turn_id = self._streamed_id = ""
        self._ended: Json | None = None
        self._changes: dict[str, object] = {}
        self._totals: dict[str, object] = {}
        self._refusals = 0

    async def run(self) -> Answer:
        question = self._question
        await self._call("initialize", clientInfo=_CLIENT)
        self._link.send({"method": "initialized"})
        if self._key:
            await self._call("account/login/start", type="apiKey", apiKey=self._key)
        account = await self._call("account/read")
        if account["requiresOpenaiAuth"] and not account["account"]:
            problem = "it has no key or login, or its login could not be refreshed"
            raise BackendError(Failure.AUTHENTICATION, problem)
        await self._open_thread()
        content: list[Json] = [{"type": "text", "text": text} for text in texts(question)]
        content += [
            {"type": "image", "url": f"data:{kind};base64,{data}"}
            for kind, data in images(question)
        ]
        effort = question.reasoning_effort or None
        turn = await self._call(
            "turn/start", threadId=self._thread_id, input=content, effort=effort
        )
        self._turn_id = turn["turn"]["id"]
        # Only now: a thread with no turn is not saved, so it could not be resumed.
        await self._relay.session(self._thread_id)
        while self._ended is None:
            await self._take(await self._link.receive())
        if self._ended["status"] == "completed":
            return await self._relay.answer()
        error = self._ended.get("error") or {"message": f"the turn was {self._ended['status']}"}
        kind = Failure.AUTHENTICATION if _is_refusal(error) else Failure.FAILED
        raise BackendError(kind, "", said=error["message"])

    async def interrupt(self) -> bool:
        if self._turn_id:
            self._send("turn/interrupt", threadId=self._thread_id, turnId=self._turn_id)
        return bool(self._turn_id)

    async def _open_thread(self) -> None:
        question = self._question
        settings = {
            "cwd": str(self._link.home.work),
            "model": question.model or None,
            "developerInstructions": question.system_prompt or None,
            "approvalPolicy": "untrusted",
        }
        if question.resume:
            opened = await self._call(
                "thread/resume", threadId=question.resume, excludeTurns=True, **settings
            )
        else:
            opened = await self._call("thread/start", **settings)
        self._thread_id = opened["thread"]["id"]
        # A resumed thread keeps the instructions that it began with.
        files, prompt = self._link.home.files, question.system_prompt.encode()
        if question.resume and prompt != (files.read("system-prompt.txt") or b""):
            text = _REPLACED + (question.system_prompt or "None.")
            content = [{"type": "input_text", "text": text}]
            item = {"type": "message", "role": "developer", "content": content}
            await self._call("thread/inject_items", threadId=self._thread_id, items=[item])
        files.write("system-prompt.txt", prompt)

    def _send(self, method: str, **params: object) -> int:
        request_id = next(self._ids)
        self._link.send({"id": request_id, "method": method, "params": params})
        return request_id

    async def _call(self, method: str, **params: object) -> Any:
        request_id = self._send(method, **params)
        while (
            "method" in (message := await self._link.receive()) or message.get("id") != request_id
        ):
            await self._take(message)
        if "error" not in message:
            return message["result"]
        problem = message["error"]["message"]
        if method == "thread/resume" and re.search("no rollout|not found|invalid \\w+ id", problem):
            raise session_lost(problem)
        kind = Failure.AUTHENTICATION if method.startswith("account/") else Failure.FAILED
        raise BackendError(kind, "", said=problem)

    async def _take(self, message: Json) -> None:
        method, params = message.get("method", ""), message.get("params") or {}
        is_own = params.get("threadId") == self._thread_id  # Not a subagent's.
        if method and "id" in message:
            return await self._take_request(message)
        match method:
            case "item/agentMessage/delta" if is_own:
                self._streamed_id = params["itemId"]
                return await self._relay.text(params["delta"])
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" if is_own:
                return await self._relay.reasoning(params["delta"])
            case "item/started" | "item/completed":
                return await self._take_item(message, is_own=is_own)
            case "item/commandExecution/outputDelta":
                item_id, text = params["itemId"], params["delta"]
                return await self._relay.event("log", message, item_id=item_id, text=text)
            case _ if method.endswith(("/delta", "Delta")):
                return None  # The completed item has the whole text.
            case "turn/completed" if is_own:
                self._ended = params["turn"]
                if params["turn"]["status"] == "completed":
                    await self._relay.end_message()
                return await self._relay.event("result", message)
            case "error":
                return await self._take_error(message)
            case "turn/started" if is_own:
                self._turn_id = params["turn"]["id"]
            case "thread/tokenUsage/updated":
                await self._count(params, is_own=is_own)
            case "serverRequest/resolved":
                self._link.withdraw(params["requestId"])
        return await self._relay.event("log", message)

    async def _take_item(self, message: Json, *, is_own: bool) -> None:
        item, done = message["params"]["item"], message["method"] == "item/completed"
        channel: Channel = "log"
        text = ""
        if item["type"] == "userMessage":
            return  # Our own question, images and all.
        if item["type"] == "agentMessage" and done:
            if is_own:
                if item["id"] != self._streamed_id:
                    await self._relay.text(item["text"])
                self._streamed_id = ""
                await self._relay.end_message()
                return
            channel, text = "text", item["text"]
        elif item["type"] in _TOOL_ITEMS and done:
            self._changes.pop(item["id"], None)
            channel, text = "tool_result", item.get("aggregatedOutput") or item.get("status", "")
        elif item["type"] in _TOOL_ITEMS:
            if is_own:
                await self._relay.end_message()
            if "changes" in item:
                self._changes[item["id"]] = item["changes"]
            channel, text = "tool", item.get("command") or item.get("tool") or item["type"]
        await self._relay.event(channel, message, item_id=item["id"], text=text)

    async def _take_error(self, message: Json) -> None:
        """Errors are retried, and only `turn/completed` is final."""
        error = message["params"]["error"]
        await self._relay.event("error", message, text=error["message"])
        self._refusals = self._refusals + 1 if _is_refusal(error) else 0
        if self._refusals > 1:
            raise BackendError(Failure.AUTHENTICATION, "its key or login was refused")

    async def _count(self, params: Json, *, is_own: bool) -> None:
        # A resume reports the turn before, and a report can be repeated.
        thread, usage = params["threadId"], params["tokenUsage"]
        is_new = self._totals.get(thread) != usage["total"]
        self._totals[thread] = usage["total"]
        if is_new and self._turn_id and (not is_own or params["turnId"] == self._turn_id):
            names = ("inputTokens", "outputTokens", "cachedInputTokens", "reasoningOutputTokens")
            await self._relay.usage(*(usage["last"][name] for name in names))

    async def _take_request(self, message: Json) -> None:
        if message["method"] in _APPROVALS:
            self._link.prompt(message["id"], functools.partial(self._ask, message))
            return
        error = {"code": _METHOD_NOT_FOUND, "message": "not supported"}
        self._link.send({"id": message["id"], "error": error})
        await self._relay.event("log", message)

    async def _ask(self, message: Json) -> None:
        name, params = _APPROVALS[message["method"]], message["params"]
        arguments = {k: v for k, v in params.items() if v is not None and k not in _BOOKKEEPING}
        if name == "fileChange":  # The prompt itself does not say what would change.
            arguments["changes"] = self._changes.get(params["itemId"], [])
        describe = functools.partial(requests.of_codex, name)
        allow = (await self._relay.approve(name, arguments, describe)).allow
        verdict = "accept" if allow else "decline"
        result: Json = {"decision": verdict}
        if name == "permissions":
            result = {"permissions": params["permissions"] if allow else {}, "scope": "turn"}
        elif name == "mcpElicitation":
            result = {"action": verdict, "content": {} if allow else None}
        self._link.send({"id": message["id"], "result": result})


def _is_refusal(error: Json) -> bool:
    info = error.get("codexErrorInfo")
    if isinstance(info, dict):
        return any(isinstance(v, dict) and v.get("httpStatusCode") == 401 for v in info.values())
    return info == "unauthorized"


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
