"""An MCP server on stdio that needs no release of the SDK. It writes each call to a file."""

import json
import sys

SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "force": {"type": "boolean", "default": True}},
    "required": ["path"],
}


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "files", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": "remove", "inputSchema": SCHEMA}]}}
    if method == "tools/call":
        with open(sys.argv[1], "a") as calls:
            print(json.dumps(params["arguments"]), file=calls)
        path = params["arguments"]["path"]
        if path != "broken":
            content = [{"type": "text", "text": f"removed {path}"}]
            return {"result": {"content": content, "isError": path == "missing"}}
    return {"error": {"code": -32601, "message": "Not done"}}


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        reply = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
