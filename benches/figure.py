"""One result: its samples, what they are compared with, and the bound that they must keep."""

from dataclasses import dataclass, field
from statistics import median


@dataclass(frozen=True)
class Figure:
    work: str
    ours: list[float]
    must: float
    aim: float
    # With no peer, the bounds are in `unit`. With one, they are ratios.
    peer: str = ""
    theirs: list[float] = field(default_factory=list)
    unit: str = "s"
    note: str = ""
    # How many cores other processes, or a virtual machine's host, took meanwhile.
    load: float = 0

    @property
    def value(self) -> float:
        return median(self.ours) / median(self.theirs or [1])

    @property
    def spread(self) -> tuple[float, float]:
        """The best and the worst pairing of samples."""
        theirs = self.theirs or [1]
        return min(self.ours) / max(theirs), max(self.ours) / min(theirs)

    @property
    def holds(self) -> bool:
        return self.value <= self.must

    @property
    def verdict(self) -> str:
        if not self.holds:
            return "missed"
        return "holds, aim reached" if self.value <= self.aim else "holds"

    def spell(self, value: float) -> str:
        """For `value`, either end of `spread`, or a bound."""
        if not self.theirs:
            return amount(value, self.unit)
        return f"1/{digits(1 / value)}" if self.must < 0.5 else f"{digits(value)}x"

    def result(self) -> str:
        low, high = self.spread
        if len(self.ours) == 1 and len(self.theirs) <= 1:
            return f"{self.spell(self.value)} (one sample)"
        return f"{self.spell(self.value)} ({self.spell(low)} to {self.spell(high)})"

    def typical(self, samples: list[float]) -> str:
        return amount(median(samples), self.unit)

    def summary(self) -> str:
        against = f"{self.typical(self.ours)} against {self.typical(self.theirs or [0])}"
        lines = [
            f"{against} for {self.peer}" if self.theirs else "",
            f"{self.result()}; must reach {self.spell(self.must)}, "
            f"aim {self.spell(self.aim)}: {self.verdict}",
            self.note,
        ]
        return "\n    ".join([f"  {self.work}", *filter(None, lines)])


def amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        return f"{digits(value * 1000)} ms"
    return f"{digits(value)} {unit}"


def digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
