"""What can be told of a shell command from its text."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from agentd.errors import UserError
from agentd.safety.addresses import Address
from agentd.safety.boundary import PROTECTED_PATHS

MAX_HOSTS = 200
HOST = r"(?:[a-z0-9-]+\.)+[a-z]{2,}"
SPELLED = re.compile(
    rf"""(?P<url>https?://(?:[^\s/'"@]*@)?[\w.:\[\]-]+)(?=$|[\s/'"?\#;)])
    | \b(?:ssh|git)://(?:[\w.-]+@)?(?P<remote>{HOST})(?=$|[\s/:'"])
    | (?<![\w.@/:-])[\w.-]+@(?P<scp>{HOST}):(?=[\w~/])
    | \b(?:curl|wget)(?:\ +-(?-i:[sSLfIivq]+|qO-))*\ +['"]?(?P<bare>{HOST}(?::\d+)?)(?=$|[\s/'"?;)])""",
    re.VERBOSE | re.IGNORECASE,
)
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
    """The hosts that it spells out: in web addresses, in git remotes, and right after `curl` or `wget`."""
    for groups in SPELLED.findall(command)[:MAX_HOSTS]:
        with suppress(UserError):
            yield Address.parse("".join(groups))


def moves_folders(command: str) -> bool:
    """Whether it plainly moves or deletes one."""
    return bool(re.search(r"(?<![\w.-])(mv|rm +(-\S+ +)*-(-recursive|\w*[rR]\w*)|rmtree|worktree remove)\b", command))


def folders(command: str, cwd: Path) -> list[Path]:
    """Those that it plainly enters, lists or clones into."""
    names = re.findall(r"""(?<![\w.-])(?:cd|ls(?: +-\w+)*|git -C) +("[^"]+"|'[^']+'|[^\s;&|)]+)""", command)
    for arguments in re.findall(r"git clone ([^;&|\n]+)", command):
        names += [name for word in arguments.split()[-1:] for name in (word, Path(word).name.removesuffix(".git"))]
    return [cwd / name.strip("\"'") for name in names]


def standing_places(command: str, cwd: Path, workspace: Path) -> list[Path]:
    """The standing files and folders that it plainly names. Any that this misses only stay read-only."""
    start = re.escape(f"{workspace}/") + (r"|\./|" if cwd == workspace else "")
    return [
        workspace / name
        for name in PROTECTED_PATHS
        if re.search(rf"""(?<![^\s'"=>])(?:{start}){re.escape(name)}(?![^\s/'";&|)])""", command)
    ]
