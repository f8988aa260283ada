"""The texts that wait to be erased. Each is a file, so that the erasing itself leaves no copy in Redis."""

import json
import time
from contextlib import suppress

from agentd.storage.erasure import Erasure
from agentd.storage.files import write_atomically
from agentd.storage.home import Home


class Erasures:
    def __init__(self, home: Home) -> None:
        self.folder = home.root / "erasures"

    def save(self, id: str, erasure: Erasure) -> None:
        write_atomically(self.folder / f"{id}.json", json.dumps([erasure.wanted, erasure.replacement]))

    def get(self, id: str) -> Erasure | None:
        with suppress(FileNotFoundError):
            if id.isalnum() and len(id) < 100:
                return Erasure(*json.loads((self.folder / f"{id}.json").read_bytes()))
        return None

    def delete(self, id: str) -> None:
        (self.folder / f"{id}.json").unlink(missing_ok=True)

    def ids(self, older_than: float = 0) -> list[str]:
        return [file.stem for file in self.folder.glob("*.json") if file.stat().st_mtime <= time.time() - older_than]
