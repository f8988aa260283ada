"""Finds a text and takes it out of other text, whatever its case, accents and spacing."""

import re
import unicodedata
from contextlib import suppress
from functools import cache
from pathlib import Path

from agentd.errors import UserError
from agentd.storage.files import write_atomically
from agentd.storage.text import decode, is_garbled

FORGOTTEN = "[forgotten]"
MIN_LENGTH, MAX_LENGTH = 2, 20_000
MIN_INSIDE_WORDS = 8  # a shorter text matches only whole words, so that "Ann" leaves "planning" alone
ACCENT = re.compile("[\u0300-\u036f]")
ESCAPED_IN_JSON = re.compile(r'["\\/\x00-\x1f]')
LETTER = "[0-9a-z\u00df-\u052f]"  # of the alphabets that put nothing but spaces and punctuation around a word


class Erasure:
    def __init__(self, wanted: str, replacement: str = FORGOTTEN) -> None:
        if not MIN_LENGTH <= len(wanted.strip()) <= MAX_LENGTH or not (words := _fold(wanted).split()):
            raise UserError(f"Give the text to forget, in {MIN_LENGTH} to {MAX_LENGTH:,} characters.")
        self.wanted = wanted
        self.replacement = replacement
        # Every match holds it once folded, and JSON writes it as it is or with \u.
        self.fragment = max((part for word in words for part in ESCAPED_IN_JSON.split(word)), key=len)
        pattern = r"(?:\s|\\n)+".join(map(re.escape, words))
        if len(" ".join(words)) < MIN_INSIDE_WORDS:
            pattern = rf"(?:(?<!{LETTER})|(?<=\\n)){pattern}(?!{LETTER})"
        self._pattern = re.compile(pattern)

    def found_in(self, content: str | bytes) -> bool:
        if isinstance(content, bytes):
            return self.found_in(content.decode(errors="replace")) or self.content(content) != content
        return self.text(content) != content

    def may_be_in(self, text: str) -> bool:
        """A quick test. If it fails, no part of the text holds a match, even with other spacing."""
        return self.fragment in _fold(text)

    def may_be_in_json(self, text: str) -> bool:
        """The same for the strings in JSON, without parsing it."""
        return "\\u" in text or self.may_be_in(text)

    def text(self, text: str) -> str:
        """Erasing twice changes nothing more, even if the replacement holds the text."""
        if not self.may_be_in(text):
            return text
        return self.replacement.join(map(self._replace, text.split(self.replacement)))

    def content(self, content: bytes) -> bytes:
        """Of a text file, in its own encoding. Any other file is left as it is."""
        old = decode(content)
        if (new := self.text(old.text)) == old.text or is_garbled(old.text):
            return content
        return old.encode(new) or new.encode(errors="replace")

    def file(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            if (new := self.content(old := path.read_bytes())) != old:
                write_atomically(path, new)

    def log(self, path: Path) -> None:
        """In place, since another process may be appending to it."""
        with suppress(FileNotFoundError), path.open("r+", errors="surrogateescape", newline="") as file:
            if (new := self.text(old := file.read())) != old:
                file.seek(0)
                file.write(new)
                file.truncate()

    def _replace(self, text: str) -> str:
        # For each character of the folded text, where it came from.
        places = [place for place, character in enumerate(text) for _ in _fold_character(character)] + [len(text)]
        parts, end = [], 0
        for match in self._pattern.finditer(_fold(text)):
            parts += [text[end : places[match.start()]], self.replacement]
            end = max(places[match.end()], places[match.end() - 1] + 1)
        return "".join(parts) + text[end:]


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    return ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()).replace("\u0131", "i")


_fold_character = cache(_fold)
