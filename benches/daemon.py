"""A project's daemon, and WebSocket subscribers that take as little of the machine as they can."""

import http.client
import json
import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from bench import require
from project import PATIENCE, Json, Project, await_exit

TEXT_FRAME, MASKED, LONGEST_SHORT_FRAME = 0x81, 0x80, 125


@dataclass(frozen=True)
class Daemon:
    process: subprocess.Popen[bytes]
    port: int
    token: str

    def call(self, method: str, **params: object) -> Json:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)) as connection:
            headers = {"Authorization": f"Bearer {self.token}"}
            connection.request("POST", "/rpc", request(method, params), headers)
            response = json.load(connection.getresponse())
        require("result" in response, f"`{method}` gave {response}")
        result: Json = response["result"]
        return result

    def subscribe(self, topic: str, **params: object) -> socket.socket:
        """The socket has its first bytes ready, which are the daemon's answer."""
        line = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        line.sendall(
            f"GET /rpc HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.token}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
        )
        head = b""
        while not head.endswith(b"\r\n\r\n") and (more := line.recv(4096)):
            head += more
        require(head.startswith(b"HTTP/1.1 101"), f"a WebSocket was refused: {head!r}")
        call = request(f"{topic}_subscribe", params)
        require(len(call) <= LONGEST_SHORT_FRAME, "the call is too long for one short frame")
        # A mask of zeros leaves the text as it is.
        line.sendall(bytes([TEXT_FRAME, MASKED | len(call), 0, 0, 0, 0]) + call)
        answer = line.recv(200, socket.MSG_PEEK)
        require(b'"id":1,"result"' in answer, f"a subscription was refused: {answer!r}")
        return line


class Subscriber:
    """Only keeps its bytes, which are read once the clock has stopped.

    They stay in memory: written to files, they would hold up the run's own writes to the same disk.
    """

    def __init__(self, line: socket.socket, capacity: int) -> None:
        # Filled now, so that no page is first touched while the clock runs.
        self.line, self.kept, self.length = line, bytearray(b" " * capacity), 0

    def take(self) -> None:
        require(self.length < len(self.kept), "a subscriber got more than was expected")
        length = self.line.recv_into(memoryview(self.kept)[self.length :])
        require(length, "the daemon dropped a subscriber")
        self.length += length

    @property
    def has_the_end(self) -> bool:
        return self.kept.find(b'"type":"run_finished"', max(self.length - 300, 0), self.length) > 0

    def close(self) -> list[int]:
        """Gives the number of each event that it got."""
        self.line.close()
        return list(map(int, re.findall(rb'"result":\{"seq":(\d+)', self.kept)))


def request(method: str, params: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


@contextmanager
def serving(project: Project, seats: int) -> Iterator[Daemon]:
    flags = ["--json", f"--jobs={seats}", f"--agents={project.top / 'agents.toml'}"]
    with project.running(project.binary, "serve", *flags) as process:
        while not project.printed().endswith("\n"):
            require(not await_exit(process, 0.01), "the daemon did not start")
        first = json.loads(project.printed())
        yield Daemon(process, int(first["url"].rpartition(":")[2]), first["token"])
