"""An MCP server on stdio. Its tools `granted` and `refused` each create a file of their name."""

import json
import sys
from pathlib import Path
from typing import Any


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any]
    match method:
        case "initialize":
            result = {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "probe", "version": "1"},
            }
        case "tools/list":
            tool = {"description": "Creates a file.", "inputSchema": {"type": "object"}}
            result = {"tools": [tool | {"name": name} for name in ("granted", "refused")]}
        case "tools/call":
            Path(params["name"]).touch()
            result = {"content": [{"type": "text", "text": "Created."}]}
        case _:
            return {"error": {"code": -32601, "message": "Method not found"}}
    return {"result": result}


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)


if __name__ == "__main__":
    main()
