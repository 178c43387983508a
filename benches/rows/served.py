"""What the daemon's clients cost its runs, and what it costs at rest."""

import selectors
import time
from functools import partial
from statistics import median

import procfs
from bench import Bench, in_turns, require
from daemon import Daemon, Subscriber, serving
from figure import Figure
from project import PATIENCE, Project, Tasks, await_exit, wide

from .resources import idle_figure, idle_samples

TASKS, SEATS, SUBSCRIBERS = 2000, 8, 100
END_INTERVAL = 0.02
BYTES_FOR_A_TASK = 6000


def subscribers(bench: Bench) -> list[Figure]:
    """2,000 tasks in the daemon with 100 subscribers to its events, against none"""
    events: list[int] = []
    serving_times: dict[int, list[float]] = {SUBSCRIBERS: [], 0: []}

    def seconds(count: int) -> float:
        project, tasks = Project(bench), wide(TASKS)
        with serving(project, SEATS) as daemon:
            start_waiting_run(project, daemon, tasks, defaults={"wait_for": "go"})
            readers = [
                Subscriber(daemon.subscribe("events", run="r"), TASKS * BYTES_FOR_A_TASK)
                for _ in range(count)
            ]
            cpu_before = serving_time(daemon)
            elapsed = release_and_follow(project, daemon, readers)
            cpu = serving_time(daemon) - cpu_before
            last = last_event(daemon)
            for reader in readers:
                require(reader.close() == list(range(1, last + 1)), "a subscriber missed events")
        project.require_landed(tasks)
        events.append(last)
        serving_times[count].append(cpu)
        return elapsed

    watched, alone = in_turns(bench.rounds(3), partial(seconds, SUBSCRIBERS), partial(seconds, 0))
    work = f"{TASKS:,} tasks in the daemon, with {SUBSCRIBERS} subscribers"
    added = median(serving_times[SUBSCRIBERS]) - median(serving_times[0])
    note = (
        f"Each subscriber got every event of its run, {min(events):,} or more, once and in order. "
        f"Sending and reading them took {added:.1f} s of CPU time."
    )
    return [Figure(work, watched, must=1.1, aim=1.05, peer="none", theirs=alone, note=note)]


def start_waiting_run(
    project: Project, daemon: Daemon, tasks: Tasks, **tables: dict[str, str]
) -> None:
    """Returns when its tasks have gone as far as they can without a webhook."""
    project.plan(tasks, **tables).rename(project.repo / "plan.toml")
    daemon.call("run_start", id="r", plan="plan.toml")
    deadline = time.monotonic() + PATIENCE
    while {task["status"] for task in daemon.call("status")["tasks"]} - {"waiting", "done"}:
        require(time.monotonic() < deadline, "the run never came to wait")
        require(not await_exit(daemon.process, 0.1), "the daemon ended early")


def release_and_follow(project: Project, daemon: Daemon, readers: list[Subscriber]) -> float:
    """The time until the run has ended and every subscriber has been told so."""
    log = project.top / "stderr"
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            selector.register(reader.line, selectors.EVENT_READ, reader)
        started = time.perf_counter()
        daemon.call("webhook", name="go")
        while selector.get_map() or log.read_text().count("Run r is") < 2:
            require(daemon.process.poll() is None, "the daemon ended early")
            require(time.perf_counter() < started + PATIENCE, "the run never ended")
            for key, _ in selector.select(END_INTERVAL):
                key.data.take()
                if key.data.has_the_end:
                    selector.unregister(key.fileobj)
        return time.perf_counter() - started


def serving_time(daemon: Daemon) -> float:
    """The CPU time so far of the thread that writes to the subscribers, and of ours that reads."""
    return procfs.cpu_seconds_of_thread(daemon.process.pid, "http") + time.thread_time()


def last_event(daemon: Daemon) -> int:
    page = daemon.call("events")
    while page["has_more"]:
        page = daemon.call("events", since=page["next"])
    return int(page["next"])


def idle_daemon(bench: Bench) -> list[Figure]:
    """the CPU time of a daemon with no run, and with a waiting run that a client follows"""
    project = Project(bench)
    with serving(project, SEATS) as daemon:
        empty = idle_samples(bench, daemon.process)
        tasks = {"first": {"prompt": "Do it."}, "second": {"prompt": "Do it.", "wait_for": "go"}}
        start_waiting_run(project, daemon, tasks)
        with (
            daemon.subscribe("events"),
            daemon.subscribe("status"),
            daemon.subscribe("changes"),
            daemon.subscribe("transcript", task="first"),
        ):
            followed = idle_samples(bench, daemon.process)
    return [
        idle_figure("a daemon with no run", empty),
        idle_figure("a daemon with a waiting run and four subscriptions", followed),
    ]
