"""What agentd adds to an MCP server's own time, with the reference server and a model that answers at once."""

import json
import statistics
import subprocess
from contextlib import closing

from agentd.mcp.service import McpService
from agentd.mcp.store import Servers
from agentd.safety.grants import Grant
from benchmarks.measure import report, report_ms, running_daemon, timed
from benchmarks.turns import tool_steps
from tests.support.mcp_servers import PROGRAM, configure, reference_on_http, scripted
from tests.support.scripted.model import call

CALLS = 40


def own_time():
    """One echo over the server's bare pipes."""
    with subprocess.Popen(
        [PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:

        def ask(method, **params):
            server.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())
            server.stdin.write(b"\n")
            server.stdin.flush()
            while "id" not in json.loads(server.stdout.readline()):
                pass

        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "bare", "version": "1"})
        times = timed(lambda: ask("tools/call", name="echo", arguments={"message": "hello"}), CALLS)
        server.kill()
    return statistics.median(times)


def echoes(server):
    return [call("mcp_call", server=server, tool="echo", arguments={"message": str(n)}) for n in range(CALLS)]


def main():
    own = own_time()
    report("The server's own time over stdio", own * 1000, "ms")
    with running_daemon() as daemon, reference_on_http() as url:
        local = {"command": str(PROGRAM)}
        configure(daemon.home, local=local, remote={"url": url}, many=scripted())
        servers = Servers(daemon.home, daemon.app.secrets)
        with closing(McpService(servers)) as hub:
            for name in ("local", "remote"):
                times = timed(lambda name=name: hub.call(servers.find(name), "echo", {"message": "hi"}), CALLS + 1)
                report_ms(f"The client alone, server included: {name}", times[1:])

        report_ms("First call: import the SDK, start the server", tool_steps(daemon, echoes("local")[:1]))
        # The first answer exposes the conversation. With a standing approval the calls still record their intent.
        with daemon.app.engine.batch() as tx:
            for name in ("local", "remote"):
                subject = f"{name}/echo#{servers.find(name).fingerprint}"
                daemon.app.policy.grants.add(tx, Grant(kind="tool", subject=subject))
        empty = statistics.median(tool_steps(daemon, [call("find", pattern=f"none{n}") for n in range(CALLS)]))
        report("An empty tool step", empty * 1000, "ms")
        for name in ("local", "remote"):
            step = statistics.median(tool_steps(daemon, echoes(name)))
            report(f"Tool step: a warm call, {name}", step * 1000, "ms")
            report(
                "  less the empty step and the server's own time over stdio",
                (step - empty - own) * 1000,
                "ms",
                at_most=10,
            )
        searches = [call("mcp_search", query=f"filler {n}", server="many") for n in range(10)]
        report_ms("Tool step: a search of 200 tools in 7 pages", tool_steps(daemon, searches))


if __name__ == "__main__":
    main()
