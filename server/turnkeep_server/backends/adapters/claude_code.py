"""Claude Code, over its stream-json protocol."""

import functools
import json
import math
from collections.abc import Mapping

from turnkeep_server.backends.adapters.meter import Meter
from turnkeep_server.backends.approvals import requests
from turnkeep_server.backends.backend import (
    Answer,
    BackendError,
    Failure,
    Question,
    StopReason,
    Supports,
)
from turnkeep_server.backends.cli import Cli, Launch, images, session_lost, texts
from turnkeep_server.backends.home import Home, instructions_file
from turnkeep_server.backends.keys import ANTHROPIC, Provider
from turnkeep_server.backends.link import Dialogue, Json, Link
from turnkeep_server.backends.logins import LOGIN_FILES, Renewal

_ARGUMENTS = (
    "--print",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--permission-prompt-tool=stdio",
    "--permission-mode=default",
    # These two keep out the repository's hooks, settings and MCP servers.
    "--setting-sources=user",
    "--strict-mcp-config",
    '--settings={"cleanupPeriodDays":36500}',  # It would delete a transcript after 30 days.
)
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_STOP_REASONS: dict[str, StopReason] = {"max_tokens": "length", "refusal": "refusal"}


class ClaudeCode(Cli):
    program = "claude"
    package = "@anthropic-ai/claude-code"
    oldest = (2, 1, 248)  # The first to honour `client_composed`.
    login_advice = (
        'set pass_env = ["ANTHROPIC_API_KEY"] and a valid key, or run `claude auth login` and set '
        'config_dir = "~/.claude"'
    )
    own_folder = "home/.claude"
    login_files = LOGIN_FILES["claude-code"]
    finds_login_unconfined = True
    login_hosts = ("api.anthropic.com:443", "platform.claude.com:443")
    cloud_switches = (
        "CLAUDE_CODE_USE_BEDROCK",
        "CLAUDE_CODE_USE_VERTEX",
        "CLAUDE_CODE_USE_FOUNDRY",
    )
    supports = Supports(edited_approvals=True)
    reports_cost = True

    def check(self, question: Question) -> None:
        super().check(question)
        if question.reasoning_effort not in ("", *_EFFORTS):
            problem = f"reasoning_effort must be one of {', '.join(_EFFORTS)}"
            raise BackendError(Failure.UNSUPPORTED, problem)

    def variables(self) -> Mapping[str, str]:
        return {**self.environ, **{k: str(v) for k, v in self._settings().get("env", {}).items()}}

    def provider(self) -> Provider:
        return ANTHROPIC

    def prepare(self, question: Question, home: Home) -> Launch:
        settings = self._settings()
        settings.pop("env", None)  # It may hold a key, so it goes by way of `variables`.
        home.files.write("home/.claude/settings.json", json.dumps(settings).encode())
        memory = self.operators_file("CLAUDE.md")
        if name := instructions_file(question.cwd, ["CLAUDE.md", ".claude/CLAUDE.md"]):
            # As an import, so that the file's own imports are followed.
            memory += "\n\n@" + str(home.work / name).replace(" ", "\\ ")
        home.files.write("home/.claude/CLAUDE.md", memory.encode())
        environ = {
            "CLAUDE_CONFIG_DIR": str(home.state / "home/.claude"),
            "CLAUDE_CODE_TMPDIR": str(home.state / "tmp"),
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # They could not outlive the turn.
            "DISABLE_AUTOUPDATER": "1",
        }
        if self.config_dir and not home.is_confined:
            environ["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = str(self.config_dir)
        options = {
            "model": question.model,
            "effort": question.reasoning_effort,
            "resume": question.resume,
        }
        if question.system_prompt:
            home.files.write("system-prompt.txt", question.system_prompt.encode())
            options["append-system-prompt-file"] = str(home.state / "system-prompt.txt")
        given = [f"--{name}={value}" for name, value in options.items() if value]
        return Launch([*_ARGUMENTS, *given], environ)

    def renewal(self, login: Json) -> Renewal | None:
        tokens = login["claudeAiOauth"]
        if not tokens["refreshToken"]:
            return None
        environ = {
            "CLAUDE_CODE_OAUTH_REFRESH_TOKEN": tokens["refreshToken"],
            "CLAUDE_CODE_OAUTH_SCOPES": " ".join(tokens.get("scopes") or ()),
        }
        return Renewal((tokens.get("expiresAt") or math.inf) / 1000, ("auth", "login"), environ)

    async def has_login(self, question: Question) -> bool:
        return (await self.call(question, "auth", "status")).status == 0

    def dialogue(self, question: Question, link: Link) -> Dialogue:
        return _Dialogue(question, link)

    def _settings(self) -> Json:
        try:
            settings = dict(json.loads(self.operators_file("settings.json").strip() or "{}"))
            return settings | {"env": dict(settings.get("env") or {})}
        except (ValueError, TypeError) as error:
            raise BackendError(Failure.FAILED, f"its settings.json is not valid: {error}") from None


class _Dialogue:
    def __init__(self, question: Question, link: Link) -> None:
        self._question = question
        self._link = link
        self._relay = link.relay
        self._streaming_id = ""
        self._counted: dict[str, tuple[int, ...]] = {}
        self._refusals = 0
        self._error = ""

    async def run(self) -> Answer:
        # With a snapshot, a resumed session would ignore a changed system prompt.
        self._request("initialize", systemPromptSnapshot=False)
        content: list[Json] = [
            {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
            for kind, data in images(self._question)
        ]
        content += [{"type": "text", "text": text} for text in texts(self._question)]
        user = {"type": "user", "message": {"role": "user", "content": content}}
        self._link.send({**user, "client_composed": True})  # No /commands, and no @files.
        while (message := await self._link.receive()).get("type") != "result":
            await self._take(message)
        await self._count_cost(message)
        return await self._finish(message)

    async def interrupt(self) -> bool:
        self._request("interrupt")
        return bool(self._relay.session_id)

    def _request(self, subtype: str, **fields: object) -> None:
        request = {"subtype": subtype, **fields}
        self._link.send({"type": "control_request", "request_id": subtype, "request": request})

    def _respond(self, request_id: str, **fields: object) -> None:
        response = {"request_id": request_id, **fields}
        self._link.send({"type": "control_response", "response": response})

    async def _take(self, message: Json) -> None:
        match message:
            case {"type": "stream_event", "event": event} if not message.get("parent_tool_use_id"):
                await self._stream(event, message)
            case {"type": "assistant", "error": str(error)}:
                self._error = error
                await self._relay.event("error", message, text=_text(message["message"]["content"]))
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                await self._whole(blocks, message)
            case {"type": "control_response", "response": {"subtype": "success"}}:
                pass  # The answer to our own request, which describes the operator's account.
            case {"type": "control_request", "request": {"subtype": "can_use_tool"}}:
                self._link.prompt(message["request_id"], functools.partial(self._ask, message))
            case {"type": "control_request", "request_id": request_id}:
                self._respond(request_id, subtype="error", error="not supported")
                await self._relay.event("log", message)
            case {"type": "control_cancel_request", "request_id": request_id}:
                self._link.withdraw(request_id)
            case {"type": "system", "subtype": "init", "session_id": session_id}:
                await self._relay.session(session_id)
                await self._relay.event("log", message)
            case {"type": "system", "subtype": "api_retry", "error_status": 401}:
                await self._relay.event("error", message)
                self._refusals += 1
                if self._refusals > 1:  # One retry may refresh a login. It would make ten.
                    self._request("interrupt")  # Or it would go on retrying, and not exit.
                    raise BackendError(Failure.AUTHENTICATION, "its key or login was refused")
            case _:
                await self._relay.event("log", message)

    async def _stream(self, event: Json, message: Json) -> None:
        match event:
            case {"delta": {"type": "text_delta", "text": text}}:
                return await self._relay.text(text)
            case {"delta": {"type": "thinking_delta", "thinking": text}}:
                return await self._relay.reasoning(text)
            case {"type": "content_block_delta"}:
                return None
            case {"type": "message_start", "message": started}:
                await self._relay.end_message()
                self._streaming_id, self._refusals = started["id"], 0
                self._counted.pop(self._streaming_id, None)
                await self._count(self._streaming_id, started.get("usage"))
            case {"type": "message_delta"}:
                await self._count(self._streaming_id, event.get("usage"))
            case {"type": "content_block_start", "content_block": {"type": "tool_use"}}:
                await self._relay.end_message()
            case {"type": "message_stop"}:
                await self._relay.end_message()
        return await self._relay.event("log", message)

    async def _whole(self, blocks: list[Json], message: Json) -> None:
        body = message["message"]
        is_own = message["type"] == "assistant" and not message.get("parent_tool_use_id")
        streamed = is_own and body.get("id") == self._streaming_id
        if not streamed:
            await self._count(body.get("id", ""), body.get("usage"))
        for block in blocks:
            raw = {**message, "message": {**body, "content": [block]}}
            match block:
                case {"type": "text" | "thinking"} if streamed:
                    pass
                case {"type": "text", "text": text} if is_own:
                    await self._relay.end_message()
                    await self._relay.text(text)
                    await self._relay.end_message()
                case {"type": "text", "text": text} if message["type"] == "assistant":
                    await self._relay.event("text", raw, text=text)
                case {"type": "thinking", "thinking": text}:
                    await self._relay.event("reasoning", raw, text=text)
                case {"type": "tool_use", "id": item_id, "name": name}:
                    await self._relay.event("tool", raw, item_id=item_id, text=name)
                case {"type": "tool_result", "tool_use_id": item_id}:
                    text = _text(block.get("content"))
                    await self._relay.event("tool_result", raw, item_id=item_id, text=text)
                case _:
                    await self._relay.event("log", raw)

    async def _count(self, message_id: str, usage: Json | None) -> None:
        """A message's usage is reported several times, each a running total."""
        if not usage:
            return
        cached = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        sent = (usage.get("input_tokens") or 0) + cached + written
        reasoning = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
        before = self._counted.get(message_id, (0, 0, 0, 0))
        now = tuple(map(max, before, (sent, usage.get("output_tokens") or 0, cached, reasoning)))
        self._counted[message_id] = now
        await self._relay.usage(*(new - old for new, old in zip(now, before, strict=True)))

    async def _count_cost(self, result: Json) -> None:
        # A run that fails before it has loaded its session reports 0, which is no new reading.
        if not (total := result.get("total_cost_usd")):
            return
        meter = Meter(self._question)
        # Some versions total the whole session, and others only this run. Their tokens tell which.
        if models := result.get("modelUsage"):
            made = sum(each.get("outputTokens", 0) for each in models.values())
            if made < meter.last("outputTokens") + result.get("usage", {}).get("output_tokens", 0):
                meter.restart()
            meter.added("outputTokens", made)
        await self._relay.cost(meter.added_cost(total))

    async def _ask(self, message: Json) -> None:
        name, arguments = message["request"]["tool_name"], message["request"]["input"]
        describe = functools.partial(requests.of_claude_code, name)
        decision = await self._relay.approve(name, arguments, describe)
        if decision.allow:
            edited = json.loads(decision.arguments_json) if decision.arguments_json else arguments
            response = {"behavior": "allow", "updatedInput": edited}
        else:
            response = {"behavior": "deny", "message": decision.reason or "The user denied this."}
        self._respond(message["request_id"], subtype="success", response=response)

    async def _finish(self, result: Json) -> Answer:
        # A failure can have the subtype "success", and exit with status 0.
        if not result.get("is_error"):
            await self._relay.session(result["session_id"])
            answer = await self._relay.answer(
                _STOP_REASONS.get(result.get("stop_reason", ""), "end")
            )
            await self._relay.event("result", result)
            return answer
        problem = result.get("result") or "; ".join(result.get("errors", ())) or result["subtype"]
        await self._relay.event("error", result, text=problem)
        if self._error == "authentication_failed" or result.get("api_error_status") == 401:
            raise BackendError(Failure.AUTHENTICATION, "", said=problem)
        if self._question.resume and not self._relay.session_id:
            raise session_lost(problem)
        raise BackendError(Failure.FAILED, "", said=problem)


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content or () if block.get("type") == "text")
