"""Grants: who holds one, what it covers, and which a yes leaves behind."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from agentd.safety.access import Access, Job, Permission
from agentd.safety.addresses import covers
from agentd.safety.kinds import KINDS

Extent = Literal["once", "job", "chat", "folder", "always"]
ALWAYS = "always"
CHAT_GRANT_SECONDS = 30 * 86400


class Grant(BaseModel, frozen=True):
    kind: str  # one of `KINDS`
    subject: str
    holder: str = ALWAYS  # or a job's holder, `chat:NAME` or `folder:PATH`
    until: float | None = None
    title: str = ""  # of the job that holds it
    chat: str = ""  # where a request's grant was given
    digest: str = ""  # if set, it covers only the permission with this digest

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.kind} {self.holder} {self.subject}".encode()).hexdigest()[:10]

    def meets(self, access: Access, permission: Permission) -> bool:
        if self.digest:
            job = job_of(access)
            is_held = self.digest == permission.digest and job is not None and self.holder == job.holder
        else:
            is_held = self.holder in holders(access, permission)
        if not is_held:
            return False
        if self.kind == "host":
            return reaches(self.subject, permission)
        return (self.kind, self.subject) == (permission.kind, permission.subject)


def reaches(host: str, permission: Permission) -> bool:
    """Whoever may send anything to a host may also read its addresses."""
    return permission.kind in ("host", "read") and covers(host, permission.subject)


def job_of(access: Access) -> Job | None:
    """Runs stored in format 1 name no job, only their goal or function."""
    if access.job:
        return access.job
    if access.goal:
        return Job(kind="goal", id=access.goal)
    return Job(kind="function", id=access.function, title=access.function) if access.function else None


def folder_of(access: Access, permission: Permission) -> Path | None:
    return None if permission.job or access.function else permission.folder or access.folder


def holders(access: Access, permission: Permission) -> set[str]:
    """The holders whose grants count for this permission."""
    if permission.job:  # a job outlives the request that creates it, so it needs grants of its own
        return {ALWAYS, permission.job.holder}
    found = {ALWAYS}
    if job := job_of(access):
        found.add(job.holder)
    if not access.function:
        found.add(f"chat:{access.chat}")
    if folder := folder_of(access, permission):
        found.update(f"folder:{each}" for each in (folder, *folder.parents))
    return found


def job_grant(job: Job, permission: Permission, chat: str = "") -> Grant:
    digest = "" if KINDS[permission.kind].lasting else permission.digest
    return Grant(
        kind=permission.kind, subject=permission.subject, holder=job.holder, title=job.title, chat=chat, digest=digest
    )


def can_widen(permission: Permission) -> bool:
    """Whether it may be granted beyond one job."""
    is_secret_for_new_job = permission.kind == "secret" and permission.job is not None
    return (
        KINDS[permission.kind].lasting and permission.kind not in ("links", "recipient") and not is_secret_for_new_job
    )


def grants_for(access: Access, permission: Permission, extent: Extent, now: float) -> list[Grant]:
    """What a yes of this extent leaves behind. An extent that does not fit the permission is narrowed to the job."""
    job, folder = job_of(access), folder_of(access, permission)
    wide = Grant(kind=permission.kind, subject=permission.subject)
    if can_widen(permission):
        if extent == "always":
            return [wide]
        if extent == "folder" and folder:
            return [wide.model_copy(update={"holder": f"folder:{folder}"})]
        if extent == "chat" and not permission.job and (not job or job.kind == "request"):
            return [wide.model_copy(update={"holder": f"chat:{access.chat}", "until": now + CHAT_GRANT_SECONDS})]
    if not access.attended and job:  # the call was refused, so only a grant lets a later one through
        grant = job_grant(job, permission)
        return [grant.model_copy(update={"digest": permission.digest}) if permission.job else grant]
    if not KINDS[permission.kind].lasting:
        jobs = []
    elif permission.once or extent == "once":
        jobs = [permission.job]
    else:
        jobs = [permission.job, job]
    # A job that has no id yet is given its reach by the call that creates it.
    return [job_grant(each, permission, access.chat) for each in jobs if each and each.id]
