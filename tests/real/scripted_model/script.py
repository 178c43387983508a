"""Decides the model's next reply from the directives in a conversation."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from .tools import TOOL_VERBS, TOOLS, Call, NotOffered, make_call, unescape

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
DIRECTIVE = re.compile(r"^[ \t]*@model[ \t]+(\S+)[ \t]*(.*?)\r?$", re.MULTILINE)
REPLY_VERBS = ("say", "sleep", "signal", "await", "error", "together")


@dataclass
class Reply:
    """What the model does next: wait, then fail or produce text and tool calls."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    # The name of a deferred MCP tool to search for.
    search: str | None = None
    # How many of the input tokens came from the cache.
    cached_tokens: int = 0
    delay: float = 0
    status: int = 200
    signals: list[Path] = field(default_factory=list)
    awaited: list[Path] = field(default_factory=list)

    def hold(self) -> None:
        for path in self.signals:
            path.touch()
        while not all(path.exists() for path in self.awaited):
            time.sleep(0.02)
        time.sleep(self.delay)


class Result(Enum):
    """What a tool result answers: a directive, or a search for a deferred MCP tool."""

    STEP = auto()
    SEARCH = auto()


def next_reply(agent: str, offered: list[str], history: Iterable[str | Result]) -> Reply:
    """`history` has the user's texts and the tool results, oldest first."""
    plan: list[tuple[str, str]] = []
    done, searched = 0, False
    for entry in history if offered else ():
        if isinstance(entry, Result):
            done += entry is Result.STEP
            searched = entry is Result.SEARCH
        elif found := DIRECTIVE.findall(entry):
            plan, done, searched = found, 0, False

    reply, wanted_calls = Reply(), 1
    for verb, arg in plan:
        if verb == "cached":
            reply.cached_tokens = int(arg)
            if not 0 <= reply.cached_tokens <= INPUT_TOKENS:
                raise ValueError(f"cached takes 0 to {INPUT_TOKENS} tokens, not {arg}")
        elif verb in TOOL_VERBS and done:
            done -= 1
        elif verb in TOOL_VERBS:
            try:
                reply.calls.append(make_call(agent, offered, verb, arg))
            except NotOffered as missing:
                if searched or not TOOLS[agent].defers_mcp_tools:
                    raise
                return Reply(search=missing.args[0], cached_tokens=reply.cached_tokens)
            if len(reply.calls) == wanted_calls:
                return reply
        elif verb not in REPLY_VERBS:
            raise ValueError(f"unknown directive {verb!r}")
        elif done:
            continue  # belongs to an earlier reply
        elif verb == "together":
            wanted_calls = 2
        elif verb == "say":
            reply.text += ("\n" if reply.text else "") + unescape(arg)
        elif verb == "sleep":
            reply.delay += max(0.0, float(arg))
        elif verb == "signal":
            reply.signals.append(Path(arg))
        elif verb == "await":
            reply.awaited.append(Path(arg))
        else:
            status, *agents = arg.split()
            if unknown := set(agents) - set(TOOLS):
                raise ValueError(f"unknown agents {sorted(unknown)}; try {list(TOOLS)}")
            if not agents or agent in agents:
                reply.text, reply.status = f"scripted error {status}", int(status)
                return reply
    if wanted_calls > 1:
        raise ValueError("`together` needs two tool directives after it")
    reply.text = reply.text or "Done."
    return reply
