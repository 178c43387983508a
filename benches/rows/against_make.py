"""Scheduling: does a seat ever stand idle that make would have filled?"""

import random

from bench import Bench, require
from figure import Figure
from programs import require_program
from project import WRITE_OWN_FILE, Project

TASKS, SEATS, MOST_NEEDS = 100, 8, 3


def dag(bench: Bench) -> list[Figure]:
    """100 tasks of 1 to 3 s in a random DAG, against `make -j8`"""
    require_program("make")
    first, again, theirs = [], [], []
    for _ in bench.rounds(2):
        seconds, needs = random_dag(seed=1)
        project = Project(bench)
        project.script(
            *(
                {"task": task, "steps": [{"sleep": seconds[task]}, *WRITE_OWN_FILE]}
                for task in needs
            )
        )
        tasks = {task: {"prompt": "Do it.", "needs": needs[task]} for task in needs}
        first.append(project.run(tasks, SEATS).seconds)

        rules = [f"all: {' '.join(needs)}\n"] + [
            f"{task}: {' '.join(needs[task])}\n\tsleep {seconds[task]} && echo $@ > $@\n"
            for task in needs
        ]
        (project.repo / "Makefile").write_text("".join(rules))
        theirs.append(project.time("make", f"-j{SEATS}").seconds)
        require(all((project.repo / task).exists() for task in needs), "make skipped a target")
        again.append(project.run(tasks, SEATS, run="again").seconds)
    plan = f"{TASKS} tasks of 1 to 3 s in a random DAG, {SEATS} seats"
    return [
        Figure(work, ours, must=1.05, aim=1, peer=f"`make -j{SEATS}`", theirs=theirs)
        for work, ours in [(plan, first), ("The same, with durations from a first run", again)]
    ]


def random_dag(seed: int) -> tuple[dict[str, float], dict[str, list[str]]]:
    """How long each task takes, and which of those before it it needs."""
    chance = random.Random(seed)
    names = [f"t{number}" for number in range(TASKS)]
    seconds = {name: round(chance.uniform(1, 3), 2) for name in names}
    needs = {
        name: chance.sample(names[:at], min(at, chance.randint(0, MOST_NEEDS)))
        for at, name in enumerate(names)
    }
    return seconds, needs
