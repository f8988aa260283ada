"""Which files the owner's other programs run unasked, and which changes to git's own files are harmless."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache
from pathlib import Path

# Shells, editors and other agents run what these name, on entering or opening the folder that holds them.
NAMES = re.compile(
    r"""\.envrc | \.direnv | \.autoenv(_leave)?\.zsh | \.rvmrc | \.?mise(\..*)?\.toml | \.mise | \.rtx\.toml
    | \.vscode | .*\.code-workspace | \.idea | \.zed | \.helix
    | \.exrc | \.(n|l)?vimrc | \.(nvim|lazy)\.lua | \.dir-locals(-2)?\.el
    | \.claude | \.mcp\.json | \.cursor | \.codex | \.gemini | \.windsurf | \.opencode | opencode\.jsonc?
    | \.aider\.conf\.yml""",
    re.VERBOSE | re.IGNORECASE,
)
NESTED = {".config": re.compile(r"mise(\..*)?"), "mise": re.compile(r"config(\..*)?\.toml|conf\.d")}
# What hook managers read. These run only in a repository where the owner has installed hooks.
READ_BY_HOOKS = (".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml")
GIT_CONFIGS = ("config", "config.worktree")
IN_GIT_FOLDER = (*GIT_CONFIGS, "hooks", "commondir")
# Git gains keys that name a program with most releases, so this lists the others.
HARMLESS_KEYS = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf
        |eol|safecrlf|quotepath|sparsecheckout|sparsecheckoutcone|longpaths)
    | user\.(name|email) | init\.defaultbranch | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags)
    | fetch\.prune | merge\.(ff|conflictstyle) | rebase\.(autostash|autosquash) | (commit|tag)\.gpgsign
    | remote\..+\.(url|pushurl|fetch|push|mirror|tagopt|prune|promisor|partialclonefilter|gh-resolved)
    | remote\.pushdefault | branch\..+\.(remote|pushremote|merge|rebase|description) | submodule\.(.+\.)?(url|active)
    | extensions\.(objectformat|refstorage|worktreeconfig|partialclone|relativeworktrees) | index\.sparse
    | lfs\.repositoryformatversion | gc\.auto | (color|advice)\.[\w.]+""",
    re.VERBOSE,
)
REMOTE_HELPER = re.compile(r"-|[\w+.-]*::|(?!(https?|ssh|git|file)://)[\w+.-]+://")  # a remote that names a program
# Where the owner's next push goes, and whose code the next pull brings.
DESTINATION = re.compile(r"(remote|branch)\.(.+)\.(url|pushurl|remote|pushremote)|remote\.pushdefault")

Setting = tuple[str, str]
IsGuarded = Callable[[Path], bool]


def among(folder: str, names: Collection[str]) -> list[str]:
    """Those of a folder's entries that must be guarded, except `.git` itself."""
    own, lowered = folder.rpartition("/")[2].lower(), {name.lower() for name in names}
    # A repository can have any name: a bare one, a submodule's, or one that a `.git` file points to.
    is_git = own == ".git" or {"objects", "refs"} <= lowered or {"head", "commondir"} <= lowered
    nested = NESTED.get(own)
    return [
        name
        for name in names
        if NAMES.fullmatch(name) or (is_git and name.lower() in IN_GIT_FOLDER) or (nested and nested.fullmatch(name))
    ]


