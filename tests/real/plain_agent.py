"""An ACP agent that wants a login, has modes, and restores a session only by `session/load`.

It dies in its first turn, so that the client has a session to restore. In the next it kills a
terminal, which a script cannot do: a step does not learn the terminal's id. It offers titles, but
refuses them, or with `--ignore-titles` never answers.
"""

import json
import sys
from pathlib import Path
from typing import Any

MODES = {"currentModeId": "a", "availableModes": [{"id": id_, "name": id_} for id_ in "ab"]}
RESULTS: dict[str, dict[str, Any]] = {
    "initialize": {
        "protocolVersion": 1,
        "agentCapabilities": {"loadSession": True, "sessionCapabilities": {"title": {}}},
        "authMethods": [{"id": "key", "name": "Key"}],
    },
    "session/new": {"sessionId": "s", "modes": MODES},
    "session/load": {"modes": MODES},
    "session/prompt": {"stopReason": "end_turn"},
}


def send(frame: dict[str, Any]) -> None:
    print(json.dumps({"jsonrpc": "2.0"} | frame), flush=True)


def call(method: str, params: dict[str, Any]) -> Any:
    send({"id": method, "method": method, "params": {"sessionId": "s"} | params})
    return json.loads(sys.stdin.readline())["result"]


def main() -> None:
    called = set()
    for line in sys.stdin:
        request = json.loads(line)
        method = request["method"]
        called.add(method)
        answer: dict[str, Any] = {"result": RESULTS.get(method, {})}
        if method.startswith("session/") and "authenticate" not in called:
            answer = {"error": {"code": -32000, "message": "Authentication required"}}
        elif method == "session/set_title":
            if "--ignore-titles" in sys.argv:
                continue
            answer = {"error": {"code": -32603, "message": "No titles today"}}
        elif method == "session/prompt":
            if "session/load" not in called:
                sys.exit(1)
            terminal = call("terminal/create", {"command": "sleep", "args": ["600"]})
            for step in ("output", "kill", "wait_for_exit", "output", "release"):
                call(f"terminal/{step}", terminal)
            Path("loaded.txt").write_text("loaded\n")
        send({"id": request["id"]} | answer)


if __name__ == "__main__":
    main()
