"""Grants, approvals and the times of downloads, in Redis."""

import json
import time
from pathlib import Path

from agentd.durable import Batch, Engine
from agentd.errors import UserError
from agentd.safety.access import Access
from agentd.safety.models import ALWAYS, Answer, ApprovalRequest, Grant

ANSWER_TTL = 90 * 86400  # long, in case the run is paused or the daemon is off
DOWNLOAD_SPAN = 60  # seconds: a long span is stored in pieces, so that a look-up reads only its neighbours
FILE_CLOCK_LAG = 0.01  # the clock that stamps files runs a tick behind
MAX_DOWNLOAD_SPANS = 10_000
# Apart, so that a function that polls every minute does not push out what commands fetched.
COMMANDS, FUNCTIONS = "downloads:commands", "downloads:functions"
DOWNLOAD_KEYS = COMMANDS, FUNCTIONS


class GrantStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def all(self) -> list[Grant]:
        live = (grant for grant in self._stored() if not _expired(grant))
        return sorted(live, key=lambda grant: (grant.kind, grant.subject, grant.holder))

    def subjects(self, kind: str) -> list[str]:
        return [grant.subject for grant in self.all() if grant.kind == kind and grant.holder == ALWAYS]

    def add(self, tx: Batch, grant: Grant) -> None:
        tx.redis("HSET", "grants", grant.id, tx.encode(grant))

    def revoke(self, tx: Batch, id_or_subject: str) -> list[Grant]:
        if not (found := [grant for grant in self.all() if id_or_subject in (grant.id, grant.subject)]):
            raise UserError(f"No grant has the id or subject {id_or_subject!r}. See /grants or `agentd grants`.")
        tx.redis("HDEL", "grants", *(grant.id for grant in found))
        return found

    def end(self, tx: Batch, holder: str) -> None:
        for grant in self._stored():
            if grant.holder == holder:
                tx.redis("HDEL", "grants", grant.id)

    def sweep(self) -> None:
        for grant in filter(_expired, self._stored()):
            self.engine.query("HDEL", "grants", grant.id)

    def _stored(self) -> list[Grant]:
        return [Grant.model_validate_json(stored) for stored in self.engine.query("HVALS", "grants")]


def _expired(grant: Grant) -> bool:
    return grant.until is not None and grant.until < time.time()


class ApprovalStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def all(self) -> list[ApprovalRequest]:
        return [ApprovalRequest.model_validate_json(stored) for stored in self.engine.query("HVALS", "questions")]

    def add(self, tx: Batch, request: ApprovalRequest) -> None:
        tx.redis("HSET", "questions", request.id, tx.encode(request))

    def require_unanswered(self, tx: Batch, id: str) -> None:
        """If another answer is stored first, nothing in this batch is applied."""
        tx.require("HEXISTS", "questions", id)

    def save_answer(self, tx: Batch, id: str, answer: Answer) -> None:
        tx.redis("SET", f"answer:{id}", tx.encode(answer), "NX", "EX", ANSWER_TTL)
        tx.redis("HDEL", "questions", id)

    def answer(self, id: str) -> Answer | None:
        answer: Answer | None = json.loads(self.engine.query("GET", f"answer:{id}") or "null")
        return answer

    def delete(self, tx: Batch, id: str) -> None:
        tx.redis("HDEL", "questions", id)
        tx.redis("DEL", f"answer:{id}")


class DownloadStore:
    """Which files came from outside: those last changed while a command or a function was using the network.

    Storing times instead of names needs no walk through the open folders, and still works when a file is moved.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def mark(self, access: Access, start: float, end: float) -> None:
        """Marking again from the same start moves the end."""
        key, start = FUNCTIONS if access.function else COMMANDS, start - FILE_CLOCK_LAG
        pieces = [start + DOWNLOAD_SPAN * number for number in range(int((end - start) // DOWNLOAD_SPAN) + 1)]
        pipeline = self.engine.redis.pipeline(transaction=False)
        pipeline.zadd(key, {repr(piece): min(piece + DOWNLOAD_SPAN, end) for piece in pieces})
        pipeline.zremrangebyrank(key, 0, -MAX_DOWNLOAD_SPANS - 1)
        pipeline.execute()

    def holds(self, path: Path) -> bool:
        if not path.is_file():
            return False
        status, pipeline = path.stat(), self.engine.redis.pipeline(transaction=False)
        # Unpacking an archive sets the first time back, and moving a file sets the second.
        searches = [(key, at) for key in DOWNLOAD_KEYS for at in {status.st_mtime, status.st_ctime}]
        for key, at in searches:
            pipeline.zrangebyscore(key, at, at + DOWNLOAD_SPAN)
        found = zip(searches, pipeline.execute(), strict=True)
        return any(float(start) <= at for (_, at), starts in found for start in starts)
