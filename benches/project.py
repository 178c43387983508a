"""A throwaway repository and home, in which a row runs programs and checks what they did."""

import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import Bench, require

Json = dict[str, Any]
Tasks = Mapping[str, Json]

# Reached only by a program that hangs.
PATIENCE = 3600
WRITE_OWN_FILE: list[Json] = [{"write": "{task}.txt", "text": "{task}\n"}, {"say": "Done."}]


@dataclass(frozen=True)
class Finished:
    seconds: float
    # Of the program and all that it started.
    cpu_seconds: float
    stdout: str

    def events(self, kind: str) -> list[Json]:
        """The events of this type that `run --json` printed."""
        return [
            event for event in map(json.loads, self.stdout.splitlines()) if event["type"] == kind
        ]


class Project:
    """A repository with one commit. Its programs get nothing of our environment but PATH."""

    def __init__(self, bench: Bench, files: Mapping[str, str] | None = None) -> None:
        self.binary = bench.binary
        self.top = Path(tempfile.mkdtemp(dir=bench.scratch, prefix=""))
        self.repo, self.home = self.top / "repo", self.top / "home"
        self.repo.mkdir()
        self.home.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1"}
        (self.home / ".gitconfig").write_text(
            "[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n"
        )
        self.git("init", "--quiet", "--initial-branch=main")
        self._import(files or {"README.md": "A project\n"})
        self.agents("[agents.scripted]\nscript = 'script.toml'\n")
        self.script({"steps": WRITE_OWN_FILE})

    def _import(self, files: Mapping[str, str]) -> None:
        stream = "commit refs/heads/main\ncommitter Bench <bench@example.com> 0 +0000\ndata 0\n"
        stream += "".join(
            f"M 100644 inline {path}\ndata {len(text)}\n{text}\n" for path, text in files.items()
        )
        fast_import = ["git", "fast-import", "--quiet"]
        subprocess.run(fast_import, input=stream.encode(), cwd=self.repo, env=self.env, check=True)
        self.git("reset", "--quiet", "--hard")

    def agents(self, text: str) -> None:
        (self.top / "agents.toml").write_text(text)

    def script(self, *turns: Json) -> None:
        (self.top / "script.toml").write_text("".join(table("[turn]", turn) for turn in turns))

    def plan(self, tasks: Tasks, **tables: Json) -> Path:
        text = "".join(table(name, keys) for name, keys in tables.items())
        text += "".join(table(f"tasks.{name}", keys) for name, keys in tasks.items())
        (self.top / "plan.toml").write_text(text)
        return self.top / "plan.toml"

    @contextmanager
    def running(
        self, *command: str | Path, cwd: Path | None = None
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Starts a program, and stops it if it outlasts the block. It prints to files in `top`."""
        with (self.top / "stdout").open("w") as stdout, (self.top / "stderr").open("w") as stderr:
            process = subprocess.Popen(
                command,
                cwd=cwd or self.repo,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        try:
            yield process
        finally:
            process.terminate()
            process.wait(PATIENCE)

    def printed(self) -> str:
        return (self.top / "stdout").read_text()

    def require_success(self, process: subprocess.Popen[bytes]) -> None:
        if process.returncode != 0:
            complaint = (self.printed()[-1000:] + (self.top / "stderr").read_text())[-3000:]
            require(False, f"{process.args!r:.200} exited with {process.returncode}:\n{complaint}")

    def time(self, *command: str | Path, cwd: Path | None = None) -> Finished:
        """Runs a program, which must succeed."""
        started, cpu_before = time.perf_counter(), sum(os.times()[2:4])
        with self.running(*command, cwd=cwd) as process:
            await_exit(process, PATIENCE)
            seconds = time.perf_counter() - started
        self.require_success(process)
        return Finished(seconds, sum(os.times()[2:4]) - cpu_before, self.printed())

    def git(self, *args: str | Path, cwd: Path | None = None) -> str:
        return self.time("git", *args, cwd=cwd).stdout.strip()

    def run_command(self, seats: int, run: str = "r") -> list[str | Path]:
        return [self.binary, "run", self.top / "plan.toml", "--id", run, f"-j{seats}", "--json"]

    def run(self, tasks: Tasks, seats: int, run: str = "r", **tables: Json) -> Finished:
        """Runs a plan, each of whose tasks must land one commit."""
        self.plan(tasks, **tables)
        finished = self.time(*self.run_command(seats, run))
        self.require_landed(tasks, run)
        return finished

    def require_landed(self, tasks: Tasks, run: str = "r") -> None:
        trailer = "--format=%(trailers:key=Orchestrate-Task,valueonly)"
        landed = self.git("log", trailer, f"main..orchestrate/{run}").split()
        require(sorted(landed) == sorted(tasks), f"{len(landed)} commits for {len(tasks)} tasks")


def await_exit(process: subprocess.Popen[bytes], limit: float) -> bool:
    """`Popen.wait` polls when it has a limit, which would blur a short time."""
    with open(os.pidfd_open(process.pid), "rb", buffering=0) as exit_sign:
        return bool(select.select([exit_sign], [], [], limit)[0])


def wide(count: int) -> dict[str, Json]:
    return {f"t{number}": {"prompt": "Do it."} for number in range(count)}


def chained(tasks: Tasks) -> dict[str, Json]:
    """Makes each task need the one before it."""
    names = list(tasks)
    return {
        name: tasks[name] | {"needs": names[at - 1 : at] if at else []}
        for at, name in enumerate(names)
    }


def table(name: str, keys: Json) -> str:
    return f"[{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)
