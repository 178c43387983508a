"""Worktrees and landings, against a shell script that does the least with git."""

from datetime import datetime

from bench import Bench, require
from figure import Figure
from project import Project, chained, wide

FILES, FILES_IN_A_FOLDER, CHAIN_LENGTH = 50_000, 100, 20
BATCH, CHECK = 40, "sleep 2"

SNAPSHOT_COMMIT_RESET = """
for task; do
    echo $task > $task.txt
    git add --all
    git reset --quiet --hard $(git commit-tree -p HEAD -m $task $(git write-tree))
done
"""
CHECK_ONE_BY_ONE = f"""
for task; do
    echo $task > $task.txt
    git add --all
    {CHECK}
    git commit --quiet -m $task
done
"""


def large(bench: Bench) -> list[Figure]:
    """a task in a repository of 50,000 files, against bare git"""
    paths = (f"src/{at // FILES_IN_A_FOLDER}/{at}.txt" for at in range(FILES))
    project = Project(bench, {path: f"{path}\n" for path in paths})
    tasks = chained(wide(CHAIN_LENGTH))
    first, *rest = tasks
    ours, theirs = [], []
    for number in bench.rounds(2):
        landings = project.run(tasks, seats=1, run=f"r{number}").events("task_landed")
        start, *_, end = (datetime.fromisoformat(event["at"]) for event in landings)
        ours.append((end - start).total_seconds() / len(rest))

        worktree = project.top / f"worktree-{number}"
        project.git("worktree", "add", "--quiet", "--detach", worktree)
        script = ["sh", "-ec", SNAPSHOT_COMMIT_RESET, "sh"]
        project.time(*script, first, cwd=worktree)
        theirs.append(project.time(*script, *rest, cwd=worktree).seconds / len(rest))
        commits = project.git("rev-list", "--count", "main..HEAD", cwd=worktree)
        require(int(commits) == CHAIN_LENGTH, f"bare git made {commits} commits")
    work = f"A chain of {CHAIN_LENGTH} tasks among {FILES:,} files, per task after the first"
    return [Figure(work, ours, must=1.1, aim=0.9, peer="bare git", theirs=theirs)]


def batch(bench: Bench) -> list[Figure]:
    """40 tasks that finish together with a merge check of 2 s, against checking each"""
    tasks = wide(BATCH)
    ours, theirs, checks = [], [], set()
    for _ in bench.rounds(3):
        finished = Project(bench).run(tasks, seats=BATCH, merge={"verify": CHECK})
        ours.append(finished.seconds)
        checks.add(len(finished.events("branch_checked")))
    require(min(checks) >= 2, "a landing or the tip was not checked")
    for _ in bench.rounds(1):
        project = Project(bench)
        theirs.append(project.time("sh", "-ec", CHECK_ONE_BY_ONE, "sh", *tasks).seconds)
        commits = project.git("rev-list", "--count", "HEAD")
        require(int(commits) == 1 + BATCH, f"bare git made {commits} commits")
    return [
        Figure(
            f"{BATCH} tasks that finish together, with a `[merge] verify` of 2 s",
            ours,
            must=1 / 5,
            aim=1 / 10,
            peer="checking one by one",
            theirs=theirs,
            note=f"The check ran at most {max(checks)} times, the final check included.",
        )
    ]