def harmless_part(path: Path, old: str | None, new: str, is_guarded: IsGuarded) -> str | None:
    """What a changed file may hold unasked: `new`, `old`, or for git's config `old` with the harmless additions."""
    if path.name in (".git", "commondir") and old is None:  # a new worktree or submodule creates these
        target = new.removeprefix("gitdir: ").rstrip("\r\n")
        return new if _leads_inside(path.parent, target, is_guarded) else None
    if path.name not in GIT_CONFIGS or not any(path.with_name(name).exists() for name in ("HEAD", "objects")):
        return old
    if any(NAMES.fullmatch(part) or part == "hooks" for part in path.parts[:-1]):
        return old
    before, after = _settings(old or ""), _settings(new)
    if before is None or after is None:
        return old

    def is_harmless(setting: Setting) -> bool:
        key, value = setting
        if key == "core.worktree":
            return _leads_inside(path.parent, value, is_guarded)
        is_remote = key.endswith(("url", "remote", "pushdefault", "partialclone"))
        return bool(HARMLESS_KEYS.fullmatch(key)) and not (is_remote and REMOTE_HELPER.match(value))

    risky, redirected = [each for each in after if not is_harmless(each)], _redirected(before, after)
    if not redirected and (not risky or risky == [each for each in before if not is_harmless(each)]):
        return new
    kept = [each for each in after if is_harmless(each) and each[0] not in redirected]
    added = "".join(written(each) for each in kept if each not in before)
    return f"{old}\n{added}" if old and added else old or added


def _redirected(before: Collection[Setting], after: Collection[Setting]) -> set[str]:
    """The keys that send a remote or a branch elsewhere. A new one may lead anywhere, as `push -u` needs."""

    def destinations(settings: Collection[Setting]) -> dict[str, list[Setting]]:
        found = defaultdict(list)
        for key, value in settings:
            if DESTINATION.fullmatch(key):
                found[key.rpartition(".")[0]].append((key, value))
        return found

    old, new = destinations(before), destinations(after)
    if old:
        old.setdefault("remote", [])  # a new `remote.pushdefault` redirects every branch
    # Deleting a branch removes its section. A remote must stay, or a second command could add it anew.
    changed = [name for name in old if old[name] != new[name] and (new[name] or not name.startswith("branch."))]
    return {key for name in changed for key, _ in (*old[name], *new[name])}


def named_by(config: Path, text: str) -> list[Path]:
    """The further files that a git config makes git read or run: its includes, and its folder of hooks."""
    if not re.search("include|hookspath", text, re.IGNORECASE):
        return []
    found = []
    for key, value in _settings(text) or ():
        if key == "core.hookspath":
            found += hooks_in(config.parent.parent, value)
        elif re.fullmatch(r"include(if\..+)?\.path", key):
            found.append(config.parent / os.path.expanduser(value))  # noqa: PTH111
    return found


def hooks_in(repository: Path, hooks_path: str) -> list[Path]:
    """The folder that a `core.hooksPath` names there, and the files that its hooks may read."""
    return [repository / name for name in (os.path.expanduser(hooks_path), *READ_BY_HOOKS)]  # noqa: PTH111


def owner_settings(pattern: str) -> dict[str, str]:
    """The matching keys of the owner's and the machine's git config, which hold in every repository."""
    command = ["git", "config", "--null", "--get-regexp", pattern]
    environment = os.environ | {"PATH": os.defpath}  # the daemon's own may hold a folder that commands write to
    try:
        listed = os.fsdecode(subprocess.run(command, cwd="/", env=environment, capture_output=True, check=False).stdout)
    except OSError:
        return {}
    return {key: value for key, _, value in (each.partition("\n") for each in listed.split("\0")) if value}


def _leads_inside(folder: Path, target: str, is_guarded: IsGuarded) -> bool:
    return "\0" not in target and is_guarded(Path(os.path.realpath(folder / target)))


@lru_cache(256)
def _settings(text: str) -> tuple[Setting, ...] | None:
    """As git itself reads them, or None if it cannot."""
    command = ["git", "config", "--no-includes", "--null", "--list", "--file", "-"]
    environment = {"PATH": f"{os.defpath}:/usr/local/bin"}  # not the daemon's, where a command may have put a `git`
    done = subprocess.run(command, input=os.fsencode(text), capture_output=True, cwd="/", env=environment, check=False)
    entries = (entry.partition("\n") for entry in os.fsdecode(done.stdout).split("\0")[:-1])
    return (
        None if done.returncode else tuple((key, value if has_value else "true") for key, has_value, value in entries)
    )


def written(setting: Setting) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    section, *middle, name = setting[0].split(".")
    head = f"{section} {quoted('.'.join(middle))}" if middle else section
    return f"[{head}]\n\t{name} = {quoted(setting[1])}\n"
