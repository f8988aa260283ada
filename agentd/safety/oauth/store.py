"""`sign-ins.json`, which every process shares. It is a file so that tokens stay out of Redis and of plain backups."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from agentd.safety.oauth.models import SignIn
from agentd.storage.files import write_atomically
from agentd.storage.home import Home


class SignInStore:
    def __init__(self, home: Home) -> None:
        self.path = home.root / "sign-ins.json"

    def stamp(self) -> tuple[int, ...]:
        """Changes whenever the file does."""
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return ()
        return found.st_ino, found.st_mtime_ns, found.st_size

    def all(self) -> dict[str, SignIn]:
        return self._read() or {}

    def get(self, name: str) -> SignIn:
        return self.all().get(name) or SignIn()

    def is_damaged(self) -> bool:
        return self._read() is None

    def _read(self) -> dict[str, SignIn] | None:
        try:
            content = self.path.read_bytes()
            return _format().validate_json(content)
        except FileNotFoundError:
            return {}
        except ValidationError:
            return None

    @contextmanager
    def editing(self, name: str) -> Iterator[SignIn]:
        with self._editing() as entries:
            yield entries.setdefault(name, SignIn())

    def remove(self, name: str) -> None:
        with self._editing() as entries:
            entries.pop(name, None)

    @contextmanager
    def _editing(self) -> Iterator[dict[str, SignIn]]:
        with FileLock(f"{self.path}.lock"):
            if (entries := self._read()) is None:
                self.path.rename(self.path.with_name(f"replaced-{time.time():.0f}-{self.path.name}"))
                entries = {}
            yield entries
            used = {name: entry for name, entry in entries.items() if entry != SignIn()}
            write_atomically(self.path, _format().dump_json(used, indent=2, exclude_defaults=True))

    def token_lock(self, name: str) -> FileLock:
        """Held around a request that changes the tokens. The kernel frees it if its holder dies."""
        return FileLock(self.path.with_name(f"sign-in-{hashlib.sha256(name.encode()).hexdigest()[:12]}.lock"))


@cache
def _format() -> TypeAdapter[dict[str, SignIn]]:
    return TypeAdapter(dict[str, SignIn])
