"""The servers that the MCP tests and benchmark use."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psutil

from agentd.storage.files import write_atomically
from tests.support.harness import until

REFERENCE = Path(sys.prefix, "mcp-reference")  # scripts/test installs it
PROGRAM = REFERENCE / "node_modules/.bin/mcp-server-everything"
# It has no option for the address, and would listen on all of them.
ON_LOOPBACK = """
import {Server} from "node:net";
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ready) { return listen.call(this, Number(port), "127.0.0.1", ready) };
"""


def scripted(mode="", **entry):
    script = Path(__file__).with_name("scripted") / "mcp_server.py"
    return {"command": sys.executable, "args": ["-S", str(script), mode], **entry}


def reference_by_npx(**entry):
    return {"command": "npx", "args": ["--offline", "--no", PROGRAM.name], "cwd": str(REFERENCE), **entry}


@contextmanager
def reference_on_http(port=0):
    """Yields its URL."""
    command = ["node", "--import", f"data:text/javascript,{quote(ON_LOOPBACK)}", PROGRAM, "streamableHttp"]
    env = {**os.environ, "PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            (listener,) = until(psutil.Process(server.pid).net_connections, what="the reference server")
            yield f"http://127.0.0.1:{listener.laddr.port}/mcp"
        finally:
            server.kill()


def configure(home, **entries):
    write_atomically(home.root / "mcp.json", json.dumps({"mcpServers": entries}))
