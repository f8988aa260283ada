"""bash."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from agentd.errors import UserError
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety import commands
from agentd.safety.access import Permission
from agentd.safety.approvals import Refused
from agentd.safety.policy import Policy
from agentd.safety.sandbox import Sandbox
from agentd.safety.secrets import Secrets
from agentd.workbench.runner import CommandRunner

FOREGROUND_TIMEOUT, BACKGROUND_TIMEOUT = 120, 86400
MAX_RUNS = 5  # of one command, which is run again each time that a further host is approved
READ_ONLY_HINT = "[Near outside text, a command cannot change functions, skills or memory. Use `write` or `edit`.]"


class Bash(Arguments):
    """Run a shell command in the sandbox. Only files in the open folders outlast it."""

    command: str
    timeout: float | None = Field(None, description=f"Seconds; {FOREGROUND_TIMEOUT} by default")
    network: bool = Field(False, description="Set it if the command needs the internet")
    background: bool = Field(False, description="Return a job id at once, and be woken at its end")


@dataclass(frozen=True)
class ShellTools:
    runner: CommandRunner
    policy: Policy
    sandbox: Sandbox
    secrets: Secrets

    def tools(self) -> list[Tool[Any]]:
        return [Tool("bash", Bash, self.bash, "job", self.permissions)]

    def permissions(self, scope: Scope, arguments: Bash) -> list[Permission]:
        """The hosts that a command spells out are asked about before it starts, so that it runs only once."""
        command = arguments.command
        found = self.sandbox.permissions(scope, "bash", command)
        if found or not arguments.network:
            return found
        if (holder := _holder(command)) and (self.secrets.granted(holder) or self.sandbox.is_direct(holder)):
            rights = [
                *self.secrets.granted(holder),
                *(["direct network access"] if self.sandbox.is_direct(holder) else []),
            ]
            found.append(Permission(kind="tool", subject=f"{holder} with {', '.join(rights)}", detail=command))
        for address in commands.addresses(command):
            if not address.is_plainly_private or self.policy.network.is_listed(address):
                found.append(Permission(kind="host", subject=str(address), detail=command))
        return list(dict.fromkeys(found))

    def bash(self, context: ToolContext, arguments: Bash) -> Output:
        seconds = arguments.timeout or (BACKGROUND_TIMEOUT if arguments.background else FOREGROUND_TIMEOUT)
        command, approved = arguments.command, list(context.approved)

        def run() -> tuple[Output, Sequence[str]]:
            if any(
                permission not in approved
                for permission in self.policy.unmet(context.scope, self.permissions(context.scope, arguments))
            ):
                raise UserError("The owner's grants changed before the command began. It was not run.")
            access = context.scope.but(
                hosts=(
                    *context.scope.hosts,
                    *(permission.subject for permission in approved if permission.kind == "host"),
                )
            )
            # While exposed, a command that nobody was asked about gets no secrets.
            holder = _holder(command) if arguments.network or not access.exposed else None
            log = self.policy.home.outputs / f"{context.id}.txt"
            result = self.runner.run(context.ctx, access, command, seconds, arguments.network, log, True, holder)
            status = f"[Stopped after {seconds:g} s]" if result.code is None else f"[Exit code {result.code}]"
            if "Read-only file system" in result.output and (access.exposed or arguments.network or result.outside):
                status += f"\n{READ_ONLY_HINT}"
            text = result.output if result.code == 0 else f"{result.output}\n{status}".lstrip()
            return Output(text, result.code != 0, result.outside, access.exposed, path=result.path), result.refused

        outside = False
        for left in reversed(range(MAX_RUNS)):
            stored, refused = context.ctx.step("command", run, effect=True)
            output = Output.parse(stored)
            outside = outside or output.outside
            output = replace(output, outside=outside)
            if not refused or not left:
                break
            detail = f"{command}\n\n# It has run once, and was refused the connection. Approving runs it again in full."
            asked = [Permission(kind="host", subject=host, detail=detail) for host in refused]
            try:
                self.policy.ask(context.ctx, context.scope, asked)
            except Refused as refusal:
                return replace(output, text=f"{output.text}\n[{refusal}]", error=True)
            approved += asked
        return output


def _holder(command: str) -> str | None:
    return (program := commands.program(command)) and f"command:{program}"
