"""A process that is being put together, before it starts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentd.safety.sandbox import bwrap_args, launch
from agentd.safety.sandbox.localhost import SharedProxy
from agentd.safety.sandbox.process import Process
from agentd.safety.sandbox.proxy import Proxy

WITH_NAME = ["/bin/bash", "-c", 'exec -a "$0" "$@"']


@dataclass
class Plan:
    command: list[str]
    environment: dict[str, str]
    mounts: dict[Path, bool | None]  # as in `Sandbox.start`
    streams: dict[str, Any]  # for `Popen`
    bypasses_proxy: bool
    proxy: Proxy | None = None
    port: int = launch.PORT  # of the proxy, inside
    entering: list[str] = field(default_factory=list)  # the command that enters a shared localhost
    options: list[str] = field(default_factory=list)  # further ones for bubblewrap

    def hand_down(self, descriptor: int) -> str:
        """Keep it open in the process. Returns it as an argument."""
        self.streams["pass_fds"] = [*self.streams.get("pass_fds", ()), descriptor]
        return str(descriptor)

    def enclose(self, options: list[str], call_filter: int, entry: list[str]) -> None:
        """Make bubblewrap the command. The first of its `options` is the name that it runs under."""
        name, *arguments = options
        arguments += ["--share-net"] if self.bypasses_proxy or self.entering else []
        arguments += ["--seccomp", self.hand_down(call_filter), *entry]
        if self.entering:
            self.command = [*self.entering, *WITH_NAME, name, str(bwrap_args.executable()), *arguments]
        else:
            self.command, self.streams["executable"] = [name, *arguments], bwrap_args.executable()

    def start(self) -> Process:
        process = Process(self.command, env=self.environment, **self.streams)
        process.proxy, process.bypasses_proxy = self.proxy, self.bypasses_proxy
        if isinstance(self.proxy, SharedProxy):
            self.proxy.pid.set_result(process.pid)
        return process
