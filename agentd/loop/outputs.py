"""Long text and pictures, kept in files where `read` can page them."""

import hashlib
import mimetypes
import time
from collections.abc import Callable
from pathlib import Path

from agentd.durable import Context
from agentd.errors import UserError
from agentd.llm.entries import Media
from agentd.safety import converters
from agentd.safety.convert import convert
from agentd.storage.files import write_atomically
from agentd.storage.home import Home

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".heic", ".heif"}
PDF = b"%PDF-"
DOCUMENT_STARTS = (PDF, b"{\\rtf", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # the last two are Office's containers
RETENTION_DAYS = 90
MAX_PDF_BYTES = 20_000_000


class Outputs:
    def __init__(self, home: Home, redact: Callable[[str], str]) -> None:
        self.home = home
        self.redact = redact

    def folder(self, outside: bool) -> Path:
        return self.home.outside if outside else self.home.outputs

    def save(self, text: str, outside: bool = False) -> Path:
        return self._store(self.redact(text).encode(errors="replace"), ".txt", outside)

    def media(self, content: bytes, outside: bool = False) -> Media:
        """A PDF as it is, or a picture at a size and in a format that every provider takes."""
        type = "application/pdf"
        if not content.startswith(PDF):
            content = convert(converters.picture, content)
            type = "image/png" if content.startswith(b"\x89PNG") else "image/jpeg"
        elif len(content) > MAX_PDF_BYTES:
            raise UserError(f"The PDF is larger than {MAX_PDF_BYTES // 10**6} MB, which is more than a model takes.")
        return Media(type=type, path=self._store(content, mimetypes.guess_extension(type) or "", outside))

    def document(self, content: bytes, ctx: Context) -> str:
        """Its text, or "" if it is no document. The text is kept, so that reading on converts nothing."""
        if not content.startswith(DOCUMENT_STARTS):
            return ""
        path = self.folder(outside=True) / f"document-{hashlib.sha256(content).hexdigest()}.txt"
        if not path.exists():
            converter = converters.pdf if content.startswith(PDF) else converters.document
            write_atomically(path, self.redact(convert(converter, content, ctx=ctx).decode()))
        return path.read_bytes().decode()

    def _store(self, content: bytes, suffix: str, outside: bool) -> Path:
        path = self.folder(outside) / (hashlib.sha256(content).hexdigest()[:16] + suffix)
        if path.exists():
            path.touch()
        else:
            write_atomically(path, content)
        return path

    def sweep(self) -> None:
        oldest = time.time() - RETENTION_DAYS * 86400
        for path in self.home.outputs.rglob("*"):
            if path.is_file() and path.stat().st_mtime < oldest:
                path.unlink(missing_ok=True)


def clip(text: str, length: int, path: Path | None = None) -> str:
    """The head and the tail, and where to find the rest."""
    if len(text) <= length:
        return text
    where = f"; the full text is in {path}" if path else ""
    head, tail = text[: length * 2 // 3], text[len(text) - length // 3 :]
    return f"{head}\n[… {len(text) - len(head) - len(tail):,} characters left out{where} …]\n{tail}"
