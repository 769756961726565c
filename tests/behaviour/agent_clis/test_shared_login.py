"""Sessions share the login in `config_dir`, whose refresh token can be used only once."""

import asyncio
import base64
import json
import time

import pytest
from aiohttp import web

from tests.support.clis import Codex, as_if_elsewhere, serving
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
    """Holds its answer to the first refresh, and refuses every later one."""

    def __init__(self):
        self.fresh = tokens("second", expiry=int(time.time()) + 86_400)
        self.spent, self.may_answer, self.fresh_is_used = (asyncio.Event() for _ in range(3))

    async def refresh(self, _):
        if self.spent.is_set():
            return web.json_response({"error": {"code": "refresh_token_reused"}}, status=401)
        self.spent.set()
        await self.may_answer.wait()
        return web.json_response(self.fresh)

    async def account(self, request):
        if request.headers.get("Authorization") == f"Bearer {self.fresh['access_token']}":
            self.fresh_is_used.set()
        raise web.HTTPNotFound  # Codex would follow an answer only to an https address.


@pytest.fixture
async def issuer():
    issuer = Issuer()
    routes = web.post("/token", issuer.refresh), web.get("/{path:.*}", issuer.account)
    async with serving(*routes) as issuer.url:
        yield issuer
        issuer.may_answer.set()


async def test_a_race_to_refresh_fails_the_loser_and_keeps_the_winners_login(
    issuer, serve, model, tmp_path, monkeypatch
):
    as_if_elsewhere(monkeypatch)
    cli = Codex(model, tmp_path)
    settings = cli.config_dir / "config.toml"
    by_login = settings.read_text().replace(f'env_key = "{cli.key}"', "requires_openai_auth = true")
    settings.write_text(f'chatgpt_base_url = "{issuer.url}"\n{by_login}')
    expired = {"tokens": tokens("first", expiry=1), "last_refresh": "2020-01-01T00:00:00Z"}
    (cli.config_dir / "auth.json").write_text(json.dumps(expired))
    cli.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{issuer.url}/token"
    api = (await serve(cli.toml(pass_env=[]), environ=cli.environ)).api
    config = v1.AgentConfig(backend=cli.name, model=cli.model_name)

    winner = await api.Start(task="hi", config=config)
    await asyncio.wait_for(issuer.spent.wait(), PATIENCE)
    loser = await api.run("hi", config=config)
    assert loser.error.reason == v1.ERROR_REASON_BACKEND_AUTHENTICATION
    assert "could not be refreshed" in loser.error.message

    issuer.may_answer.set()
    await asyncio.wait_for(issuer.fresh_is_used.wait(), PATIENCE)
    await api.Interrupt(session_id=winner.session_id)
    assert json.loads((cli.config_dir / "auth.json").read_text())["tokens"] == issuer.fresh
