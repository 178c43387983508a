"""A proxy on loopback that answers for the vendors' login services: `login_server.py CERT KEY`.

It prints its URL, then `refreshed TOKEN` for each refresh token that it is sent. Like the real
services, it takes each token once: `refresh-1` is exchanged for `refresh-2`, and so on.
"""

import base64
import json
import re
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOKEN_URLS = ("platform.claude.com/v1/oauth/token", "auth.openai.com/oauth/token")
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
spent: set[str] = set()


def jwt(claims: dict[str, Any]) -> str:
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"e30.{payload}.c2ln"


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self) -> None:
        self.send_response(200)
        self.end_headers()
        with tls.wrap_socket(self.connection, server_side=True) as inner:
            Handler(inner, self.client_address, self.server)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        token = re.search(r"refresh-(\d+)", body)
        if not token or f"{self.headers['Host']}{self.path}" not in TOKEN_URLS:
            return self.answer(404, {})
        print("refreshed", token[0], flush=True)
        if token[0] in spent:
            return self.answer(400, {"error": "invalid_grant"})
        spent.add(token[0])
        access = jwt({"exp": int(time.time()) + 86400})
        tokens = {"access_token": access, "refresh_token": f"refresh-{int(token[1]) + 1}"}
        return self.answer(200, tokens | {"expires_in": 86400, "scope": "user:inference"})

    do_GET = do_POST

    def answer(self, status: int, body: dict[str, Any]) -> None:
        payload = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)


def main() -> None:
    tls.load_cert_chain(sys.argv[1], sys.argv[2])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
