"""The MCP conformance suite's client scenarios. It needs Node 22 or later.

The suite's servers listen on every interface, so it runs in a network namespace that has only loopback.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from agentd.cli.commands.login import sign_ins
from agentd.cli.commands.mcp import configured_servers
from agentd.errors import UserError
from agentd.mcp.service import McpService
from agentd.storage.home import Home
from benchmarks.measure import ISOLATED
from tests.support.mcp_servers import configure
from tests.support.scripted.oauth import sign_in

PACKAGE = "@modelcontextprotocol/conformance@0.1.16"
FOLDER = Path(sys.prefix, "mcp-conformance")
MAX_SIGN_INS = 2  # the first, and one more for further rights


def owner(url):
    """Adds the server and has each tool called, and signs in whenever an error says to."""
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    client = {key: given[key] for key in ("client_id", "client_secret") if key in given}
    if os.environ["MCP_CONFORMANCE_SCENARIO"] == "auth/client-credentials-basic":
        client["grantType"] = "client_credentials"
    configure(Home.find(), tested={"url": url, "oauth": client})
    with closing(McpService(configured_servers())) as hub:
        server = hub.servers.find("tested")
        for sign_ins_left in range(MAX_SIGN_INS, -1, -1):
            try:
                tools, failures = hub.tools([server])
                if failures:
                    raise UserError(failures[0])
                for tool in tools:
                    hub.call(server, tool.tool, dict.fromkeys(tool.schema.get("required", ()), 1))
                return
            except UserError as error:
                if not sign_ins_left or "agentd mcp login" not in str(error):
                    raise
                sign_in(sign_ins(), "mcp:tested")


def suite(*arguments, **variables):
    command = [*ISOLATED, FOLDER / "node_modules/.bin/conformance", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)


def main():
    subprocess.run(["npm", "install", "--silent", "--prefix", FOLDER, PACKAGE], check=True)
    scenarios = re.findall(r"^ +- (\S+)", suite("list", "--client").stdout, re.MULTILINE)
    if not scenarios:
        sys.exit("The suite did not start. It needs Node 22 or later, `ip`, and user namespaces.")
    passed = 0
    for scenario in scenarios:
        with tempfile.TemporaryDirectory() as home:
            client = f"{sys.executable} -m {__spec__.name}"
            result = suite("client", "--command", client, "--scenario", scenario, AGENTD_HOME=home)
        passed += result.returncode == 0
        print("pass" if result.returncode == 0 else "FAIL", scenario, flush=True)
        if result.returncode:
            print(result.stdout, result.stderr, file=sys.stderr)
    print(f"{passed} of {len(scenarios)} scenarios pass")


if __name__ == "__main__":
    owner(sys.argv[1]) if sys.argv[1:] else main()
