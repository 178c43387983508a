"""What Linux says of a process's memory and CPU time. One that has gone reads as zero."""

import os
import re
import time
from pathlib import Path


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def helpers(root: int) -> list[int]:
    """The descendants of a process, except scripted agents: its supervisors and its git."""
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        if fields := read(folder / "stat").rpartition(")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(folder.name))
    found = children.get(root, [])
    for pid in found:
        found += children.get(pid, [])
    return [pid for pid in found if arguments(pid)[1:2] != ["scripted"]]


def arguments(pid: int) -> list[str]:
    return read(Path(f"/proc/{pid}/cmdline")).split("\0")


def peak_megabytes(pid: int) -> float:
    """The most that has been resident at once."""
    return _megabytes(Path(f"/proc/{pid}/status"), "VmHWM")


def data_megabytes(pid: int) -> float:
    """What is resident now, without the program's code and other mapped files."""
    return _megabytes(Path(f"/proc/{pid}/status"), "RssAnon")


def proportional_megabytes(pid: int) -> float:
    """What is resident now, with each shared page divided among its users."""
    return _megabytes(Path(f"/proc/{pid}/smaps_rollup"), "Pss")


def cpu_seconds(pid: int) -> float:
    """To the nanosecond, and with the threads that have ended."""
    # How `clock_getcpuclockid`, which Python lacks, numbers a process's clock.
    clock = (~pid << 3) | 2
    try:
        return time.clock_gettime(clock)
    except OSError:
        return 0


def cpu_seconds_of_reaped(pid: int) -> float:
    """What its children took that have come and gone."""
    fields = read(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
    return sum(map(int, fields[13:15])) / os.sysconf("SC_CLK_TCK")


def cpu_seconds_of_thread(pid: int, name: str) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*")
    named = [thread for thread in threads if read(thread / "comm").strip() == name]
    return sum(int(read(thread / "schedstat").partition(" ")[0] or 0) for thread in named) / 1e9


def cpu_seconds_of_others() -> float:
    """What the machine has spent so far, less this process and the children that it has reaped.

    What the host of a virtual machine has taken from it counts too.
    """
    counters = map(int, read(Path("/proc/stat")).split()[1:9])
    user, nice, system, _idle, _disk, *interrupts, stolen = counters
    ticks = user + nice + system + sum(interrupts) + stolen
    return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def _megabytes(path: Path, key: str) -> float:
    found = re.search(rf"^{key}:\s*(\d+) kB", read(path), re.MULTILINE)
    return int(found[1]) * 1024 / 1e6 if found else 0
