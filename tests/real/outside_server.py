"""A web and name server for 192.0.2.1. It prints `ready`, then a line for all that it gets."""

import socket
import socketserver
import sys
from threading import Thread

ADDRESS = "192.0.2.1"


def record(data: bytes) -> None:
    sys.stdout.write(f"{data!r}\n")
    sys.stdout.flush()


def dns_answer(query: bytes) -> bytes:
    """Every name has our address, and no other record."""
    end = query.find(b"\0", 12) + 5
    is_address = query[end - 4 : end - 2] == b"\0\1"
    header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, is_address, 0, 0, 0, 0])
    answer = bytes([0xC0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]) + socket.inet_aton(ADDRESS)
    return header + query[12:end] + (answer if is_address else b"")


class Web(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        record(b"".join(iter(lambda: self.rfile.readline().strip(), b"")))
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")


class Datagrams(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        data, server = self.request
        record(data)
        server.sendto(dns_answer(data), self.client_address)


def main() -> None:
    servers = [
        socketserver.ThreadingTCPServer((ADDRESS, 80), Web),
        *(socketserver.UDPServer((ADDRESS, port), Datagrams) for port in (53, 9999)),
    ]
    print("ready", flush=True)
    for server in servers:
        Thread(target=server.serve_forever).start()


if __name__ == "__main__":
    main()
