"""Each agent's names and arguments for the tools that directives call."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

Json = dict[str, Any]

TOOL_VERBS = ("write", "edit", "read", "run", "escalate", "mcp", "tool")
ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}
# Newer Codex models have only this tool, and call the others from its JavaScript.
CODE_MODE_TOOL = "functions.exec"


class Call(NamedTuple):
    name: str
    args: Json | str


class NotOffered(LookupError):
    """The agent has not shown the model this MCP tool."""


@dataclass(frozen=True)
class Tools:
    write: Callable[[str, str], Call]
    edit: Callable[[str, str, str], Call]
    read: Callable[[str], Call]
    run: Callable[[str], Call]
    # A pattern for what comes before an MCP tool's own name.
    mcp_prefix: str
    # Set if the agent has a sandbox of its own that a command can ask to leave.
    escalate: Callable[[str], Call] | None = None
    defers_mcp_tools: bool = False


def patch(header: str, removed: str, added: str) -> Call:
    lines = [f"-{line}" for line in removed.splitlines()]
    lines += [f"+{line}" for line in added.splitlines()]
    return Call("apply_patch", "\n".join(["*** Begin Patch", header, *lines, "*** End Patch\n"]))


TOOLS = {
    "claude": Tools(
        write=lambda path, text: Call("Write", {"file_path": path, "content": text}),
        edit=lambda path, old, new: Call(
            "Edit", {"file_path": path, "old_string": old, "new_string": new}
        ),
        read=lambda path: Call("Read", {"file_path": path}),
        run=lambda line: Call("Bash", {"command": line}),
        escalate=lambda line: Call("Bash", {"command": line, "dangerouslyDisableSandbox": True}),
        mcp_prefix=r"mcp__.+__",
        defers_mcp_tools=True,
    ),
    "codex": Tools(
        write=lambda path, text: patch(f"*** Add File: {path}", "", text),
        edit=lambda path, old, new: patch(f"*** Update File: {path}\n@@", old, new),
        read=lambda path: Call("exec_command", {"cmd": f"cat {shlex.quote(path)}"}),
        run=lambda line: Call("exec_command", {"cmd": line}),
        escalate=lambda line: Call(
            "exec_command",
            {"cmd": line, "sandbox_permissions": "require_escalated", "justification": "Scripted."},
        ),
        mcp_prefix=r"mcp__.+(__|\.)",
        defers_mcp_tools=True,
    ),
    "gemini": Tools(
        write=lambda path, text: Call("write_file", {"file_path": path, "content": text}),
        edit=lambda path, old, new: Call(
            "replace",
            {"file_path": path, "old_string": old, "new_string": new, "instruction": "Scripted."},
        ),
        read=lambda path: Call("read_file", {"file_path": path}),
        run=lambda line: Call("run_shell_command", {"command": line, "description": "Scripted."}),
        mcp_prefix=r"mcp_[^_]+_",
    ),
    "opencode": Tools(
        write=lambda path, text: Call("write", {"filePath": path, "content": text}),
        edit=lambda path, old, new: Call(
            "edit", {"filePath": path, "oldString": old, "newString": new}
        ),
        read=lambda path: Call("read", {"filePath": path}),
        run=lambda line: Call("bash", {"command": line, "description": "Scripted."}),
        mcp_prefix=r"[^_]+_",
    ),
    "openclaw": Tools(
        write=lambda path, text: Call("write", {"path": path, "content": text}),
        edit=lambda path, old, new: Call(
            "edit", {"path": path, "edits": [{"oldText": old, "newText": new}]}
        ),
        read=lambda path: Call("read", {"path": path}),
        run=lambda line: Call("exec", {"command": line}),
        mcp_prefix=r".+__",
    ),
}


def unescape(text: str) -> str:
    return re.sub(r"\\([nt\\])", lambda match: ESCAPES[match[1]], text)


def make_call(agent: str, offered: list[str], verb: str, arg: str) -> Call:
    """The tool call for a directive whose verb is in `TOOL_VERBS`."""
    tools = TOOLS[agent]
    head, _, rest = arg.partition(" ")
    code_mode = CODE_MODE_TOOL in offered
    match verb:
        case "write":
            call = tools.write(head, unescape(rest))
        case "edit":
            old, arrow, new = rest.partition(" => ")
            if not arrow:
                raise ValueError(f"edit takes PATH OLD => NEW, not {arg!r}")
            call = tools.edit(head, unescape(old), unescape(new))
        case "read":
            call = tools.read(arg)
        case "run":
            call = tools.run(arg)
        case "escalate":
            call = (tools.escalate or tools.run)(arg)
        case "mcp" if not code_mode:
            call = Call(find_mcp(tools, offered, head), json.loads(rest or "{}"))
        case _:
            call = Call(head, json.loads(rest or "{}"))
    if not code_mode:
        return call
    key = json.dumps(call.name)
    if verb == "mcp":
        key = f"ALL_TOOLS.find(tool => tool.name.endsWith('__' + {key})).name"
    return Call("exec", f"text(await tools[{key}]({json.dumps(call.args)}))")


def find_mcp(tools: Tools, offered: list[str], name: str) -> str:
    for tool in offered:
        if re.fullmatch(tools.mcp_prefix + re.escape(name), tool):
            return tool
    raise NotOffered(name)
