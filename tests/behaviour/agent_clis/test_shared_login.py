"""Sessions share the login in `config_dir`, whose refresh token can be used only once."""

import asyncio
import base64
import contextlib
import json
import time

from aiohttp import web

from tests.support.certificates import Pair
from tests.support.clis import ClaudeCode, Codex, as_if_elsewhere, serving
from tests.support.scripted import Say
from tests.support.scripted.replies import PATIENCE
from turnkeep import v1


def unsigned_jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def tokens(refresh_token, expiry):
    account = {"chatgpt_account_id": "account", "chatgpt_plan_type": "pro"}
    return {
        "id_token": unsigned_jwt(**{"https://api.openai.com/auth": account}),
        "access_token": unsigned_jwt(exp=expiry),
        "refresh_token": refresh_token,
        "account_id": "account",
    }


class Issuer:
    """Takes each refresh token once."""

    def __init__(self, fresh):
        self.fresh, self.valid, self.spent = fresh, "first", []
        self.fresh_is_used = asyncio.Event()

    async def refresh(self, request):
        self.spent.append(token := (await request.json())["refresh_token"])
        if token != self.valid:
            return web.json_response({"error": {"code": "refresh_token_reused"}}, status=401)
        self.valid = self.fresh["refresh_token"] = f"after-{token}"
        return web.json_response(self.fresh)

    async def account(self, request):
        if request.headers.get("Authorization") == f"Bearer {self.fresh['access_token']}":
            self.fresh_is_used.set()
        raise web.HTTPNotFound  # Codex would follow an answer only to an https address.


async def test_codex_renews_its_login_for_all_sessions(serve, model, tmp_path, monkeypatch):
    as_if_elsewhere(monkeypatch)
    cli, issuer = Codex(model, tmp_path), Issuer(tokens("", int(time.time()) + 86_400))
    routes = web.post("/token", issuer.refresh), web.get("/{path:.*}", issuer.account)
    async with serving(*routes) as url:
        settings = cli.config_dir / "config.toml"
        by_key = f'env_key = "{cli.key}"'
        by_login = settings.read_text().replace(by_key, "requires_openai_auth = true")
        settings.write_text(f'chatgpt_base_url = "{url}"\n{by_login}')
        expired = {"tokens": tokens("first", expiry=1), "last_refresh": "2020-01-01T00:00:00Z"}
        (login := cli.config_dir / "auth.json").write_text(json.dumps(expired))
        cli.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{url}/token"
        api = (await serve(cli.toml(pass_env=[]), environ=cli.environ)).api
        config = v1.AgentConfig(backend=cli.name, model=cli.model_name)

        started = [await api.Start(task="hi", config=config) for _ in range(2)]
        async with asyncio.timeout(PATIENCE):
            while len(copies := [*tmp_path.glob("**/sessions/*/state/home/.codex/auth.json")]) < 2:
                issuer.fresh_is_used.clear()
                await issuer.fresh_is_used.wait()
        lent = [json.loads(each.read_text())["tokens"] for each in copies]
        for each in started:
            await api.Interrupt(session_id=each.session_id)
    assert lent == [issuer.fresh | {"refresh_token": ""}] * 2
    assert json.loads(login.read_text())["tokens"] == issuer.fresh
    assert issuer.spent == ["first", "after-first"]  # As it starts, and again when it is asked to.


@contextlib.asynccontextmanager
async def posing_as(host, folder, *routes):
    """Gives the URL of a proxy that leads every tunnel to the routes, under that host's name."""
    app = web.Application()
    app.add_routes(routes)
    await (runner := web.AppRunner(app)).setup()
    context = Pair(host, names=[host]).server_context(folder)

    class Tunnel(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, _):
            self.transport.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.transport.pause_reading()
            inside = self.transport.get_extra_info("socket").dup()
            self.transport.abort()
            accepting = loop.connect_accepted_socket(runner.server, inside, ssl=context)
            tunnels.append(asyncio.create_task(accepting))

    loop, tunnels = asyncio.get_running_loop(), []
    try:
        async with await loop.create_server(Tunnel, "127.0.0.1", 0) as proxy:
            yield f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    finally:
        await asyncio.gather(*tunnels, return_exceptions=True)
        await runner.cleanup()


async def test_claude_code_renews_its_login_before_a_turn(serve, model, tmp_path):
    cli = ClaudeCode(model, tmp_path)
    fresh = {"access_token": "fresh-access", "expires_in": 86_400}
    issuer = Issuer(fresh | {"scope": "user:inference"})
    old = {"accessToken": "old", "refreshToken": "first", "expiresAt": 1}
    expired = {"claudeAiOauth": old | {"scopes": ["user:inference"]}, "other": {"kept": True}}
    (login := cli.config_dir / ".credentials.json").write_text(json.dumps(expired))
    routes = web.post("/v1/oauth/token", issuer.refresh), web.post("/v1/messages", model._handle)
    async with posing_as("platform.claude.com", tmp_path, *routes) as proxy:
        cli.env["ANTHROPIC_BASE_URL"] = "https://platform.claude.com"
        cli.env |= {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy}
        cli.env["NODE_EXTRA_CA_CERTS"] = str(tmp_path / "tls.crt")
        api = (await serve(cli.toml(pass_env=[]), environ=cli.environ)).api
        model.script(Say("In."))
        result = await api.run("hi", config={"backend": cli.name, "model": cli.model_name})
    assert result.output == "In."
    assert model.requests[0].headers["Authorization"] == "Bearer fresh-access"
    kept = json.loads(login.read_text())
    assert (issuer.spent, kept["claudeAiOauth"]["refreshToken"]) == (["first"], "after-first")
    assert kept["other"] == expired["other"]
