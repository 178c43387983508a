"""The rows of the benchmark.

To add one, write a function from a `Bench` to its figures, with one line of docstring, and name
it here. It must `require` that each run which it times has done its work.
"""

from collections.abc import Callable

from bench import Bench
from figure import Figure

from . import (
    against_acpx,
    against_git,
    growth,
    resources,
    sandbox,
    scheduling,
    served,
    spread,
    warm,
)

ROWS: dict[str, Callable[[Bench], list[Figure]]] = {
    "second": warm.second_run,
    "first": warm.first_run,
    "dag": scheduling.against_make,
    "ninja": scheduling.against_ninja,
    "chain": against_acpx.chain,
    "claude": against_acpx.claude,
    "codex": against_acpx.codex,
    "large": against_git.large,
    "batch": against_git.batch,
    "wide": growth.wide_plan,
    "long": growth.long_plan,
    "memory": resources.memory,
    "check": growth.check,
    "history": growth.history,
    "idle": resources.idle,
    "sandbox": sandbox.sandbox,
    "watched": served.subscribers,
    "daemon": served.idle_daemon,
    "workers": spread.four_workers,
    "seats": spread.many_seats,
}
