"""What can be told of a shell command from its text."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path

from agentd.errors import UserError
from agentd.safety.addresses import Address

MAX_WORDS, MAX_MATCHES, MAX_PATTERNS_LENGTH = 200, 50, 4000
WORD, QUOTED = re.compile(r"[^\s'\"();<>|&=,]+"), re.compile(r"'[^']*'|\"[^\"]*\"")
# Each of these can run another program from inside a word, or hide one from the parser.
NESTED = re.compile(r"[`\n]|\$[(\['\"]|\$\{(?!\w+\})")


def program(command: str) -> str | None:
    """The one program that it runs, if it is that program alone, perhaps with `cd` and several times with `&&`."""
    lexer = shlex.shlex(re.sub(r" 2>&1(?= |$)", "", command.strip()), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        return None
    if NESTED.search(command.strip()) or any(re.fullmatch(r"[();<>|&]+", word) for word in words if word != "&&"):
        return None
    names = {next(part) for is_joint, part in groupby(words, "&&".__eq__) if not is_joint} - {"cd"}
    return names.pop() if len(names) == 1 else None


def addresses(command: str) -> Iterator[Address]:
    """Those of the web addresses that it spells out."""
    for url in re.findall(r"https?://(?:[^\s/'\"@]*@)?[\w.:\[\]-]+(?=$|[\s/'\"?#;)])", command)[:MAX_WORDS]:
        with suppress(UserError):
            yield Address.parse(url)


def paths(command: str, cwd: Path) -> Iterator[Path]:
    """The real paths of what it names, and of the files that its wildcards match."""
    names = [*WORD.findall(command), *(text[1:-1] for text in QUOTED.findall(command))]
    # A star in quotes, in arithmetic or in a here-document is no wildcard.
    bare = re.sub(r"\(\(.*?\)\)", "", QUOTED.sub("", command.partition("<<")[0])[:MAX_PATTERNS_LENGTH])
    patterns = [word for word in WORD.findall(bare) if "*" in word or "?" in word]
    entered = [cwd / name.strip("'\"") for name in re.findall(rf"\bcd\s+({QUOTED.pattern}|{WORD.pattern})", command)]
    for folder in (cwd, *entered[:5]):
        found = [folder / name for name in list(dict.fromkeys(names))[:MAX_WORDS]]
        for pattern in patterns[:MAX_MATCHES]:
            with suppress(OSError, ValueError):
                matches = islice(glob.iglob(pattern, root_dir=folder), MAX_MATCHES)  # noqa: PTH207
                found += filter(os.path.isfile, (folder / match for match in matches))
        yield from (Path(os.path.realpath(path)) for path in filter(os.path.exists, found))
