import asyncio
import signal

import grpc
import pytest
from cryptography.hazmat.primitives import serialization

from tests.support.calls import CHANNEL_OPTIONS
from tests.support.certificates import MUTUAL, TLS, Pair
from tests.support.issuer import Issuer, token
from turnkeep import v1
from turnkeep.v1.agent_runtime_pb2_grpc import AgentRuntimeServiceStub
from turnkeep_server.base.errors import SetupError


def channel_to(server, trusted, client=None):
    own = (client.key, client.cert) if client else ()
    credentials = grpc.ssl_channel_credentials(trusted.cert, *own)
    return grpc.aio.secure_channel(server.address, credentials, CHANNEL_OPTIONS)


async def answers(channel):
    try:
        await AgentRuntimeServiceStub(channel).ListAgents(v1.ListAgentsRequest())
    except grpc.aio.AioRpcError as error:
        assert error.code().name == "UNAVAILABLE"
        return False
    return True


async def connects(*arguments):
    async with channel_to(*arguments) as channel:
        return await answers(channel)


async def test_with_tls_there_is_no_plaintext(serve, tmp_path):
    pair = Pair("server").install(tmp_path)
    for name in ("tls.crt", "tls.key"):  # As Notepad saves them.
        saved = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n"))
    server = await serve(TLS)
    assert await connects(server, pair)
    assert not await answers(server.api.channel)


async def test_mutual_tls_lets_in_only_clients_of_the_current_ca(serve, tmp_path):
    pair, known, stranger = Pair("server").install(tmp_path), Pair("known"), Pair("stranger")
    (tmp_path / "ca.crt").write_bytes(known.cert)
    server = await serve(MUTUAL)

    async def let_in():
        return [await connects(server, pair, client) for client in (known, stranger, None)]

    assert await let_in() == [True, False, False]
    (tmp_path / "ca.crt").write_bytes(b"")
    assert await let_in() == [True, False, False]
    (tmp_path / "ca.crt").write_bytes(stranger.cert)
    assert await let_in() == [False, True, False]


async def test_a_new_certificate_is_used_only_once_it_is_whole(serve, tmp_path, server_log):
    old, new = Pair("old").install(tmp_path), Pair("new")
    server = await serve(TLS)
    async with channel_to(server, old) as established:
        assert await answers(established)
        for damage in (
            lambda: (tmp_path / "tls.crt").unlink(),
            lambda: (tmp_path / "tls.crt").write_bytes(new.cert[:200]),
            lambda: (tmp_path / "tls.crt").write_bytes(new.cert),
        ):
            damage()
            assert await connects(server, old)
            assert await connects(server, old)
        assert [each["event"] for each in server_log].count("kept the old certificate") == 3
        new.install(tmp_path)
        assert [await connects(server, each) for each in (new, old, new)] == [True, False, True]
        assert await answers(established)


async def test_a_bad_file_stops_start_up(serve, tmp_path):
    pair, expired = Pair("server"), Pair("expired", days=-1)
    encrypted = pair.saved(serialization.BestAvailableEncryption(b"passphrase"))
    for files, message in [
        ({"tls.key": None}, "key: .*tls.key cannot be read: No such file"),
        ({"tls.crt": pair.key}, "cert: .*tls.crt is not a certificate"),
        ({"tls.key": pair.cert}, "key: .* is not a private key"),
        ({"tls.key": encrypted}, "key: .* is encrypted"),
        ({"tls.key": expired.key}, "key: .* is not the key of"),
        ({"tls.key": expired.key, "tls.crt": expired.cert}, "cert: .* expired on"),
        ({"ca.crt": b""}, "client_ca: .* is not a certificate"),
    ]:
        sound = {"tls.crt": pair.cert, "tls.key": pair.key, "ca.crt": pair.cert}
        for name, data in (sound | files).items():
            (tmp_path / name).unlink(missing_ok=True)
            if data is not None:
                (tmp_path / name).write_bytes(data)
        with pytest.raises(SetupError, match=f"server.tls.{message}"):
            await serve(MUTUAL)


async def test_a_real_process_serves_jwts_over_tls_to_many_at_once(serve, spawn, tmp_path):
    pair = Pair("server")
    async with Issuer(pair.server_context(tmp_path)) as issuer:
        with pytest.raises(SetupError, match="jwks_url: its certificate is not trusted"):
            await serve(issuer.toml())
        trusting = {"SSL_CERT_FILE": str(tmp_path / "tls.crt")}
        server = await spawn(f"{TLS}\n{issuer.toml()}", environ=trusting)

    async def run(name):
        async with channel_to(server, pair) as channel:
            metadata = [("authorization", f"Bearer {token(tenant=name)}")]
            call = AgentRuntimeServiceStub(channel).Run(v1.RunRequest(task=name), metadata=metadata)
            return (await call).result.output

    names = [f"owner {number}" for number in range(30)]
    assert await asyncio.gather(*map(run, names)) == [f"echo: {name}" for name in names]
    assert await server.signal(signal.SIGTERM) == 0
