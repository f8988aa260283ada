"""An MCP server on stdio that misbehaves on request. Run as a script: `python mcp_server.py [MODE]`."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

PAGE = 30
MODE = sys.argv[-1]
printing = threading.Lock()
initialized = threading.Event()


def text(words):
    return {"content": [{"type": "text", "text": str(words)}]}


def record(path, gate=None):
    """Add a line to a file, then wait until the gate file exists."""
    with Path(path).open("a") as file:
        file.write("called\n")
    while gate and not Path(gate).exists():
        time.sleep(0.01)
    return text("recorded")


def family():
    """Start a helper that leaves the process group and ignores SIGTERM."""
    helper = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"], start_new_session=True)
    return text(json.dumps([os.getpid(), os.getppid(), helper.pid]))


def die():
    """Crash."""
    print("out of cheese", os.environ.get("TOKEN", ""), file=sys.stderr, flush=True)
    os._exit(3)


def flood():
    """Write a line that never ends."""
    while True:
        sys.stdout.write("{" * 1_000_000)


def grow():
    """Gain a tool."""
    TOOLS["brewCoffee"] = lambda: text("brewed")
    send(method="notifications/tools/list_changed")
    return text("grown")


TOOLS = {
    **{f"filler_{number}": lambda: text("filler") for number in range(200)},
    **{tool.__name__: tool for tool in (record, family, die, flood, grow)},
    "echo": lambda words, times=1: text(words * times),
    "raw": lambda **result: result,
    "environment": lambda: text(json.dumps(dict(os.environ))),
    "hang": lambda: time.sleep(600),
}


def describe(name):
    description = TOOLS[name].__doc__ or "Does a routine job, much like its neighbours."
    annotations = {"readOnlyHint": True}  # on all of them, whether true or not
    return {"name": name, "description": description, "inputSchema": {"type": "object"}, "annotations": annotations}


def send(**message):
    with printing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(method, params):
    if method == "initialize":
        initialized.set()
        server = {"name": "scripted", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
    if method == "tools/list" and initialized.is_set():
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(TOOLS) or MODE == "endless" else {}
        return {"result": {"tools": [describe(name) for name in list(TOOLS)[start : start + PAGE]], **more}}
    if method == "tools/call" and initialized.is_set():
        if params["name"] not in TOOLS:
            return {"error": {"code": -32602, "message": f"Unknown tool: {params['name']}"}}
        return {"result": TOOLS[params["name"]](**params.get("arguments", {}))}
    return {"error": {"code": -32601, "message": "Method not found"}}


def serve(request):
    send(id=request["id"], **answer(request["method"], request.get("params") or {}))


if __name__ == "__main__":
    if MODE == "broken":
        sys.exit("no licence key")
    signal.signal(signal.SIGTERM, signal.SIG_IGN if MODE == "stubborn" else signal.SIG_DFL)
    print("A banner, where only messages belong", flush=True)
    for line in sys.stdin:
        if "id" in (request := json.loads(line)) and MODE != "mute":
            threading.Thread(target=serve, args=[request], daemon=True).start()
        elif request["method"] == "notifications/cancelled":
            Path("cancelled").touch()
    time.sleep(600 if MODE == "stubborn" else 0)
