"""A server with no SDK. It keeps each line that it gets, and lists the tools of tools.json."""

import json
import os
import sys
from pathlib import Path


def answer(request, **fields):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **fields}), flush=True)


for line in sys.stdin:
    with open("received", "a") as received:
        received.write(line)
    message = json.loads(line)
    method, params = message.get("method"), message.get("params") or {}
    if method == "say":
        print(params["line"] * params.get("times", 1), flush=True)
    elif method is None or "id" not in message or params.get("name") == "hang":
        continue
    elif method == "initialize":
        server = {"name": os.environ.get("CALLED", "plain"), "version": "1"}
        welcome = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": server}
        answer(message, result=welcome)
    elif method == "tools/list":
        tools, page = json.loads(Path("tools.json").read_text()), 0
        if "cursor" in params:  # The cursor of the second page is empty.
            page = len(params["cursor"]) + 1
        more = {"nextCursor": "x" * page} if page + 1 < len(tools) else {}
        if "NO_MORE" in os.environ:  # Some servers mean that by an empty cursor.
            page, more = 0, {"nextCursor": ""}
        if tools:
            answer(message, result={"tools": tools[page : page + 1], **more})
        else:
            answer(message, error={"code": -32603, "message": "not now"})
    elif method == "environment":
        answer(message, result=dict(os.environ))
    elif params.get("name") == "die":
        sys.exit(7)
    elif params.get("name") == "huge":
        answer(message, result={"text": "x" * 2**26})
    elif "task" in params:
        answer(message, result={"task": {"taskId": "t1", "status": "working"}})
    elif Path("answer.json").exists():
        answer(message, **json.loads(Path("answer.json").read_text()))
    else:
        answer(message, result={"content": [], "got": params.get("arguments")})
