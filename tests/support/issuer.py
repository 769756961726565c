"""An identity provider on loopback: it publishes keys, and signs tokens."""

import functools
import time

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

ISSUER = "https://id.example"


@functools.cache
def private_key(name):
    """The name is its `kid`, and starts with its kind."""
    if name.startswith(("RS", "PS")):
        return rsa.generate_private_key(65537, 1024 if "weak" in name else 2048)
    if name.startswith("ES256"):
        return ec.generate_private_key(ec.SECP256R1())
    return ed25519.Ed25519PrivateKey.generate()


def public_jwk(name, **fields):
    algorithm = jwt.get_algorithm_by_name(name[:5])
    return algorithm.to_jwk(private_key(name).public_key(), as_dict=True) | {"kid": name} | fields


def claims(**changes):
    """A change to None leaves the claim out."""
    usual = {"iss": ISSUER, "aud": "turnkeep", "sub": "ada", "tenant": "acme"}
    usual |= {"scope": "openid run approve work", "exp": int(time.time()) + 600}
    return {name: value for name, value in (usual | changes).items() if value is not None}


def token(key="ES256-a", *, headers=None, algorithm=None, **changes):
    headers = {"kid": key} if headers is None else headers
    return jwt.encode(claims(**changes), private_key(key), algorithm or key[:5], headers)


class Issuer:
    def __init__(self, tls=None):
        self._tls = tls
        self.keys = [public_jwk("ES256-a")]
        self.fetches = 0
        self.respond = self.publish

    async def publish(self):
        return web.json_response({"keys": self.keys})

    async def fail(self):
        return web.Response(status=503)

    def toml(self, more=""):
        return (
            f'[auth.jwt]\njwks_url = "{self.url}"\nissuer = "{ISSUER}"\naudience = "turnkeep"\n'
            f'owner_claim = "tenant"\n{more}\n'
        )

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/jwks", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        scheme = "https" if self._tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self._runner.addresses[0][1]}/jwks"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    async def _handle(self, request):
        self.fetches += 1
        return await self.respond()
