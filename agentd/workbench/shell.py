"""bash."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from agentd.errors import UserError
from agentd.loop.feature import Undoable
from agentd.loop.scope import Scope
from agentd.loop.store.chats import Chats
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety import commands
from agentd.safety.access import Permission
from agentd.safety.approvals import Refused
from agentd.safety.autorun_guard import Mounting
from agentd.safety.policy import Policy
from agentd.safety.sandbox import Sandbox, Shell, installs, is_bound
from agentd.safety.secrets import Secrets
from agentd.workbench import hints
from agentd.workbench.runner import CommandRunner

FOREGROUND_TIMEOUT, BACKGROUND_TIMEOUT = 120, 86400
MAX_RUNS = 5  # of one command, which is run again each time that a further host is approved
REFUSED_HINT = (
    "[The connection to {hosts} was refused: a command reaches only the hosts that the owner asked for or allowed. "
    "The owner can allow one for good with /allow HOST. Do not look for another way there.]"
)
INSTALLED = Undoable("packages", "installed packages", None)
RUNS_AGAIN = "# It has run once, and was refused the connection. Approving runs it again in full."


class Bash(Arguments):
    """Run a shell command in the sandbox. Open folders and ~ (pip install, npm -g) last; /tmp and `&` do not.

    Later commands reach a background server on localhost; the owner opens it with /preview PORT.
    """

    command: str
    timeout: float | None = Field(None, description=f"Seconds; {FOREGROUND_TIMEOUT} by default")
    network: bool = Field(False, description="If it needs the internet")
    background: bool = Field(False, description="Go on, and be woken at its end")


@dataclass(frozen=True)
class ShellTools:
    runner: CommandRunner
    policy: Policy
    sandbox: Sandbox
    secrets: Secrets
    chats: Chats
    _pointed_out: set[tuple[str, Path]] = field(default_factory=set)

    def tools(self) -> list[Tool[Any]]:
        return [Tool("bash", Bash, self.bash, "job", self.permissions, target=_target)]

    def _holds_untrusted_code(self, folder: Path) -> bool:
        """What a command saves counts as the owner's, so `sed -i` would make such code trusted without reading it."""
        return any(hooks.trusts(file) is False for file in folder.glob("*.py") for hooks in self.runner.features.hooks)

    def permissions(self, scope: Scope, arguments: Bash) -> list[Permission]:
        """The hosts that a command spells out are asked about before it starts, so that it runs only once."""
        command = arguments.command
        found = self.sandbox.permissions(scope, "bash", command)
        is_unsandboxed, cwd = bool(found), scope.folder or self.policy.home.workspace
        # Such a folder is read-only to a command that neither names it nor starts in it.
        for needed in self.runner.features.folder_permissions(scope):
            if self.sandbox.is_off or cwd.is_relative_to(needed.subject) or Path(needed.subject).name in command:
                found.append(needed)
        if is_unsandboxed or not arguments.network:
            return found
        if (holder := _holder(command)) and (self.secrets.granted(holder) or self.sandbox.is_direct(holder)):
            rights = [
                *self.secrets.granted(holder),
                *(["direct network access"] if self.sandbox.is_direct(holder) else []),
            ]
            found.append(Permission(kind="tool", subject=f"{holder} with {', '.join(rights)}", detail=command))
        bindings = filter(None, map(self.secrets.hosts, self.secrets.granted(holder) if holder else ()))
        bound = list(bindings)  # a bound secret settles where its command may connect
        for address in commands.addresses(command):
            if wrong := next((hosts for hosts in bound if not is_bound(hosts, str(address))), None):
                raise UserError(f"Not run: it would hold a secret that is only for {', '.join(wrong)}, not {address}.")
            if scope.exposed and installs.names_installer(command) and installs.is_index(address):
                continue  # reading it needs no grant, and anything else is asked about once it is refused
            if not bound and (not address.is_plainly_private or self.policy.network.is_listed(address)):
                found.append(Permission(kind="host", subject=str(address), detail=command, folder=scope.folder))
        return list(dict.fromkeys(found))

    def _shell(self, scope: Scope, arguments: Bash) -> Shell:
        mounting: Mounting = "files too" if arguments.background else "folders"
        # A shared localhost takes longer to set up, so a command that runs alone does without.
        has_company = arguments.background or len(self.chats.jobs(scope.chat)) > 1
        return Shell(has_company, "least" if commands.moves_folders(arguments.command) else mounting, uses_spare=True)

    def _closed_folders(self, scope: Scope, command: str, output: str) -> list[str]:
        """To a command, a closed folder looks like a missing one. The note does not tell whether it exists."""
        if self.sandbox.is_off or hints.MISSING not in output:
            return []
        boundary = self.policy.boundary(scope)
        named = dict.fromkeys(commands.folders(command, boundary.cwd))
        missing = (each for each in named if re.search(f"{re.escape(str(each))}/?'?: {hints.MISSING}", output))
        return [hints.CLOSED_FOLDER.format(folder=each) for each in missing if boundary.right(each) == "none"]

    def _instructions(self, scope: Scope, command: str) -> list[str]:
        """Notes on the instruction files of the folders that the command names, each once in a conversation."""
        if not (named := commands.folders(command, scope.folder or self.policy.home.workspace)):
            return []
        boundary, real = self.policy.boundary(scope), [Path(os.path.realpath(folder)) for folder in named]
        folders = (at for folder in real for at in (folder, *folder.parents) if boundary.right(at) == "write")
        new = [file for file in hints.instructions_in(folders) if (scope.conversation, file) not in self._pointed_out]
        self._pointed_out.update((scope.conversation, file) for file in new)
        return [f"[{file} says how to work in that folder.]" for file in new]

    def bash(self, context: ToolContext, arguments: Bash) -> Output:
        seconds = arguments.timeout or (BACKGROUND_TIMEOUT if arguments.background else FOREGROUND_TIMEOUT)
        command, approved = arguments.command, list(context.approved)

        def run() -> tuple[Output, Sequence[str]]:
            scope, needed = context.scope, self.permissions(context.scope, arguments)
            if any(permission not in approved for permission in self.policy.unmet(scope, needed)):
                raise UserError("The owner's grants changed before the command began. It was not run.")
            # Each spelled-out host is by now granted, approved, or the choice of a trusted call.
            hosts = [permission.subject for permission in (*needed, *approved) if permission.kind == "host"]
            access = scope.but(hosts=(*scope.hosts, *hosts))
            # An untrusted call's command that nobody was asked about gets no secrets.
            holder = _holder(command) if arguments.network or not scope.exposed else None
            # Even a trusted `make test` runs untrusted code, so only what the command names is opened to it.
            writable = []
            if not (scope.exposed or arguments.network):
                workspace = self.policy.home.workspace
                places = commands.standing_places(command, scope.folder or workspace, workspace)
                writable = [place for place in places if not self._holds_untrusted_code(place)]
            log = self.policy.home.outputs / f"{context.id}.txt"
            shell = self._shell(scope, arguments)
            may_install = "install" in command or (installs.names_installer(command) and not arguments.background)
            packages = self.sandbox.homes.packages() if may_install else set()
            result = self.runner.run(
                context.ctx, access, command, seconds, arguments.network, log, True, holder, writable, shell, approved
            )
            if may_install and self.sandbox.homes.packages() - packages:  # so that /undo says that they stay
                self.runner.features.record_undoable(context.ctx, scope, INSTALLED)
            status = f"[Stopped after {seconds:g} s]" if result.code is None else f"[Exit code {result.code}]"
            notes = [] if result.code == 0 else [status, *hints.for_failure(result.output, arguments.network)]
            notes += self._closed_folders(scope, command, result.output)
            notes += self._instructions(scope, command)
            text = "\n".join(filter(None, [result.output, *notes]))
            return Output(text, result.code != 0, path=result.path), result.refused

        for left in reversed(range(MAX_RUNS)):
            stored, refused = context.ctx.step("command", run, effect=True)
            output = replace(Output.parse(stored), outside=arguments.network or None)  # untrusted either way
            if not refused:
                break
            output = replace(output, text=f"{output.text}\n{REFUSED_HINT.format(hosts=', '.join(refused))}", error=True)
            if not left:
                break
            detail, folder = f"{command}\n\n{RUNS_AGAIN}", context.scope.folder
            asked = [
                Permission(kind="host", subject=host, detail=detail, even_trusted=True, folder=folder)
                for host in refused
            ]
            try:
                self.policy.ask(context.ctx, context.scope, asked)
            except Refused as refusal:
                return replace(output, text=f"{output.text}\n[{refusal}]")
            approved += asked
        return output


def _target(arguments: Bash) -> str:
    """A trusted command for the same hosts may run in its place. With no hosts, only the very same command may."""
    hosts = sorted(set(map(str, commands.addresses(arguments.command)))) if arguments.network else []
    return " ".join(hosts) or arguments.command


def _holder(command: str) -> str | None:
    return (program := commands.program(command)) and f"command:{program}"
