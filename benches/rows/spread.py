"""What more machines gain, and how much one run can take in. All share this machine's cores."""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from bench import Bench, in_turns, require
from figure import Figure
from programs import require_program
from project import WRITE_OWN_FILE, Finished, Project, Tasks, wide

START_LIMIT = 60


def four_workers(bench: Bench) -> list[Figure]:
    """Sleeping agents on 4 workers, against 1"""
    count, sleep, seats = 64, 4, 4

    def seconds(workers: int) -> float:
        return run_on_workers(bench, wide(count), workers, seats, sleep).seconds

    four, one = in_turns(bench.rounds(2), partial(seconds, 4), partial(seconds, 1))
    work = f"{count} tasks of {sleep} s on 4 workers with {seats} seats each"
    return [Figure(work, four, must=1 / 3.5, aim=1 / 3.9, peer="1 worker", theirs=one)]


def many_seats(bench: Bench) -> list[Figure]:
    """The time for each task that one run lands from 200 seats"""
    count = 1000
    runs = [run_on_workers(bench, wide(count), 4, 50, 1) for _ in bench.rounds(2)]
    each = [run.seconds / count for run in runs]
    cpu = median(run.cpu_seconds for run in runs) / count
    note = (
        f"That is {1 / median(each):.0f} tasks a second, with the workers on the same cores. "
        f"The run and its git processes took {cpu * 1000:.0f} ms of CPU time for each."
    )
    work = f"{count:,} tasks of 1 s from 200 seats on 4 workers, for each task"
    return [Figure(work, each, must=0.1, aim=0.02, note=note)]


def run_on_workers(bench: Bench, tasks: Tasks, workers: int, seats: int, sleep: float) -> Finished:
    project = Project(bench)
    project.plan(tasks, defaults={"agent": "far"})
    with ExitStack() as processes:
        url = processes.enter_context(nats_server(Project(bench)))
        for number in range(workers):
            machine = Project(bench)
            machine.agents("[agents.far]\npreset = 'scripted'\nscript = 'script.toml'\n")
            machine.script({"steps": [{"sleep": sleep}, *WRITE_OWN_FILE]})
            flags = ["--nats", url, "--name", f"w{number}", f"-j{seats}"]
            processes.enter_context(
                machine.running(bench.binary, "worker", *flags, cwd=machine.top)
            )
            await_text(machine, " offers ")
        finished = project.time(*project.run_command(4), "--nats", url)
    project.require_landed(tasks)
    return finished


@contextmanager
def nats_server(machine: Project) -> Iterator[str]:
    require_program("nats-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with machine.running("nats-server", "-js", "-sd", machine.top, "-a", "127.0.0.1", "-p", port):
        await_text(machine, "Server is ready")
        yield f"nats://127.0.0.1:{port}"


def await_text(machine: Project, text: str) -> None:
    deadline = time.monotonic() + START_LIMIT
    while text not in (said := (machine.top / "stderr").read_text()):
        require(time.monotonic() < deadline, f"a program did not say {text!r}:\n{said}")
        time.sleep(0.02)
