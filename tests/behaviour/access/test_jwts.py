import asyncio
import base64
import hmac
import json
import time

import grpc
import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.calls import of_kind, read_all, refused, tool
from tests.support.issuer import claims, private_key, public_jwk, token
from tests.support.probes import eventually
from tests.support.scripted import Gate, Say, Use
from tests.support.tenants import bearing
from turnkeep import v1
from turnkeep_server.api.access import jwks, jwts
from turnkeep_server.base.errors import SetupError


async def owner_of(server, given):
    return (await bearing(server, given).CreateSession()).session.owner


async def is_refused(server, given):
    try:
        await bearing(server, given).ListAgents()
    except grpc.aio.AioRpcError as error:
        assert error.code().name == "UNAUTHENTICATED"
        return True
    return False


def handmade(header, secret=None, body=None):
    """What a JWT library refuses to make."""

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = b".".join(encoded(json.dumps(part).encode()) for part in (header, body or claims()))
    return (
        signed + b"." + encoded(hmac.digest(secret, signed, "sha256") if secret else b"")
    ).decode()


async def test_tokens_of_each_usual_kind_are_accepted(serve, issuer):
    issuer.keys += [public_jwk("RS256-a"), public_jwk("EdDSA-a"), {"kty": "new"}, "junk"]
    server = await serve(issuer.toml())
    for given in (
        token(),
        token("RS256-a"),
        token("RS256-a", algorithm="PS384"),
        token("EdDSA-a"),
        token(headers={}),
        token(aud=["other", "turnkeep"], scope=["run"]),
        token(nbf=int(time.time()) + 20, iat=int(time.time()) + 20),
        token(exp=10**400),
    ):
        assert await owner_of(server, given) == "acme"
    assert await owner_of(server, token(tenant=42)) == "42"
    assert issuer.fetches == 1


