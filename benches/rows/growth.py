"""How time grows with the size of a plan, and with the length of a run's history."""

import json
from collections.abc import Callable
from statistics import median

from bench import Bench, Timer, in_turns, require
from figure import Figure
from project import WRITE_OWN_FILE, Json, Project, Tasks, chained, wide

SEATS = 8
# Tasks take turns to rewrite this many files, so the tree is the same size in every run.
FILES = 200
HISTORY_TASKS, UNREAD = 10, 5
# A step that leaves one event, and touches no file.
ASK: Json = {
    "call": "session/request_permission",
    "params": {
        "toolCall": {"toolCallId": "1", "kind": "execute", "rawInput": {"command": "true"}},
        "options": [{"optionId": "yes", "name": "yes", "kind": "allow_once"}],
    },
}


def wide_plan(bench: Bench) -> list[Figure]:
    """10,000 independent tasks, against 1,000"""
    return [scale(bench, f"10,000 independent tasks, {SEATS} seats", dict)]


def long_plan(bench: Bench) -> list[Figure]:
    """a chain of 10,000 tasks, against 1,000"""
    return [scale(bench, "A chain of 10,000 tasks", chained)]


def scale(bench: Bench, work: str, shape: Callable[[Tasks], Tasks]) -> Figure:
    cpu: dict[int, list[float]] = {1000: [], 10_000: []}

    def seconds(count: int) -> float:
        project, tasks = rewriting_tasks(bench, count)
        finished = project.run(shape(tasks), SEATS)
        cpu[count].append(finished.cpu_seconds)
        return finished.seconds

    few, many = [seconds(1000)], []
    for _ in bench.rounds(1):
        many.append(seconds(10_000))
        few.append(seconds(1000))
    more, less = median(cpu[10_000]), median(cpu[1000])
    note = f"In CPU time, which other load moves less: {more:.0f} s, {more / less:.1f}x."
    return Figure(work, many, must=12, aim=10, peer="1,000 tasks", theirs=few, note=note)


def rewriting_tasks(bench: Bench, count: int) -> tuple[Project, Tasks]:
    paths = [f"d{at % 10}/f{at}.txt" for at in range(FILES)]
    # Should the merge queue fall a whole round of files behind, the rewrites still merge.
    project = Project(bench, dict.fromkeys(paths, "start\n"))
    (project.repo / ".git/info").mkdir(exist_ok=True)
    (project.repo / ".git/info/attributes").write_text("* merge=union\n")
    project.script(
        *(
            {
                "when": f"Rewrite {path}.",
                "steps": [{"write": path, "text": "{task}\n"}, {"say": "Done."}],
            }
            for path in paths
        )
    )
    # A brief names other tasks by their titles, which must not pass for its own prompt.
    tasks = {
        f"t{at}": {"title": f"Task {at}", "prompt": f"One edit.\nRewrite {paths[at % FILES]}."}
        for at in range(count)
    }
    return project, tasks


def check(bench: Bench) -> list[Figure]:
    """`check` on 100,000 tasks, against 10,000"""

    def timer(count: int) -> Timer:
        project = Project(bench)
        tasks = chained(wide(count))
        for at in range(3, count):
            tasks[f"t{at}"]["needs"].append(f"t{at // 2}")
        plan = project.plan(tasks)

        def seconds() -> float:
            finished = project.time(bench.binary, "check", plan)
            require(f"{count} tasks" in finished.stdout.replace(",", ""), "it missed some tasks")
            return finished.seconds

        return seconds

    many, few = in_turns(bench.rounds(15), timer(100_000), timer(10_000))
    return [Figure("`check` on 100,000 tasks", many, 12, 10, peer="10,000 tasks", theirs=few)]


def history(bench: Bench) -> list[Figure]:
    """`status` and `mail check --unread` after 100,000 events and messages, against 1,000"""
    long, short = History(bench, 100_000), History(bench, 1000)
    timings = {
        "`status` after 100,000 events": in_turns(bench.rounds(15), long.status, short.status),
        "`mail check --unread` after 100,000 messages": in_turns(
            bench.rounds(15), long.check_mail, short.check_mail
        ),
    }
    return [
        Figure(work, many, must=3, aim=1, peer="1,000", theirs=few)
        for work, (many, few) in timings.items()
    ]


class History:
    """A finished run of a few tasks, with `length` permission decisions and read messages."""

    def __init__(self, bench: Bench, length: int) -> None:
        self.project, self.messages = Project(bench), 0
        self.project.script({"steps": [ASK] * (length // HISTORY_TASKS) + WRITE_OWN_FILE})
        events = self.project.run(wide(HISTORY_TASKS), seats=1).stdout.count("\n")
        require(events >= length, f"the run has only {events} events")
        self.deliver(length)
        self.project.time(bench.binary, "mail", "check", "--run", "r")

    def deliver(self, count: int) -> list[str]:
        """Appends messages to the user's inbox, as any tool may, and gives their ids."""
        ids = [f"msg_20260101_000000_{self.messages + at:06x}" for at in range(count)]
        self.messages += count
        with (self.project.repo / ".orchestrate/runs/r/inbox/user.jsonl").open("a") as inbox:
            inbox.writelines(json.dumps(message(name)) + "\n" for name in ids)
        return ids

    def status(self) -> float:
        finished = self.project.time(self.project.binary, "status", "r", "--json")
        states = [task["status"] for task in json.loads(finished.stdout)["tasks"]]
        require(states == ["done"] * HISTORY_TASKS, f"`status` gave {states}")
        return finished.seconds

    def check_mail(self) -> float:
        unread = self.deliver(UNREAD)
        command = ["mail", "check", "--run", "r", "--unread", "--json"]
        finished = self.project.time(self.project.binary, *command)
        is_exact = finished.stdout.count("msg_") == UNREAD
        require(is_exact and all(name in finished.stdout for name in unread), "it gave other mail")
        return finished.seconds


def message(name: str) -> Json:
    return {
        "id": name,
        "from": "t0",
        "to": "user",
        "type": "task_report",
        "priority": "P2",
        "subject": "Progress",
        "body": "One more step is done.",
        "task_id": "r",
        "artifacts": [],
        "created_at": "2026-01-01T00:00:00+00:00",
    }
