"""The official client, `sealtrail mcp`, and a local server whose tools run in this process."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mcp import ClientSession, StdioServerParameters, stdio_client

from sealtrail.adapter.conformance import Driver

_SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}


def _result(tools, method, params):
    if method == "initialize":
        server = {"name": "shop", "version": "1"}
        version = params["protocolVersion"]
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": _SCHEMA} for name in tools]}
    try:
        text, failed = tools[params["name"]](**params["arguments"]), False
    except Exception as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


@contextmanager
def _serving(tools):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200 if "id" in message else 202)
            self.end_headers()
            if "id" in message:
                result = _result(tools, message["method"], message.get("params"))
                answer = {"jsonrpc": "2.0", "id": message["id"], "result": result}
                self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


class Mcp(Driver):
    name = "mcp"
    in_process = False

    def run(self, job):
        return asyncio.run(self.arun(job))

    async def arun(self, job):
        words = ["-m", "sealtrail", "mcp", job.trail, "--policy", job.policy, "--agent", job.agent]
        words += ["--work", job.agent]  # Else two proxies of this process would count as one run.
        told = []
        with _serving(job.tools) as url:
            proxy = StdioServerParameters(
                command=sys.executable, args=[*map(str, words), "--url", url], env=dict(os.environ)
            )
            async with (
                stdio_client(proxy, errlog=subprocess.DEVNULL) as streams,
                ClientSession(*streams) as session,
            ):
                await session.initialize()
                for turn in job.turns:
                    calls = [session.call_tool(name, {"amount": n}) for name, n in turn]
                    told += await asyncio.gather(*calls)
        return " ".join(part.text for result in told for part in result.content)


DRIVER = Mcp()
