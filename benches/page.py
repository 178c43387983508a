"""Keeps the figures in docs/performance.md, and their chart, up to date."""

import json
import os
import platform
import re
import subprocess
from dataclasses import asdict
from pathlib import Path

import chart
from bench import HERE, ROOT
from figure import Figure

PAGE = ROOT / "docs/performance.md"
CHART = HERE / "figures.svg"
# Every sample, so that a row can be measured again without the others.
SAMPLES = HERE / "figures.json"
START, END = "<!-- figures: written by benches/run.py --write -->", "<!-- end of figures -->"


def update(measured: dict[str, list[Figure]], order: list[str]) -> None:
    """Keeps the other rows only if they are from this machine. An empty row is taken out."""
    is_same_machine = SAMPLES.exists() and machine() in PAGE.read_text()
    stored = json.loads(SAMPLES.read_text()) if is_same_machine else {}
    stored |= {name: [asdict(figure) for figure in row] for name, row in measured.items()}
    stored = {name: stored[name] for name in order if stored.get(name)}
    SAMPLES.write_text(json.dumps(stored, indent=1) + "\n")

    rows = [(name, Figure(**fields)) for name, row in stored.items() for fields in row]
    CHART.write_text(chart.draw([figure for _, figure in rows]))
    before, _, rest = PAGE.read_text().partition(START)
    after = rest.partition(END)[2]
    notes = "".join(f"- `{name}`: {figure.note}\n" for name, figure in rows if figure.note)
    PAGE.write_text(f"{before}{START}\n\n{table(rows)}\n{notes}\n{machine()}\n\n{END}{after}")


def table(rows: list[tuple[str, Figure]]) -> str:
    head = ["Row", "Work", "Ours", "Compared with", "Result (spread)", "Bound", "Aim", "", "Load"]
    lines = [head, ["---"] * len(head)] + [
        [
            f"`{name}`",
            figure.work,
            figure.typical(figure.ours),
            f"{figure.peer}: {figure.typical(figure.theirs)}" if figure.theirs else "",
            figure.result(),
            figure.spell(figure.must),
            figure.spell(figure.aim),
            figure.verdict,
            f"{figure.load:.1f}",
        ]
        for name, figure in rows
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    git = subprocess.run(["git", "--version"], capture_output=True, text=True, check=True).stdout
    return (
        f"The machine: {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}, {memory:.0f} GiB of memory, "
        f"Linux {platform.release().partition('-')[0]}, {git.strip()}."
    )
