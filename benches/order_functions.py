#!/usr/bin/env python3
"""Writes function_order.txt, which lists the functions that a run calls. build.rs says why.

Needs Linux on x86-64, and `nm`.
"""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

from bench import ROOT, Bench, require
from programs import release_binary
from project import Json, Project, chained, wide
from tracer import called_functions

HEADER = "# Written by benches/order_functions.py. Each line is the start of a symbol's name.\n"
# What differs from build to build: Rust's hash of a function, and a C compiler's suffix.
VARYING_END = re.compile(r"(?<=17h)[0-9a-f]{16}E.*|\.(llvm|isra|part|constprop|cold)\b.*")


def functions_by_offset(binary: Path) -> dict[int, str]:
    listing = subprocess.run(["nm", "--defined-only", binary], capture_output=True, text=True)
    symbols = (line.split() for line in listing.stdout.splitlines())
    functions = {int(offset, 16): name for offset, kind, name in symbols if kind in "tT"}
    require(functions, f"{binary} has no symbols")
    return functions


def plans() -> list[dict[str, Json]]:
    """The first needs only what every run needs, so that its functions lie together."""
    checked = {task: keys | {"verify": "git status"} for task, keys in wide(8).items()}
    return [wide(1000), chained(checked)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="a release build that has its symbols")
    given = parser.parse_args().binary
    os.environ["CARGO_PROFILE_RELEASE_STRIP"] = "false"
    binary = given.resolve() if given else release_binary()
    functions = functions_by_offset(binary)
    names: dict[str, None] = {}
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        for tasks in plans():
            project = Project(Bench(binary, Path(scratch).resolve(), repeat=1))
            project.plan(tasks)
            offsets = called_functions(project, project.run_command(seats=8), list(functions))
            project.require_landed(tasks)
            names |= dict.fromkeys(sorted(VARYING_END.sub("", functions[at]) for at in offsets))
    (ROOT / "function_order.txt").write_text(HEADER + "".join(f"{name}\n" for name in names))


if __name__ == "__main__":
    main()
