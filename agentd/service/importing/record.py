"""What each import added, so that the next adds only what is new, and so that it can be undone.

It holds names and digests, and no text: what the owner later has agentd forget must not live on here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from agentd.errors import UserError
from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import Home


class Record(BaseModel):
    source: Path
    seen: set[str] = set()  # digests of what was taken over
    lines: dict[str, list[str]] = {}  # digests of the lines that were added, by path in the workspace
    messages: dict[str, list[str]] = {}  # ids, by conversation
    skills: list[str] = []
    jobs: list[str] = []
    servers: list[str] = []
    settings: dict[str, str] = {}  # a digest of each value
    keys: dict[str, str] = {}


RECORDS = TypeAdapter(list[Record])


def load(home: Home) -> list[Record]:
    """Oldest first."""
    try:
        return RECORDS.validate_json(read_text(path := home.root / "imports.json") or "[]")
    except ValidationError:
        raise UserError(f"{path} is damaged. Delete it; earlier imports then cannot be undone.") from None


@contextmanager
def editing(home: Home) -> Iterator[list[Record]]:
    """Saved after an interruption too, so that half an import can be finished or undone."""
    with FileLock(home.root / "imports.json.lock"):
        records = load(home)
        try:
            yield records
        finally:
            kept = [record for record in records if record != Record(source=record.source)]
            write_atomically(home.root / "imports.json", RECORDS.dump_json(kept))
