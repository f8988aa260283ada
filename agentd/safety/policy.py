"""The one check that every tool call passes."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from agentd.durable import Batch, Context, Engine
from agentd.errors import UserError
from agentd.safety.access import Access, Job, Permission
from agentd.safety.addresses import Address, Network, how_to_list
from agentd.safety.approvals import Approvals, Messenger
from agentd.safety.boundary import Boundary, check_folder
from agentd.safety.grants import Grant, job_grant, reaches
from agentd.safety.store import GrantStore
from agentd.storage.config import Settings
from agentd.storage.home import Home


class Policy:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        engine: Engine,
        messenger: Messenger,
        is_private: Callable[[str], bool],
    ) -> None:
        self.home = home
        self.settings = settings
        self.engine = engine
        self.is_private = is_private  # whether a chat may see the owner's memory
        self.on_folder_opened: Callable[[Batch, Path], str] = lambda tx, folder: ""  # returns a remark for the owner
        self.grants = GrantStore(engine)
        self.approvals = Approvals(engine, self.grants, settings.approvals.timeout, messenger)
        self._network = Network(settings.allow_private)

    @property
    def network(self) -> Network:
        """It follows the setting, since a restart would wait for every running command."""
        if self._network.allow_private != self.settings.allow_private:
            self._network = Network(self.settings.allow_private)
        return self._network

    def unmet(self, access: Access, permissions: Sequence[Permission]) -> list[Permission]:
        """The permissions that the owner must approve first. Call it inside a step."""
        if access.sender == "guest":
            raise UserError("Only the owner can have tools used.")
        guarded = [each for each in permissions if access.exposed or each.even_trusted or each.kind == "unsandboxed"]
        grants = self.grants.all() if guarded else []
        return [
            permission
            for permission in guarded
            if not any(grant.meets(access, permission) for grant in grants)
            and (permission.job or not any(reaches(host, permission) for host in access.hosts))
        ]

    def ask(self, ctx: Context, access: Access, permissions: Sequence[Permission]) -> None:
        """Return once the owner has approved, or raise `Refused`: at once, if unattended. Call it outside any step."""
        self.approvals.ask(ctx, access, permissions)

    def report(self, tx: Batch, access: Access, permissions: Sequence[Permission]) -> None:
        """Tell the owner, once and with a button, what unattended work had to go without."""
        self.approvals.report(tx, access, permissions)

    def withdraw_notices(self, access: Access) -> None:
        """Close this job's notices of permissions that it no longer lacks."""
        for request in self.approvals.pending():
            if not request.run and request.job == access.job and not self.unmet(access, request.needs):
                with self.approvals.engine.batch() as tx:
                    self.approvals.withdraw(tx, request)
                    self.approvals.store.unmark_reported(tx, request)

    def grant(self, tx: Batch, job: Job, permissions: Sequence[Permission]) -> None:
        """Give a job the reach that the owner or a trusted call spelled out for it."""
        for permission in permissions:
            self.grants.add(tx, job_grant(job, permission))

    def allow(self, tx: Batch, text: str) -> tuple[Grant, str]:
        """Grant for good the folder, the host or `direct command:PROGRAM` that the owner typed, and say so."""
        text, remark = text.strip().strip("\"'"), ""
        if direct := re.fullmatch(r"direct\s+((?:command|function):\S+)", text):
            grant = Grant(kind="direct", subject=direct[1])
            remark = " It now goes around the proxy, and can reach this machine and its network."
        elif text.startswith(("/", "~", ".")):
            grant = Grant(kind="folder", subject=str(folder := self.folder(text)))
            if Path.home().resolve().is_relative_to(folder):
                remark = " In your home folder, dotfiles stay hidden and only the folders inside it can be changed."
            remark += self.on_folder_opened(tx, folder)
        else:
            address = Address.parse(text)
            if not re.search(r"[.:]|localhost", text) or re.match(r"[^.:]*/", text):
                raise UserError(f"{text} is neither the full path of a folder nor a host such as example.com.")
            grant = Grant(kind="host", subject=str(address))
            if address.is_plainly_private and not self.network.is_listed(address):
                remark = f" It is a private address, so it must also be listed. {how_to_list(address)}"
        if self.approvals.give(tx, [grant]):
            remark += " That also answers the question that waited for it."
        return grant, f"{'Opened' if grant.kind == 'folder' else 'Allowed'} {grant.subject}.{remark}"

    def folder(self, text: str) -> Path:
        """The real path of a folder that the owner typed, if it may be opened."""
        path = Path(os.path.expanduser(text))  # noqa: PTH111
        if not path.is_absolute() or not path.is_dir():
            raise UserError(f"{text} is not the full path of a folder.")
        if (real := path.resolve()).is_relative_to(self.home.root) and not real.is_relative_to(self.home.workspace):
            raise UserError(f"{text} cannot be opened: it holds agentd's keys and records.")
        return check_folder(real)

    def folders(self) -> list[Path]:
        """Those that the owner opened, in the settings or with /allow."""
        # One that has become a symlink since then leads somewhere that the owner never opened.
        allowed = [path for path in map(Path, self.grants.subjects("folder")) if path == path.resolve()]
        return [*(folder.expanduser().resolve() for folder in self.settings.folders), *allowed]

    def boundary(self, access: Access) -> Boundary:
        # The chat's privacy also applies to its sub-agents, tasks, checks and judges, since they all report there.
        return Boundary.around(self.home, self.folders(), access.folder, self.is_private(access.chat))
