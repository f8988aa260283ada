"""A question to the owner, and its answer."""

from typing import TypedDict

from pydantic import BaseModel

from agentd.safety import wording
from agentd.safety.access import Access, Job, Permission
from agentd.safety.grants import Grant, can_widen, folder_of, job_of
from agentd.safety.kinds import KINDS
from agentd.safety.quoting import code_block, span

NOTE = "a note"  # the subject of an offer to keep something in memory


class ApprovalRequest(BaseModel, frozen=True):
    id: str
    run: str  # that waits for the answer; empty if the work was unattended and went on without it
    access: Access
    needs: tuple[Permission, ...]
    at: float
    until: float | None
    held: tuple[Grant, ...] = ()  # the reach that the job had already

    @property
    def job(self) -> Job | None:
        return next((permission.job for permission in self.needs if permission.job), job_of(self.access))

    @property
    def is_offer(self) -> bool:
        return all(permission.kind == "standing" and permission.subject == NOTE for permission in self.needs)

    @property
    def summary(self) -> str:
        if self.is_offer:
            return "Notes are offered for your memory"
        return f"{wording.sentence(wording.job_name(self.job))} wants to {wording.reach(self.needs)}"

    @property
    def text(self) -> str:
        """Markdown that shows all of what is approved, in which none of that can act as markup."""
        subjects = {permission.subject for permission in self.needs if permission.kind == "read"}
        details = dict.fromkeys(permission.detail for permission in self.needs)
        blocks = [code_block(detail) for detail in details if detail and detail not in subjects]
        if self.is_offer:
            return "\n\n".join(["Keep this in memory?", *blocks])
        name = wording.sentence(wording.job_name(self.job))
        opening = f"{name} needs your OK." if self.run else f"{name} had to leave something out. It needs your OK."
        reach = "\n".join(f"- It {verb} {action}." for verb, action in wording.actions(self.needs))
        held = f"It may already {wording.reach(self.held)}." if self.held else ""
        summaries = dict.fromkeys(permission.summary for permission in self.needs)
        return "\n\n".join(filter(None, [opening, reach, *summaries, *blocks, held, self._closing]))

    @property
    def _closing(self) -> str:
        lasting = [
            permission
            for permission in self.needs
            if KINDS[permission.kind].lasting and (permission.job or not permission.once or not self.run)
        ]
        if not (lasting and self.job):
            return "OK?"
        where = f" “This folder” is {span(self._folder)}." if self._folder and self._offers_always else ""
        return f"A yes holds {wording.SPANS[self.job.kind]}.{where} OK?"

    @property
    def _offers_always(self) -> bool:
        return any(can_widen(permission) and not permission.once for permission in self.needs)

    @property
    def _folder(self) -> str:
        """The one folder that all of it happens in, if there is one."""
        folders = {folder_of(self.access, permission) for permission in self.needs if can_widen(permission)}
        return str(folders.pop() or "") if len(folders) == 1 else ""

    @property
    def choices(self) -> dict[str, str]:
        """The chat command for each label. The first is the plain yes, and the last is no."""
        approve, deny = f"/approve {self.id}", f"/deny {self.id}"
        if self.is_offer:
            return {"Keep": approve, "No": deny}
        choices = {"Yes": approve}
        if self._offers_always:
            if self._folder:
                choices["Always in this folder"] = f"{approve} folder"
            choices["Always"] = f"{approve} always"
        return choices | {"No": deny}


class Answer(TypedDict):
    approved: bool
    reason: str
