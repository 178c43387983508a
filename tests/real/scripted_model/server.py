"""The HTTP server, and its log of requests."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .dialects import error_body, read_request, token_count
from .script import Reply, next_reply
from .tools import Json


class Server(ThreadingHTTPServer):
    def __init__(self, port: int, log: Path | None) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.log = log.open("a", buffering=1, encoding="utf-8") if log else None
        self.lock = threading.Lock()

    def record(self, entry: Json) -> None:
        if self.log:
            with self.lock:
                self.log.write(json.dumps({"time": time.time()} | entry) + "\n")

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a cancelled turn hangs up
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        path = self.path.partition("?")[0]
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, request, count = None, None, token_count(path)
        try:
            body = json.loads(raw or "{}")
            if request := read_request(path, body):
                reply = next_reply(request.agent, request.tools(), request.history())
            elif count:
                reply = Reply()
            else:
                reply = Reply(f"no such endpoint: {path}", status=404)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            reply = Reply(f"model-server: {error!r}", status=400)

        calls = [call._asdict() for call in reply.calls]
        shown = {"text": reply.text, "calls": calls, "search": reply.search}
        asked = {"agent": request and request.agent, "path": path, "body": body}
        self.server.record(asked | {"status": reply.status, "reply": shown})
        reply.hold()
        if request is None:
            self.send(reply.status, json.dumps(count if reply.status == 200 else error_body(reply)))
        elif reply.status != 200:
            self.send(reply.status, json.dumps(request.error(reply)), request.error_headers)
        elif request.streams:
            self.send(200, request.stream(reply), {"Content-Type": "text/event-stream"})
        else:
            self.send(200, json.dumps(request.message(reply)))

    do_GET = do_HEAD = do_POST

    def send(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        payload = text.encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | (headers or {})).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(payload)

    def log_message(self, format: str, *args: Any) -> None:
        pass