@pytest.mark.filterwarnings("ignore::jwt.warnings.InsecureKeyLengthWarning")
async def test_bad_tokens_are_refused_with_their_cause(serve, issuer, server_log):
    shared = {"kty": "oct", "kid": "shared", "k": base64.urlsafe_b64encode(b"k" * 33).decode()}
    issuer.keys += [public_jwk("RS256-a", alg="RS256"), public_jwk("RS256-weak"), shared]
    issuer.keys += [public_jwk("ES256-enc", use="enc")]
    server = await serve(issuer.toml())
    pem = (
        private_key("RS256-a")
        .public_key()
        .public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    head, _, signature = token().split(".")
    embedded = {"kid": "ES256-b", "jwk": public_jwk("ES256-b")}
    for given, cause in [
        (handmade({"alg": "none", "kid": "ES256-a"}), "must be signed"),
        (handmade({"alg": "HS256", "kid": "RS256-a"}, pem), "must be signed"),
        (handmade({"alg": "HS256", "kid": "shared"}, b"k" * 33), "must be signed"),
        (handmade({"alg": ["ES256"]}), "must be signed"),
        (handmade({"alg": "ES256", "kid": ["a"]}), "well-formed"),
        (handmade({"alg": "ES256", "kid": "ES256-a"}), "none of the issuer's keys"),
        (f"{head}.{token(tenant='bolt').split('.')[1]}.{signature}", "none of the issuer's keys"),
        (token("ES256-b", headers={"kid": "ES256-a"}), "none of the issuer's keys"),
        (token("ES256-b", headers=embedded), "none of the issuer's keys"),
        (token("ES256-enc"), "none of the issuer's keys"),
        (token("RS256-a", algorithm="PS256"), "none of the issuer's keys"),
        (token("RS256-weak"), "too weak"),
        (token(iss="https://id.example.org"), "another issuer"),
        (token(iss="https://id"), "another issuer"),
        (token(aud="billing"), "another audience"),
        (token(aud="turnkeep-2"), "another audience"),
        (token(aud="billing", client_id="turnkeep"), "another audience"),
        (token(aud=None, client_id="billing"), "another audience"),
        (token(iss=None), "no iss claim"),
        (token(aud=None), "no aud claim"),
        (token(exp=None), "no exp claim"),
        (token(exp="soon"), "well-formed"),
        (token(nbf=int(time.time()) + 600), "not valid yet"),
        *((token(tenant=bad), "tenant claim") for bad in (None, "", "a\0", "x" * 129, ["a"], True)),
        (token(sub="a\nb"), "sub claim"),
        (token(scope={"run": 1}), "scope claim"),
        ("a.b.c", "well-formed"),
    ]:
        with refused("UNAUTHENTICATED", "TOKEN_INVALID") as caught:
            await owner_of(server, given)
        assert cause in caught.value.details(), given
        assert given not in caught.value.details() + str(server_log)
    for ago in (1, 3600):
        with refused("UNAUTHENTICATED", "TOKEN_EXPIRED"):
            await owner_of(server, token(exp=int(time.time()) - ago))


async def test_scopes_come_from_the_chosen_claim_and_prefix(serve, issuer):
    server = await serve(issuer.toml('scopes_claim = "roles"\nscope_prefix = "turnkeep:"'))
    assert await owner_of(server, token(roles=["turnkeep:run"])) == "acme"
    for given in (token(), token(roles=["admin", "run", "turnkeep:work"])):
        with refused("PERMISSION_DENIED", "SCOPE_MISSING"):
            await bearing(server, given).ListSessions()


async def scopes_of(server, given):
    """As a refusal lists them. None of the tokens here has `work`."""
    with refused("PERMISSION_DENIED", "SCOPE_MISSING") as caught:
        await bearing(server, given).PollToolCall(queue="q")
    return caught.value.details().rpartition(": ")[2]


async def test_another_services_admin_scope_is_not_ours(serve, issuer):
    server = await serve(issuer.toml())
    await owner_of(server, token(tenant="bolt"))
    for scope, seen in (("run admin", 0), ("read billing:admin", 0), ("turnkeep:admin", 1)):
        assert len((await bearing(server, token(scope=scope)).ListSessions()).sessions) == seen


@pytest.mark.parametrize(
    ("settings", "given", "scopes"),
    [
        ('scope_prefix = ""', {"scope": "admin"}, "admin, read"),
        ("", {"scope": "turnkeep:run", "roles": ["approve"]}, "read, run"),
        ("", {"scope": None, "scp": "run", "roles": ["approve", "admin"]}, "approve, read, run"),
        ("", {"scope": None, "roles": ["run"]}, "read, run"),
        ('scopes_claim = ["scope", "roles"]', {"scope": "read", "roles": ["run"]}, "read, run"),
        (
            'scope_prefix = "turnkeep/"',
            {"aud": None, "client_id": "turnkeep", "token_use": "access", "scope": "turnkeep/run"},
            "read, run",
        ),
        ('scopes_claim = "realm_access.roles"', {"realm_access": {"roles": ["read"]}}, "read"),
        ('scopes_claim = "realm_access.roles"', {"realm_access": ["read"]}, "none"),
        (
            'scopes_claim = "resource_access.api.example.roles"',
            {"resource_access": {"api": {"roles": ["run"]}, "api.example": {"roles": ["read"]}}},
            "read",
        ),
        ('scopes_claim = "https://a.example/roles"', {"https://a.example/roles": "read"}, "read"),
    ],
)
async def test_each_issuers_shape_of_token_gives_its_scopes(serve, issuer, settings, given, scopes):
    assert await scopes_of(await serve(issuer.toml(settings)), token(**given)) == scopes


async def test_a_token_of_32_kib_is_always_taken(serve, issuer):
    server, given = await serve(issuer.toml()), token(groups="g" * 24_400)
    assert len(given) >= 32 * 1024
    for _ in range(20):
        assert not await is_refused(server, given)


async def test_the_subject_is_the_principal_of_a_decision(serve, issuer, model):
    api = bearing(await serve(issuer.toml()), token())
    model.script(Say(calls=[Use("add")]))
    waiting = await api.run(config={"client_tools": [tool()], "require_approval": ["*"]})
    call_id = waiting.pending_approvals[0].id
    await api.ConfirmToolCall(session_id=waiting.session_id, tool_call_id=call_id, allow=True)
    assert of_kind(await api.log(waiting.session_id), "approval_decided")[0].principal == "ada"


async def test_a_new_key_is_fetched_once_and_the_old_ones_tokens_end(serve, issuer):
    server = await serve(issuer.toml())
    old = token()
    assert await owner_of(server, old) == "acme"
    issuer.keys = [public_jwk("ES256-b")]
    assert not any(await asyncio.gather(*(is_refused(server, token("ES256-b")) for _ in range(9))))
    assert issuer.fetches == 2
    assert await is_refused(server, old)


async def test_unknown_keys_cannot_make_the_server_flood_the_issuer(serve, issuer, monkeypatch):
    monkeypatch.setattr(jwks, "UNKNOWN_KEY_SECONDS", 600)
    server = await serve(issuer.toml())
    for number in range(20):
        assert await is_refused(server, token(headers={"kid": f"unknown-{number}"}))
    assert issuer.fetches == 2


async def test_a_withdrawn_key_is_noticed_with_no_prompting(serve, issuer, monkeypatch):
    monkeypatch.setattr(jwks, "REFRESH_SECONDS", 0.02)
    server, given = await serve(issuer.toml()), token()
    assert not await is_refused(server, given)
    issuer.keys = [public_jwk("ES256-b")]
    await eventually(lambda: is_refused(server, given))


async def test_known_keys_serve_while_the_issuer_hangs_or_fails(serve, issuer):
    server, gate = await serve(issuer.toml()), Gate()

    async def hang_then_fail():
        await gate.hold()
        return await issuer.fail()

    issuer.respond = hang_then_fail
    waiting = asyncio.create_task(is_refused(server, token("ES256-b")))
    await gate.reached()
    assert await owner_of(server, token(tenant="bolt")) == "bolt"
    gate.open()
    assert await waiting
    assert await owner_of(server, token()) == "acme"


async def test_a_server_starts_closed_while_the_issuer_is_down(serve, issuer, monkeypatch):
    monkeypatch.setattr(jwks, "UNKNOWN_KEY_SECONDS", 0)
    issuer.respond = issuer.fail
    server = await serve(issuer.toml())
    with refused("UNAVAILABLE", "ISSUER_UNAVAILABLE"):
        await owner_of(server, token())
    issuer.respond = issuer.publish
    assert await owner_of(server, token()) == "acme"


async def test_an_address_that_gives_no_keys_stops_start_up(serve, issuer):
    for response, cause in [
        (web.Response(status=404), "HTTP 404"),
        (web.Response(status=302, headers={"Location": issuer.url}), "HTTP 302"),
        (web.Response(text="<html>"), "not a key set"),
        (web.json_response({"jwks_uri": issuer.url}), "not a key set"),
        (web.json_response({"keys": [{"kty": "oct", "k": "AAAA"}]}), "no public key"),
        (web.Response(body=b" " * (jwks.DOCUMENT_BYTES + 1)), "more than"),
    ]:
        issuer.respond = lambda response=response: asyncio.sleep(0, response)
        with pytest.raises(SetupError, match=f"auth.jwt.jwks_url: .*{cause}"):
            await serve(issuer.toml())


async def test_only_the_latest_tokens_are_spared_a_second_check(serve, issuer, monkeypatch):
    checked, decode = [], jwt.decode
    monkeypatch.setattr(jwts, "VERIFIED_KEPT", 2)
    monkeypatch.setattr(jwt, "decode", lambda t, *a, **k: checked.append(t) or decode(t, *a, **k))
    server, (a, b, c) = await serve(issuer.toml()), (token(sub=name) for name in "abc")
    for given in (a, b, a, c, a, b):
        assert not await is_refused(server, given)
    assert checked == [a, b, c, b]


async def test_open_calls_end_when_the_token_expires_and_their_turns_go_on(serve, issuer, model):
    server, gate = await serve(issuer.toml()), Gate()
    lasting = bearing(server, token())
    model.respond = lambda _: Say("first", gate, " rest")
    session_id = (await lasting.Start(task="hi")).session_id
    brief = bearing(server, token(exp=int(time.time()) + 3))
    aborting = brief.RunStream(task="hi", abort_on_cancel=True)
    aborting_id = (await aborting.read()).event.session_id
    calls = [
        read_all(aborting),
        read_all(brief.Watch(session_id=session_id, follow=True)),
        brief.Wait(session_id=session_id),
        brief.Run(task="hi"),
        brief.PollToolCall(queue="q"),
    ]
    for call in [*calls, None]:
        with refused("UNAUTHENTICATED", "TOKEN_EXPIRED"):
            await (call or brief.ListAgents())
    gate.open()
    for each in (session_id, aborting_id):
        result = await lasting.wait(each)
        assert (result.state, result.output) == (v1.AGENT_STATE_COMPLETED, "first rest")


async def test_a_reader_that_has_stalled_is_cut_off_at_expiry_too(serve, issuer):
    server = await serve(issuer.toml())
    lasting = bearing(server, token())
    file = v1.Attachment(media_type="text/plain", data=b"x" * 30_000_000)
    message = v1.AgentMessage(role=v1.ROLE_USER, attachments=[file])
    session_id = (await lasting.CreateSession(messages=[message])).session.session_id
    (imported,) = of_kind(await lasting.log(session_id), "message_imported")
    brief = bearing(server, token(exp=int(time.time()) + 2))
    stalled = brief.ReadBlob(session_id=session_id, blob_id=imported.message.attachments[0].blob_id)
    await stalled.read()
    with refused("UNAUTHENTICATED", "TOKEN_EXPIRED"):
        await read_all(brief.Watch(session_id=session_id, follow=True))
    with refused("UNAUTHENTICATED", "TOKEN_EXPIRED"):
        while await stalled.read():
            pass
