#!/usr/bin/env python3
"""Measures orchestrate beside make, acpx and bare git. docs/performance.md has the method.

Exits with 1 if a figure misses what it must reach.
"""

import argparse
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import chart
import page
import procfs
from bench import Bench, Unsound
from figure import Figure
from programs import release_binary
from rows import ROWS


def arguments() -> argparse.Namespace:
    rows = "\n".join(f"  {name:10}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"rows:\n{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="only these rows")
    parser.add_argument(
        "--repeat", type=int, default=1, metavar="N", help="take N times as many samples"
    )
    parser.add_argument("--binary", type=Path, help="measure this, instead of a release build")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw this run's figures")
    parser.add_argument(
        "--write", action="store_true", help="put the figures in docs/performance.md and its chart"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row {unknown[0]!r}; there are: {', '.join(ROWS)}")
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    return options


def measure(row: str, binary: Path, repeat: int) -> list[Figure]:
    started, others_before = time.monotonic(), procfs.cpu_seconds_of_others()
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        figures = ROWS[row](Bench(binary, Path(scratch).resolve(), repeat))
    seconds = time.monotonic() - started
    load = round(max(procfs.cpu_seconds_of_others() - others_before, 0) / seconds, 2)
    print(f"{row} (took {seconds:.0f} s, while other processes or the host took {load:.1f} cores)")
    print(*(figure.summary() for figure in figures), sep="\n", flush=True)
    return [replace(figure, load=load) for figure in figures]


def main() -> int:
    options = arguments()
    # Unwinds, so that programs are stopped and folders removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    binary = options.binary.resolve() if options.binary else release_binary()
    measured: dict[str, list[Figure]] = {}
    has_failed = False
    for name in options.rows or ROWS:
        try:
            measured[name] = measure(name, binary, options.repeat)
        except Unsound as error:
            print(f"{name}: no figure, because {error}", file=sys.stderr)
            measured[name], has_failed = [], True
        if options.write:
            page.update({name: measured[name]}, order=list(ROWS))

    figures = [figure for row in measured.values() for figure in row]
    if options.chart:
        options.chart.write_text(chart.draw(figures))
    return int(has_failed or not all(figure.holds for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
