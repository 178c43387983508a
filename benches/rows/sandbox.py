"""What the sandbox costs: at a command's start, and in a program that opens many files."""

import io
import json
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

from bench import Bench, in_turns, require
from figure import Figure
from programs import require_program
from project import Project

COMMANDS, HOME_ENTRIES = 200, 100
CLOSED = [".ssh/id", ".aws/credentials", ".config/gh/hosts.yml", ".local/share/keyrings/login"]
PACKAGES, FILES_IN_A_PACKAGE, FILE_BYTES = 300, 40, 2000
REGISTRY = "registry.test"

# Prints how many nanoseconds it took. Its cache starts empty, so every package is downloaded.
NPM_CI = f"""
cache=$(mktemp -d); start=$(date +%s%N)
npm ci --cache "$cache" --no-audit --no-fund --no-update-notifier --loglevel=error >&2
echo $(($(date +%s%N) - start))
test "$(ls node_modules | wc -l)" = {PACKAGES}
rm -r node_modules "$cache"
"""


def sandbox(bench: Bench) -> list[Figure]:
    """the start of a confined command, and `npm ci` against the same with no sandbox"""
    return [command_start(bench), npm_ci(bench)]


def fill_home(project: Project) -> None:
    """Each entry beside a closed path takes a Landlock rule."""
    others = (f"{folder}/.tool-{n}/rc" for folder in (".", ".config") for n in range(HOME_ENTRIES))
    for path in (project.home / name for name in [*CLOSED, *others]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def command_start(bench: Bench) -> Figure:
    def timed(mode: str) -> float:
        project = Project(bench)
        fill_home(project)
        project.agents(f"[agents.scripted]\nscript = 'script.toml'\nsandbox = '{mode}'\n")
        task = {"prompt": "Do it.", "verify": [f"true {n}" for n in range(COMMANDS)]}
        finished = project.run({"t": task}, seats=1, merge={"final": []})
        checks = len(finished.events("check_finished"))
        require(checks == COMMANDS, f"{checks} checks ran")
        return finished.seconds

    confined, free = in_turns(bench.rounds(5), lambda: timed("required"), lambda: timed("off"))
    added = [(ours - theirs) / COMMANDS for ours, theirs in zip(confined, free, strict=True)]
    return Figure("What the sandbox adds to the start of a check", added, must=0.010, aim=0.002)


def npm_ci(bench: Bench) -> Figure:
    require_program("npm")
    archives = {f"p{number}": archive(f"p{number}") for number in range(PACKAGES)}
    root = {"dependencies": dict.fromkeys(archives, "1.0.0")}
    packages = {
        f"node_modules/{name}": {"version": "1.0.0", "resolved": f"http://{REGISTRY}/{name}"}
        for name in archives
    }
    lock = {"lockfileVersion": 3, "packages": {"": root} | packages}
    files = {"package.json": json.dumps(root), "package-lock.json": json.dumps(lock)}
    project = Project(bench, files | {".npmrc": f"registry=http://{REGISTRY}/\n"})
    fill_home(project)
    plan = project.plan({"t": {"prompt": "Do it."}}, workspace={"hosts": REGISTRY})

    def timed(*before: str) -> float:
        return int(project.time(*before, "sh", "-ec", NPM_CI).stdout) / 1e9

    with serving(archives) as proxy:
        project.env["http_proxy"] = proxy
        sandboxed = [str(bench.binary), "sandbox", "--plan", str(plan), "--"]
        ours, theirs = in_turns(bench.rounds(9), lambda: timed(*sandboxed), timed)
    work = f"`npm ci` of {PACKAGES} packages with {PACKAGES * FILES_IN_A_PACKAGE:,} files"
    return Figure(work, ours, must=1.1, aim=1.02, peer="no sandbox", theirs=theirs)


def archive(name: str) -> bytes:
    random = Random(name)
    files = {
        f"{n}.js": random.randbytes(FILE_BYTES // 2).hex() for n in range(FILES_IN_A_PACKAGE - 1)
    }
    files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


@contextmanager
def serving(archives: dict[str, bytes]) -> Iterator[str]:
    """Plays the user's proxy and the registry behind it. Loopback would bypass the gateway."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            body = archives[self.path.rpartition("/")[2]]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_CONNECT(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.close_connection = False

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
