"""Scheduling: does a seat ever stand idle that make or ninja would have filled?"""

import random
import subprocess
from dataclasses import dataclass
from statistics import median

from bench import Bench, require
from figure import Figure
from programs import require_program
from project import WRITE_OWN_FILE, Project, Tasks

TASKS, SEATS, MOST_NEEDS = 100, 8, 3
# The seed and the number of tasks of each DAG that is compared with ninja.
NINJA_DAGS = {2: 50, 3: 62, 4: 75, 5: 88, 6: 100}
# The first that starts the longest path first.
OLDEST_NINJA = (1, 12)


@dataclass(frozen=True)
class Dag:
    """How long each task takes, and which of those before it it needs."""

    seconds: dict[str, float]
    needs: dict[str, list[str]]

    def tasks(self) -> Tasks:
        return {task: {"prompt": "Do it.", "needs": needs} for task, needs in self.needs.items()}

    def lower_bound(self) -> float:
        """No schedule beats the longest path, or all the work shared evenly among the seats."""
        ends: dict[str, float] = {}
        for task, needs in self.needs.items():
            ends[task] = self.seconds[task] + max((ends[need] for need in needs), default=0)
        return max(*ends.values(), sum(self.seconds.values()) / SEATS)


def against_make(bench: Bench) -> list[Figure]:
    """100 tasks of 1 to 3 s in a random DAG, against `make -j8`"""
    require_program("make")
    dag = random_dag(seed=1, size=TASKS)
    first, again, theirs = [], [], []
    for _ in bench.rounds(2):
        project = project_for(bench, dag)
        first.append(project.run(dag.tasks(), SEATS).seconds)
        rules = [f"all: {' '.join(dag.needs)}\n"] + [
            f"{task}: {' '.join(needs)}\n\tsleep {dag.seconds[task]} && echo $@ > $@\n"
            for task, needs in dag.needs.items()
        ]
        (project.repo / "Makefile").write_text("".join(rules))
        theirs.append(time_build(project, "make", dag))
        again.append(project.run(dag.tasks(), SEATS, run="again").seconds)
    plan = f"{TASKS} tasks of 1 to 3 s in a random DAG, {SEATS} seats"
    return [
        Figure(work, ours, must=1.05, aim=1, peer=f"`make -j{SEATS}`", theirs=theirs)
        for work, ours in [(plan, first), ("The same, with durations from a first run", again)]
    ]


def against_ninja(bench: Bench) -> list[Figure]:
    """five random DAGs of 50 to 100 tasks, against `ninja -j8` and their lower bounds"""
    require_program("ninja")
    version = subprocess.run(["ninja", "--version"], capture_output=True, text=True).stdout
    is_recent = tuple(map(int, version.split(".")[:2])) >= OLDEST_NINJA
    require(is_recent, f"ninja {version.strip()} does not order by critical path; 1.12 does")
    return [ninja_figure(bench, random_dag(seed, size)) for seed, size in NINJA_DAGS.items()]


def ninja_figure(bench: Bench, dag: Dag) -> Figure:
    rules = ["rule task\n  command = sleep $seconds && echo $out > $out\n"] + [
        f"build {task}: task {' '.join(needs)}\n  seconds = {dag.seconds[task]}\n"
        for task, needs in dag.needs.items()
    ]
    ours, theirs = [], []
    for _ in bench.rounds(1):
        project = project_for(bench, dag)
        ours.append(project.run(dag.tasks(), SEATS).seconds)
        (project.repo / "build.ninja").write_text("".join(rules))
        theirs.append(time_build(project, "ninja", dag))
    size, bound = len(dag.needs), dag.lower_bound()
    return Figure(
        f"{size} tasks of 1 to 3 s in a random DAG, {SEATS} seats",
        ours,
        must=1.05,
        aim=1.02 * bound / median(theirs),
        peer=f"`ninja -j{SEATS}`",
        theirs=theirs,
        note=f"With {size} tasks, we take {median(ours) / bound:.2f}x the DAG's lower bound.",
    )


def project_for(bench: Bench, dag: Dag) -> Project:
    project = Project(bench)
    project.script(
        *(
            {"task": task, "steps": [{"sleep": seconds}, *WRITE_OWN_FILE]}
            for task, seconds in dag.seconds.items()
        )
    )
    return project


def time_build(project: Project, program: str, dag: Dag) -> float:
    seconds = project.time(program, f"-j{SEATS}").seconds
    is_built = all((project.repo / task).exists() for task in dag.needs)
    require(is_built, f"{program} skipped a target")
    return seconds


def random_dag(seed: int, size: int) -> Dag:
    chance = random.Random(seed)
    names = [f"t{number}" for number in range(size)]
    seconds = {name: round(chance.uniform(1, 3), 2) for name in names}
    needs = {
        name: chance.sample(names[:at], min(at, chance.randint(0, MOST_NEEDS)))
        for at, name in enumerate(names)
    }
    return Dag(seconds, needs)
