"""Finds which functions a program calls, with a breakpoint on each. For Linux on x86-64."""

import ctypes
import errno
import os
import signal
import subprocess
from pathlib import Path

from bench import require
from project import Project

# From <sys/ptrace.h>, <sys/reg.h> and <sys/wait.h>.
TRACE_ME, PEEK_USER, POKE_USER, CONTINUE, DETACH, SET_OPTIONS = 0, 3, 6, 7, 17, 0x4200
FOLLOW_FORK, FOLLOW_CLONE, REPORT_EXEC, KILL_ON_EXIT = 0x2, 0x8, 0x10, 0x100000
EXEC_EVENT = 4
INSTRUCTION_POINTER = 16 * 8
ALL_THREADS = 0x40000000
BREAKPOINT = b"\xcc"

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long] * 4
_libc.ptrace.restype = ctypes.c_long


def ptrace(request: int, thread: int = 0, address: int = 0, data: int = 0) -> int:
    result = int(_libc.ptrace(request, thread, address, data))
    error = ctypes.get_errno() if result == -1 else 0
    # A thread can be killed while it is stopped, as the program exits.
    require(error in (0, errno.ESRCH), f"ptrace failed: {os.strerror(error)}")
    return result


def called_functions(project: Project, command: list[str | Path], offsets: list[int]) -> set[int]:
    """Runs a program, and returns those of `offsets` that it reaches. Its children do not count."""
    process = subprocess.Popen(
        command,
        cwd=project.repo,
        env=project.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: ptrace(TRACE_ME),
    )
    os.waitpid(process.pid, 0)
    ptrace(SET_OPTIONS, process.pid, data=FOLLOW_FORK | FOLLOW_CLONE | REPORT_EXEC | KILL_ON_EXIT)
    base = int(Path(f"/proc/{process.pid}/maps").read_text().partition("-")[0], 16)
    originals = {base + at: swap_byte(process.pid, base + at, BREAKPOINT) for at in offsets}
    ptrace(CONTINUE, process.pid)

    reached: set[int] = set()
    while True:
        thread, status = os.waitpid(-1, ALL_THREADS)
        if os.WIFSTOPPED(status):
            reached |= resume(thread, status, originals)
        elif thread == process.pid:
            require(status == 0, f"{command} failed")
            return {address - base for address in reached}


def resume(thread: int, status: int, originals: dict[int, bytes]) -> set[int]:
    """Lets a stopped thread go on. If it is at a breakpoint, removes and returns that."""
    event, number = status >> 16, os.WSTOPSIG(status)
    if event == EXEC_EVENT:
        ptrace(DETACH, thread)
    elif event or number == signal.SIGSTOP:
        ptrace(CONTINUE, thread)
    elif number != signal.SIGTRAP:
        ptrace(CONTINUE, thread, data=number)
    else:
        address = ptrace(PEEK_USER, thread, INSTRUCTION_POINTER) - len(BREAKPOINT)
        swap_byte(thread, address, originals[address])
        ptrace(POKE_USER, thread, INSTRUCTION_POINTER, address)
        ptrace(CONTINUE, thread)
        return {address}
    return set()


def swap_byte(thread: int, address: int, new: bytes) -> bytes:
    with open(f"/proc/{thread}/mem", "r+b", buffering=0) as memory:
        old = os.pread(memory.fileno(), 1, address)
        os.pwrite(memory.fileno(), new, address)
    return old
