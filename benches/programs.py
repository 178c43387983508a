"""Finds or builds the programs that the rows run, and says which one is missing."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from bench import ROOT, require

OLDEST_NODE = 22


def release_binary() -> Path:
    build = ["cargo", "build", "--locked", "--release", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    built = (json.loads(line).get("executable") for line in messages.splitlines())
    return Path(next(path for path in built if path))


def require_program(name: str, path: str | None = None) -> None:
    require(shutil.which(name, path=path), f"`{name}` is not on PATH")


def path_with_packages(*folders: Path) -> str:
    """A PATH that starts with the programs which the folders' lockfiles pin, and has Node."""
    path = path_with_node()
    for folder in folders:
        installed = folder / "node_modules/.package-lock.json"
        pinned = folder / "package-lock.json"
        if not installed.exists() or installed.stat().st_mtime < pinned.stat().st_mtime:
            require_program("npm", path)
            install = ["npm", "install", "--no-save", "--no-audit", "--no-fund", "--loglevel=error"]
            ended = subprocess.run(install, cwd=folder, env=os.environ | {"PATH": path})
            require(ended.returncode == 0, f"`npm install` failed in {folder}")
    return os.pathsep.join([*(str(folder / "node_modules/.bin") for folder in folders), path])


def path_with_node() -> str:
    """Has the `node` that BENCH_NODE names, or else the usual one."""
    named, path = os.environ.get("BENCH_NODE"), os.environ["PATH"]
    remedy = f"acpx needs Node {OLDEST_NODE} or later: put it on PATH, or name it in BENCH_NODE"
    node = shutil.which(named or "node")
    require(node, f"there is no program `{named or 'node'}`, and {remedy}")
    version = subprocess.run([str(node), "--version"], capture_output=True, text=True).stdout
    major = version.removeprefix("v").partition(".")[0]
    require(
        major.isdigit() and int(major) >= OLDEST_NODE,
        f"{node} is version {version.strip() or 'unknown'}, and {remedy}",
    )
    return f"{Path(str(node)).absolute().parent}{os.pathsep}{path}" if named else path
