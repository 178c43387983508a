"""Memory at work, and CPU time at rest."""

import subprocess
import time

import procfs
from bench import Bench, require
from figure import Figure
from project import PATIENCE, WRITE_OWN_FILE, Project, await_exit, chained, wide

TASKS, SEATS = 1000, 8
# The peak is the kernel's own record, so it is read often only to catch the very end.
PEAK_INTERVAL, HELPER_INTERVAL = 0.002, 0.25
SETTLING, WATCH = 1, 5


def memory(bench: Bench) -> list[Figure]:
    """the main process's peak memory, for 1,000 tasks on 8 seats"""
    peaks, helpers, private = [], [], []
    for _ in bench.rounds(2):
        project, tasks = Project(bench), wide(TASKS)
        project.plan(tasks)
        with project.running(*project.run_command(SEATS)) as process:
            peak, own, beside = watch_memory(process)
        project.require_success(process)
        project.require_landed(tasks)
        peaks.append(peak)
        helpers.append(beside)
        private.append(own)
    work = f"Peak memory of the main process, {TASKS:,} tasks on {SEATS} seats"
    note = (
        f"At most {max(private):.1f} MB of that is its own data. The rest is code, which all our"
        " processes share."
        f" Its supervisors and git processes together held at most {max(helpers):.1f} MB more."
    )
    return [Figure(work, peaks, must=22, aim=15, unit="MB", note=note)]


def watch_memory(process: subprocess.Popen[bytes]) -> tuple[float, float, float]:
    """The peaks of a process, of its data alone, and of the sum of its helpers."""
    peak = data = beside = helpers_due = 0.0
    deadline = time.monotonic() + PATIENCE
    while not await_exit(process, PEAK_INTERVAL) and time.monotonic() < deadline:
        peak = max(peak, procfs.peak_megabytes(process.pid))
        data = max(data, procfs.data_megabytes(process.pid))
        if time.monotonic() > helpers_due:
            beside = max(
                beside, sum(map(procfs.proportional_megabytes, procfs.helpers(process.pid)))
            )
            helpers_due = time.monotonic() + HELPER_INTERVAL
    require(peak, "its memory could not be read")
    return peak, data, beside


def idle(bench: Bench) -> list[Figure]:
    """the CPU time of a run whose agent is thinking"""
    project = Project(bench)
    project.script({"task": "t1", "steps": [{"sleep": PATIENCE}]}, {"steps": WRITE_OWN_FILE})
    project.plan(chained(wide(2)))
    with project.running(*project.run_command(SEATS)) as process:
        while project.printed().count('"turn_started"') < 2:
            require(not await_exit(process, 0.05), "the run ended early")
        samples = idle_samples(bench, process)
    return [idle_figure("a run that waits for its agent", samples)]


def idle_samples(bench: Bench, process: subprocess.Popen[bytes]) -> list[float]:
    """The CPU time that a process and its helpers take, in each of some watches."""
    time.sleep(SETTLING)
    helpers, samples = procfs.helpers(process.pid), []

    def spent() -> float:
        pids = [process.pid, *helpers]
        return sum(procfs.cpu_seconds(pid) + procfs.cpu_seconds_of_reaped(pid) for pid in pids)

    for _ in bench.rounds(2):
        before = spent()
        require(before, "its CPU time could not be read")
        require(not await_exit(process, WATCH), "it ended while it was watched")
        samples.append(spent() - before)
        require(procfs.helpers(process.pid) == helpers, "it started or ended a process")
    return samples


def idle_figure(subject: str, samples: list[float]) -> Figure:
    """One part in a thousand is where `top` starts to show a process as busy."""
    return Figure(f"CPU time in {WATCH} s of {subject}", samples, must=WATCH / 1000, aim=0)
