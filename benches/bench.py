"""What every row is given: the binary, a folder, and a number of samples to take."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent

# Does some work, and says how many seconds it took.
Timer = Callable[[], float]


class Unsound(Exception):
    """A row lacks a program, or a run did not do its work, so that its time means nothing."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Unsound(problem)


@dataclass(frozen=True)
class Bench:
    binary: Path
    scratch: Path
    repeat: int

    def rounds(self, usual: int) -> range:
        """One for each sample. The slower a measurement is, the fewer it usually gets."""
        return range(usual * self.repeat)


def in_turns(rounds: range, first: Timer, second: Timer) -> tuple[list[float], list[float]]:
    """Alternates, so that a change in the machine's load falls on both."""
    pairs = [(first(), second()) for _ in rounds]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
