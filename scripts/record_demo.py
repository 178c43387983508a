#!/usr/bin/env python3
"""Records `orchestrate demo` in a terminal, as the animated picture of the README.

    scripts/record_demo.py target/release/orchestrate > docs/demo.svg

It needs pyte, a terminal emulator, which `.ci/run lint_scripts` installs in .ci/venv.
"""

import os
import pty
import subprocess
import sys
import tempfile
import termios
import time
from dataclasses import dataclass
from html import escape
from itertools import groupby
from pathlib import Path

import pyte

COLUMNS, ROWS = 92, 37
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 18, 16
PAUSE_SECONDS = 8
"""How long the last screen is shown, before the recording starts again."""
COLOURS = {
    "red": "#ff7b72",
    "green": "#56d364",
    "brown": "#e3b341",
    "blue": "#79c0ff",
    "magenta": "#d2a8ff",
    "cyan": "#76e3ea",
}


@dataclass
class Line:
    """What one row of the screen shows for a time."""

    markup: str
    start: float
    end: float | None = None


def markup_of(screen: pyte.Screen, row: int) -> str:
    cells = [screen.buffer[row][column] for column in range(len(screen.display[row].rstrip()))]
    markup = ""
    for (colour, is_bold), run in groupby(cells, lambda cell: (cell.fg, cell.bold)):
        style = f' fill="{COLOURS[colour]}"' if colour in COLOURS else ""
        style += ' font-weight="bold"' if is_bold else ""
        text = escape("".join(cell.data for cell in run)).replace(" ", "\N{NO-BREAK SPACE}")
        markup += f"<tspan{style}>{text}</tspan>" if style else text
    return markup


def record(binary: Path, home: str) -> list[list[Line]]:
    """Runs the demo, and returns the lines that each row has shown."""
    screen = pyte.Screen(COLUMNS, ROWS)
    stream = pyte.ByteStream(screen)
    stream.feed(b"$ orchestrate demo\r\n")
    rows = [[Line(markup_of(screen, row), 0)] for row in range(ROWS)]
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
    variables = {"PATH": os.environ["PATH"], "HOME": home, "TERM": "xterm", "LANG": "C.UTF-8"}
    started = time.monotonic()
    with subprocess.Popen(
        [binary, "demo"], stdin=theirs, stdout=theirs, stderr=theirs, env=variables, cwd=home
    ) as demo:
        os.close(theirs)
        while output := read_terminal(ours):
            stream.feed(output)
            now = round(time.monotonic() - started, 2)
            for row, lines in enumerate(rows):
                if (markup := markup_of(screen, row)) != lines[-1].markup:
                    lines[-1].end = now
                    lines.append(Line(markup, now))
    if demo.returncode != 0:
        sys.exit("the demo failed:\n" + "\n".join(screen.display))
    return rows


def read_terminal(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 65536)
    except OSError:
        # Linux reports the end of a terminal's output as an error.
        return b""


def svg_of(rows: list[list[Line]]) -> str:
    seconds = max(lines[-1].start for lines in rows) + PAUSE_SECONDS
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN, ROWS * CELL_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" fill="#e6edf3"',
        'font-family="ui-monospace, Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14">',
        '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>',
    ]
    for row, lines in enumerate(rows):
        y = MARGIN + (row + 0.75) * CELL_HEIGHT
        for line in (line for line in lines if line.markup and line.start != line.end):
            end = seconds if line.end is None else line.end
            # A viewer that cannot animate shows the last screen.
            still = "visible" if line.end is None else "hidden"
            parts.append(
                f'<text x="{MARGIN}" y="{y}" visibility="{still}">'
                f'{line.markup}<animate attributeName="visibility" values="hidden;visible;{still}" '
                f'keyTimes="0;{line.start / seconds:.4f};{end / seconds:.4f}" calcMode="discrete" '
                f'dur="{seconds:.2f}s" repeatCount="indefinite"/></text>'
            )
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        print(svg_of(record(Path(sys.argv[1]).resolve(), folder)))
