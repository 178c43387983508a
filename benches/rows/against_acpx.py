"""The cost of a task beyond its agent's own time, against another ACP client."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import HERE, ROOT, Bench, in_turns, require
from figure import Figure
from programs import path_with_packages
from project import Json, Project, chained

CHAIN_LENGTH, TRIAL_LENGTH, EDITS = 50, 12, 20
REAL = ROOT / "tests/real"
ACPX = ["acpx", "--approve-all", "--format", "quiet", "--agent"]

# Gives each prompt to an agent, in a new session, and says how long that took.
Mode = Callable[[Project, str, list[str]], float]


def by_exec(project: Project, agent: str, prompts: list[str], *options: str) -> float:
    return sum(project.time(*ACPX, agent, "exec", *options, prompt).seconds for prompt in prompts)


def by_flow(project: Project, agent: str, prompts: list[str]) -> float:
    project.env["PROMPTS"] = "\n".join(prompts)
    return project.time(*ACPX, agent, "flow", "run", HERE / "acpx/flow.mjs").seconds


def by_runtime(project: Project, agent: str, prompts: list[str]) -> float:
    return project.time("node", HERE / "acpx/embedded.mjs", agent, *prompts).seconds


MODES: dict[str, Mode] = {"`exec`": by_exec, "`flow run`": by_flow, "embedded": by_runtime}


def chain(bench: Bench) -> list[Figure]:
    """a chain of 50 instant tasks, against acpx in its fastest mode"""
    estimates = {name: estimate(bench, mode) for name, mode in MODES.items()}
    fastest = min(estimates, key=estimates.__getitem__)

    def by_us() -> float:
        project, tasks = scripted_chain(bench, CHAIN_LENGTH)
        return project.run(chained(tasks), seats=1).seconds

    ours, theirs = in_turns(
        bench.rounds(3), by_us, lambda: chain_by_acpx(bench, MODES[fastest], CHAIN_LENGTH)
    )
    trials = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in estimates.items())
    return [
        Figure(
            f"A chain of {CHAIN_LENGTH} instant tasks",
            ours,
            must=1 / 40,
            aim=1 / 60,
            peer=f"acpx {fastest}",
            theirs=theirs,
            note=f"Short trials put acpx's modes at: {trials}.",
        )
    ]


def estimate(bench: Bench, mode: Mode) -> float:
    """The time of a whole chain, from two short ones, so that a slow start counts only once."""
    one, few = (chain_by_acpx(bench, mode, length) for length in (1, TRIAL_LENGTH))
    return one + (few - one) * (CHAIN_LENGTH - 1) / (TRIAL_LENGTH - 1)


def scripted_chain(bench: Bench, length: int) -> tuple[Project, dict[str, Json]]:
    """The agent knows a task by its prompt, which is all that acpx tells it."""
    project = Project(bench)
    tasks: dict[str, Json] = {f"t{at}": {"prompt": f"Write t{at}.txt."} for at in range(length)}
    turns = [
        {
            "when": keys["prompt"],
            "steps": [{"write": f"{task}.txt", "text": task}, {"say": "Done."}],
        }
        for task, keys in tasks.items()
    ]
    # Last first, as a brief may quote the tasks before it.
    project.script(*reversed(turns))
    return project, tasks


def chain_by_acpx(bench: Bench, mode: Mode, length: int) -> float:
    project, tasks = scripted_chain(bench, length)
    project.env["PATH"] = path_with_packages(HERE)
    agent = shlex.join([str(bench.binary), "scripted", str(project.top / "script.toml")])
    seconds = mode(project, agent, [keys["prompt"] for keys in tasks.values()])
    require_files(project.repo, tasks)
    return seconds


def claude(bench: Bench) -> list[Figure]:
    """20 one-edit tasks on the real Claude wrapper, against `acpx exec`"""
    return wrapper(bench, "claude", "claude-agent-acp", "default", {"": ""}, must=1 / 4)


def codex(bench: Bench) -> list[Figure]:
    """20 one-edit tasks on the real Codex wrapper, in each sandbox, against `acpx exec`"""
    sandboxes = {
        ", in its own sandbox": "",
        ", in our sandbox": "[agents.codex]\nmode = 'agent-full-access'\n",
    }
    return wrapper(bench, "codex", "codex-acp", "workspace-write", sandboxes, must=1 / 7)


def wrapper(
    bench: Bench, agent: str, program: str, mode: str, settings: dict[str, str], must: float
) -> list[Figure]:
    """A figure for each `agents.toml` in `settings`. acpx gets `mode`, which is our default."""
    tasks: dict[str, Json] = {
        f"t{at}": {"agent": agent, "prompt": f"Write a file.\n@model write t{at}.txt t{at}\n"}
        for at in range(EDITS)
    }
    prompts = [keys["prompt"] for keys in tasks.values()]
    ours: dict[str, list[float]] = {name: [] for name in settings}
    theirs = []
    with model_server() as url:
        for _ in bench.rounds(2):
            for name, text in settings.items():
                project = project_for(bench, agent, url)
                project.agents(text)
                ours[name].append(project.run(tasks, seats=1).seconds)
            project = project_for(bench, agent, url)
            theirs.append(by_exec(project, program, prompts, "--config-option", f"mode={mode}"))
            require_files(project.repo, tasks)
    work = f"{EDITS} one-edit tasks on the {agent.title()} wrapper, one seat"
    return [
        Figure(work + name, samples, must=must, aim=1 / 10, peer="`acpx exec`", theirs=theirs)
        for name, samples in ours.items()
    ]


@contextmanager
def model_server() -> Iterator[str]:
    """A scripted model API on loopback, and its address."""
    command = [sys.executable, str(REAL / "model_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip() if server.stdout else ""
            require(url, "the model server did not start")
            yield url
        finally:
            server.kill()


def project_for(bench: Bench, agent: str, url: str) -> Project:
    """With a new home, in which the wrapper knows only the scripted model."""
    project = Project(bench)
    project.agents("")
    settings = project.time(
        sys.executable, REAL / "model_server.py", "env", agent, url, project.home
    )
    project.env |= dict(line.split("=", 1) for line in settings.stdout.splitlines())
    project.env["PATH"] = path_with_packages(HERE, REAL)
    return project


def require_files(folder: Path, tasks: dict[str, Json]) -> None:
    missing = [task for task in tasks if not (folder / f"{task}.txt").exists()]
    require(not missing, f"under acpx the agent did not write the files of {missing}")
