"""Long text and pictures, kept in files where `read` can page them."""

import hashlib
import io
import mimetypes
import time
from collections.abc import Callable
from pathlib import Path

from agentd.errors import Problem
from agentd.files import write_atomically
from agentd.home import Home
from agentd.llm.entries import Media

DAYS_KEPT = 90
LONGEST_SIDE = 1568  # providers scale larger pictures down anyway
MOST_PDF_BYTES = 20_000_000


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
        if not content.startswith(b"%PDF-"):
            type, content = _fitted(content)
        elif len(content) > MOST_PDF_BYTES:
            raise Problem(f"The PDF is larger than {MOST_PDF_BYTES // 10**6} MB, which is more than a model takes.")
        return Media(type=type, path=self._store(content, mimetypes.guess_extension(type) or "", outside))

    def _store(self, content: bytes, suffix: str, outside: bool) -> Path:
        path = self.folder(outside) / (hashlib.sha256(content).hexdigest()[:16] + suffix)
        if path.exists():
            path.touch()
        else:
            write_atomically(path, content)
        return path

    def sweep(self) -> None:
        oldest = time.time() - DAYS_KEPT * 86400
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


def _fitted(content: bytes) -> tuple[str, bytes]:
    from PIL import Image, ImageFile, ImageOps

    # As browsers do. Otherwise a wrong checksum on a colour profile loses the whole picture.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        with Image.open(io.BytesIO(content)) as original:
            format = "JPEG" if original.format in ("JPEG", "MPO") else "PNG"
            original.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            picture = (ImageOps.exif_transpose(original) or original).convert("RGB" if format == "JPEG" else "RGBA")
    except (OSError, Image.DecompressionBombError) as error:
        raise Problem(f"The picture cannot be decoded ({type(error).__name__}).") from None
    picture.save(out := io.BytesIO(), format)
    if out.tell() > 3_500_000:  # base64 would take it past the providers' 5 MB
        picture.convert("RGB").save(out := io.BytesIO(), format := "JPEG")
    return f"image/{format.lower()}", out.getvalue()
