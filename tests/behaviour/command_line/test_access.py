import codecs

import pytest

from tests.support.certificates import Pair
from tests.support.issuer import ISSUER
from turnkeep_server.checkup.exposure import check_exposure
from turnkeep_server.config.load import load_config

TOML = """
[server]
tls = { cert = "tls.crt", key = "tls.key", client_ca = "client.crt" }
[auth]
tokens = [
    { name = "shop", token_env = "SHOP", owner = "acme", scopes = ["run"] },
    { name = "ops", token_env = "OPS", owner = "ops", scopes = ["admin"] },
]
"""
SECRETS = {"SHOP": "the-shops-own-secret", "OPS": "the-operators-own-secret"}


@pytest.fixture
def tls_flags(tmp_path):
    Pair("server").install(tmp_path)
    client = Pair("client")
    (tmp_path / "client.crt").write_bytes(client.cert)
    (tmp_path / "client.key").write_bytes(client.key)
    names = {"--ca-file": "tls.crt", "--client-cert": "client.crt", "--client-key": "client.key"}
    return [f"{flag}={tmp_path / name}" for flag, name in names.items()]


async def test_an_admin_reaches_another_owners_session_over_mutual_tls(
    serve, turnkeep, operate, monkeypatch, tls_flags
):
    server = await serve(TOML, environ=SECRETS)
    turnkeep.environ["TURNKEEP_TOKEN"] = SECRETS["SHOP"]
    assert (await turnkeep("run", "hi", "--server", server.address, *tls_flags)).out == "echo: hi\n"
    (await operate(server, "sessions", *tls_flags)).assert_refused("TURNKEEP_TOKEN")

    monkeypatch.setenv("TURNKEEP_TOKEN", SECRETS["OPS"] + "\r\n")
    assert (await operate(server, "sessions", "--owner=ops", "--json", *tls_flags)).objects == []
    (found,) = (await operate(server, "sessions", "--owner=acme", "--json", *tls_flags)).objects
    assert "| echo: hi" in (await operate(server, "show", found["session_id"], *tls_flags)).out
    assert "stopped" in (await operate(server, "stop", found["session_id"], *tls_flags)).out


async def test_pem_files_may_start_with_a_byte_order_mark(
    serve, operate, monkeypatch, tmp_path, tls_flags
):
    server, flags = await serve(TOML, environ=SECRETS), []
    for flag, _, name in (each.partition("=") for each in tls_flags):
        marked = tmp_path / flag.strip("-")
        marked.write_bytes(codecs.BOM_UTF8 + (tmp_path / name).read_bytes().replace(b"\n", b"\r\n"))
        flags += [flag, marked]
    monkeypatch.setenv("TURNKEEP_TOKEN", "\ufeff" + SECRETS["OPS"])
    assert (await operate(server, "sessions", "--json", *flags)).objects == []


@pytest.mark.parametrize(
    "key",
    ["server.listen", "server.http_listen", "server.health_listen", "telemetry.metrics_listen"],
)
async def test_a_private_server_ignores_what_faces_the_network(turnkeep, server, key):
    """The address is taken, so listening on it would fail."""
    toml = TOML.replace("[server]\n", f'{key} = "{server.address}"\nserver.')
    (turnkeep.folder / "turnkeep.toml").write_text(toml)
    assert (await turnkeep("run", "hi")).out == "echo: hi\n"


async def test_check_tries_auth_and_certificates(config_file, tmp_path, tls_flags, model):
    async def problems(toml, environ):
        findings = await check_exposure(load_config({}, config_file(toml)), environ)
        return [each.subject for each in findings if each.status == "problem"]

    assert await problems(TOML, SECRETS) == []
    assert await problems('server.listen = "0.0.0.0:1"', {}) == ["auth"]
    assert await problems("", {"OTEL_TRACES_EXPORTER": "nonsense"}) == ["telemetry"]
    jwt = f'jwks_url = "{model.url}", issuer = "{ISSUER}", audience = "a", owner_claim = "o"'
    assert await problems(f"auth.jwt = {{ {jwt} }}", {}) == ["auth"]
    (tmp_path / "tls.key").write_bytes(Pair("other").key)
    assert await problems(TOML, {}) == ["auth", "tls"]
