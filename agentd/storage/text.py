"""The one place where the bytes of a person's file become text. It is done as a web browser does it."""

from dataclasses import dataclass

import chardetng_py  # type: ignore[import-untyped]
import webencodings

from agentd.errors import UserError

HEAD_BYTES = 256_000  # enough to tell the encoding of a file that is not read whole
# The detector's names that the decoder spells differently. ISO-2022-JP is also valid UTF-8, and is read as that.
LABELS = {"cp874": "windows-874", "ISO-2022-JP": "utf-8"}
NOT_TEXT = "It is binary, UTF-32, or UTF-16 without a byte order mark. Save it as UTF-8."


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str  # the name that people know
    codec: str  # Python's name
    bom: bytes

    @property
    def is_binary(self) -> bool:
        return "\0" in self.text[:8192]

    @property
    def is_guess(self) -> bool:
        return not self.encoding.startswith("utf-")

    def encode(self, text: str) -> bytes | None:
        """Other text in this file's encoding, or None if it would not be read back the same."""
        try:
            content = self.bom + text.encode(self.codec, "surrogateescape")
        except UnicodeError:
            return None
        return content if decode(content, "surrogateescape").text == text else None


def is_garbled(text: str) -> bool:
    """NUL all through its start, as in UTF-32 or in UTF-16 without a byte order mark. One stray NUL is harmless."""
    return text[:200].count("\0") * 5 > len(text[:200])


def decode(content: bytes, errors: str = "replace", whole: bool = True) -> Decoded:
    """A byte order mark decides, valid UTF-8 is UTF-8, and anything else is a guess.

    With `errors="surrogateescape"`, stray bytes survive `Decoded.encode`. Pass `whole=False` for the head of a file.
    """
    detector = chardetng_py.EncodingDetector()
    detector.feed(content, last=whole)
    # A western European domain makes Windows-1252 win where a text is too short to tell.
    guess = detector.guess(tld=b"fr", allow_utf8=True)
    try:
        text, encoding = webencodings.decode(content, LABELS.get(guess, guess), errors)
    except UnicodeDecodeError as error:
        raise UserError(
            f"The file is damaged {error.encoding} text ({error.reason}). Save it again as UTF-8."
        ) from None
    bom = "\ufeff".encode(encoding.codec_info.name, "ignore")
    return Decoded(text, encoding.name, encoding.codec_info.name, bom if content.startswith(bom) else b"")
