"""Serves the page, and gives each visitor a token that reaches only their own conversation."""

import argparse
import json
import os
import secrets
from http.cookies import SimpleCookie
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from turnkeep import v1
from turnkeep.client import Client


class Handler(SimpleHTTPRequestHandler):
    turnkeep: Client
    url: str  # Of turnkeep's HTTP port.

    def do_POST(self) -> None:
        # Your own sign-in goes here. This one takes each browser for a user.
        cookie = SimpleCookie(self.headers["cookie"] or "").get("visitor")
        user_id = cookie.value if cookie else secrets.token_hex(16)

        grant = v1.CreateUserTokenRequest(user_id=user_id, agent_ids=["helper"])
        token = self.turnkeep.call(self.turnkeep.stub.CreateUserToken, grant).token

        self.send_response(200)
        if not cookie:
            self.send_header("set-cookie", f"visitor={user_id}; HttpOnly; SameSite=Strict")
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"url": self.url, "token": token}).encode())

    def end_headers(self) -> None:
        policy = f"default-src 'self'; connect-src 'self' {self.url}; frame-ancestors 'none'"
        self.send_header("content-security-policy", policy)
        super().end_headers()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:50051")
    parser.add_argument("--url", default="http://127.0.0.1:50080")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    Handler.turnkeep = Client(arguments.server, token=os.environ["BACKEND_TOKEN"])
    Handler.url = arguments.url
    public = str(Path(__file__).parent / "public")
    address = ("127.0.0.1", arguments.port)
    with ThreadingHTTPServer(address, lambda *call: Handler(*call, directory=public)) as server:
        print(f"Open http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
