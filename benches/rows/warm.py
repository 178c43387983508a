"""Runs in real projects, against the same commands in a developer's own checkout."""

import os
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

from bench import Bench, in_turns, require
from figure import Figure
from programs import require_program
from project import Project, wide

NODE_PACKAGE, NODE_PACKAGES_AS_OF = "find-my-way@9.3.0", "2025-09-01"
# A part of the suite, since a long check would hide what a run adds.
NODE_CHECK = "node --test test/[a-e]*.test.js"
CRATE = "globset@=0.4.16"
TASKS, SEATS = 8, 4
# What leads a package manager to its registry, and cargo to its toolchain.
PASSED_VARIABLES = ("CERT", "_CA_", "PROXY", "NPM_CONFIG_", "RUSTUP_")


@dataclass(frozen=True)
class RealProject:
    project: Project
    setup: list[str]
    check: str

    def run(self, run: str, tasks: int) -> float:
        checked = {name: task | {"verify": self.check} for name, task in wide(tasks).items()}
        finished = self.project.run(checked, SEATS, run, workspace={"setup": self.setup})
        require(finished.events("final_check_finished")[0]["checks"] == 1, "no final check ran")
        return finished.seconds

    def by_hand(self, *commands: str) -> float:
        return self.project.time("sh", "-ec", "\n".join(commands)).seconds


def second_run(bench: Bench) -> list[Figure]:
    """a later run of one instant task in a Node and in a Rust project, against its check twice"""
    return [later_run(bench, "Node", node_project(bench)), later_run(bench, "Rust", crate(bench))]


def later_run(bench: Bench, language: str, real: RealProject) -> Figure:
    real.by_hand(*real.setup, real.check)
    real.run("first", tasks=1)
    runs = (f"r{number}" for number in bench.rounds(5))
    ours, theirs = in_turns(
        bench.rounds(5),
        lambda: real.run(next(runs), tasks=1),
        lambda: real.by_hand(real.check, real.check),
    )
    work = f"A second run of one instant task in a {language} project"
    return Figure(work, ours, must=1.5, aim=1.1, peer="its check twice", theirs=theirs)


def first_run(bench: Bench) -> list[Figure]:
    """the first run of 8 tasks in a Node project, against one `npm ci` and the checks"""
    real = node_project(bench)
    project = real.project
    runs = (f"r{number}" for number in bench.rounds(3))

    def cold() -> float:
        project.time(project.binary, "clean", "--force")
        return real.run(next(runs), TASKS)

    def by_hand() -> float:
        shutil.rmtree(project.home / ".npm", ignore_errors=True)
        # Each task's own, the base's, and the final one.
        return real.by_hand(*real.setup, *[real.check] * (TASKS + 2))

    ours, theirs = in_turns(bench.rounds(3), cold, by_hand)
    work = f"A first run of {TASKS} tasks on {SEATS} seats in the Node project"
    peer = f"`npm ci` and {TASKS + 2} checks"
    return [Figure(work, ours, must=1.5, aim=1.1, peer=peer, theirs=theirs)]


def online_project(bench: Bench, ignored: str) -> Project:
    project = Project(bench, {".gitignore": f"{ignored}\n"})
    project.env["RUSTUP_HOME"] = str(Path.home() / ".rustup")
    project.env |= {
        name: value
        for name, value in os.environ.items()
        if any(part in name.upper() for part in PASSED_VARIABLES)
    }
    return project


def commit_all(project: Project) -> None:
    project.git("add", "--all")
    project.git("commit", "--quiet", "--message", "Add the project")


def node_project(bench: Bench) -> RealProject:
    require_program("npm")
    project = online_project(bench, "node_modules")
    archive = project.time("npm", "pack", "--silent", NODE_PACKAGE, cwd=project.top).stdout.strip()
    with tarfile.open(project.top / archive) as tar:
        tar.extractall(project.top, filter="data")
    shutil.copytree(project.top / "package", project.repo, dirs_exist_ok=True)
    project.time("npm", "install", "--package-lock-only", f"--before={NODE_PACKAGES_AS_OF}")
    commit_all(project)
    return RealProject(project, ["npm ci --no-audit --no-fund"], NODE_CHECK)


def crate(bench: Bench) -> RealProject:
    require_program("cargo")
    project = online_project(bench, "target")
    download = project.top / "download"
    project.time("cargo", "new", "--vcs=none", download)
    project.time("sh", "-ec", f"cargo add '{CRATE}' && cargo vendor", cwd=download)
    source = download / "vendor" / CRATE.partition("@")[0]
    shutil.copytree(source, project.repo, dirs_exist_ok=True)
    project.time("cargo", "fetch")
    commit_all(project)
    return RealProject(project, [], "cargo test")
