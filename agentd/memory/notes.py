"""Markdown, as the agent or a person wrote it, read as a list of notes."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

BULLET = re.compile(r"\s*(?:[-*+•]|\d{1,3}[.)])(?:\s+|$)")
HEADING = re.compile(r"#{1,6}(?:\s+|$)")
RULE = re.compile(r"[-*_=`~\s]*|```\w+\s*")
TIME = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)\s+(?=\S)")
DATED = re.compile(r" ?\((\d{4}-\d\d-\d\d)\)\.?$")  # how an entry of MEMORY.md ends
DAY = re.compile(r"(\d{4})[-_.]?(\d\d?)[-_.]?(\d\d?)(?!\d)")


@dataclass(frozen=True)
class Note:
    """A bullet, a paragraph, a heading or a message."""

    file: str
    line: int
    text: str
    at: str = ""  # `YYYY-MM-DD HH:MM` in the owner's time zone, or as much of that as is known
    outside: bool = False
    role: str = ""  # of a message: `user` or `assistant`
    lines: int = 1
    is_heading: bool = False
    is_context: bool = False  # of a result: it stands near a match, and is none itself

    @property
    def source(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def digest(self) -> str:
        """The same wherever in its file the note moves."""
        return digest(f"{self.at[11:]} {self.text}")

    @property
    def label(self) -> str:
        marks = "untrusted" if self.outside else "", "context" if self.is_context else ""
        return ", ".join(filter(None, (self.source, self.at, self.role, *marks)))

    def __str__(self) -> str:
        return f"{self.at} {self.text}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def day_of(file: str) -> str:
    """The date that a daily log's name starts with, or nothing for any other file."""
    found = DAY.match(file.rpartition("/")[2])
    try:
        return date(*map(int, found.groups())).isoformat() if found else ""
    except ValueError:
        return ""


def one_line(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())


def parse(file: str, text: str) -> list[Note]:
    blocks: list[tuple[int, list[str], bool]] = []
    is_open = False
    for number, line in enumerate(text.split("\n"), 1):
        if RULE.fullmatch(line):
            is_open = False
        elif heading := HEADING.match(line):
            blocks.append((number, [line[heading.end() :]], True))
            is_open = False
        elif (bullet := BULLET.match(line)) or not is_open or TIME.match(line):
            blocks.append((number, [line[bullet.end() if bullet else 0 :]], False))
            is_open = True
        else:
            blocks[-1][1].append(line)
    day, notes = day_of(file), []
    for number, lines, is_heading in blocks:
        words, at = one_line(" ".join(lines)), day
        if day and (time := TIME.match(words)):
            words, at = words[time.end() :], f"{day} {time[1]:0>2}:{time[2]}"
        if words and not (is_heading and words == day):
            notes.append(Note(file, number, words, at, lines=len(lines), is_heading=is_heading))
    return notes


def appended(text: str, *lines: str) -> str:
    """The text with these lines added, in the line endings that it already uses."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if text and not text.endswith("\n"):
        text += newline
    return text + "".join(line + newline for line in lines)


def without(text: str, notes: Iterable[Note]) -> str:
    gone = {note.line + offset for note in notes for offset in range(note.lines)}
    return "\n".join(line for number, line in enumerate(text.split("\n"), 1) if number not in gone)
