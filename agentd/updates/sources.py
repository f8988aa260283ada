"""Finds the newer version where agentd was installed from, and installs it."""

import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname, urlopen

from agentd.errors import UserError
from agentd.updates.plan import Plan, run

DOWNLOAD_TIMEOUT = 60


def fetch(plan: Plan) -> bool:
    """Whether there is a newer version. It changes neither the installation nor a checkout's files."""
    if "vcs_info" in plan.origin:
        return _fetch_repository(plan)
    if "dir_info" in plan.origin:
        return _fetch_folder(plan)
    return _fetch_wheel(plan)


def _fetch_repository(plan: Plan) -> bool:
    vcs, clone = plan.origin["vcs_info"], plan.path("source")
    run("git init", "git", "init", "--quiet", clone)
    _git(clone, "fetch", "--depth=1", "--", plan.origin["url"], vcs.get("requested_revision") or "HEAD")
    _git(clone, "checkout", "--quiet", "FETCH_HEAD")
    plan.old, plan.new = str(vcs["commit_id"]), _git(clone, "rev-parse", "HEAD")
    return plan.old != plan.new


def _fetch_folder(plan: Plan) -> bool:
    folder = _source(plan)
    if not (folder / "pyproject.toml").is_file():
        raise UserError(f"agentd was installed from {folder}, which is gone. Use `agentd update --from PATH`.")
    is_editable = plan.origin["dir_info"].get("editable")
    if (folder / ".git").exists() and (is_editable or _git(folder, "remote")):
        _require_clean(folder)
        _git(folder, "fetch", "--quiet")
        old, new = _git(folder, "rev-parse", "HEAD", "@{upstream}").split()
        base = _git(folder, "merge-base", old, new)
        if base not in (old, new):
            raise UserError(f"{folder} has commits of its own. Merge the new ones yourself, with `git pull`.")
        if base != new:
            plan.checkout, plan.old, plan.new = str(folder), old, new
            return True
    elif is_editable:
        raise UserError(f"agentd runs from {folder}, which is no git checkout, so there is nowhere to fetch from.")
    return not is_editable and _differs(plan, folder)


def _fetch_wheel(plan: Plan) -> bool:
    if not urlsplit(plan.origin["url"]).path.endswith(".whl"):
        raise UserError("agentd was installed from an archive that is no wheel. Use `agentd update --from PATH`.")
    wheel = plan.path("source") / "agentd.whl"
    wheel.parent.mkdir()
    with urlopen(plan.origin["url"], timeout=DOWNLOAD_TIMEOUT) as answer, wheel.open("wb") as file:
        shutil.copyfileobj(answer, file)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(wheel.parent)
    return _differs(plan, wheel.parent)


def _differs(plan: Plan, source: Path) -> bool:
    """By content, since the version's number does not change with every commit."""

    def files(root: Path) -> dict[Path, bytes]:
        paths = (path.relative_to(root) for path in (root / "agentd").rglob("*") if path.is_file())
        kept = (path for path in paths if not {"__pycache__", "starter"} & set(path.parts))
        return {path: (root / path).read_bytes() for path in kept} | {Path("pins"): _pins(root).read_bytes()}

    return files(source) != files(Path(plan.packages))


def _pins(root: Path) -> Path:
    packed = root / "agentd/starter/constraints.txt"
    return packed if packed.exists() else root / "constraints.txt"


def _source(plan: Plan) -> Path:
    return Path(url2pathname(urlsplit(plan.origin["url"]).path)) if "dir_info" in plan.origin else plan.path("source")


def check_untouched(plan: Plan) -> None:
    if plan.checkout:
        _require_clean(Path(plan.checkout))


def _require_clean(folder: Path) -> None:
    if changes := _git(folder, "status", "--porcelain"):
        first = changes.splitlines()[0].split(maxsplit=1)[1]
        raise UserError(f"{folder} has local changes, such as {first}. Commit or remove them, then update again.")


def install(plan: Plan) -> None:
    """From the origin itself, so that the installation goes on naming it."""
    if plan.checkout:
        _git(plan.checkout, "merge", "--quiet", "--ff-only", plan.new)
    url = plan.origin["url"]
    if vcs := plan.origin.get("vcs_info"):
        url = f"git+{url}@{vcs['requested_revision']}" if vcs.get("requested_revision") else f"git+{url}"
    shutil.copyfile(_pins(_source(plan)), plan.path("constraints.txt"))
    run(
        "Installing",
        *(plan.uv, "--directory", plan.folder, "pip", "install", "--quiet", "--compile-bytecode"),
        *("--python", Path(plan.scripts, "python"), "--constraints", "constraints.txt"),
        *("--reinstall-package", "agentd"),
        *(["--editable"] if plan.origin.get("dir_info", {}).get("editable") else []),
        f"agentd[{','.join(plan.extras)}] @ {url}",
    )


def revert(plan: Plan) -> None:
    """Take the checkout back, even from half a merge. Files that the update does not change keep any edits."""
    if not plan.checkout or _git(plan.checkout, "rev-parse", "HEAD") not in (plan.old, plan.new):
        return
    with suppress(FileNotFoundError):  # left by a git that was killed
        Path(plan.checkout, _git(plan.checkout, "rev-parse", "--git-path", "index.lock")).unlink()
    _git(plan.checkout, "reset", "--quiet", plan.new)
    if changed := _git(plan.checkout, "diff", "--name-only", "--no-renames", "-z", plan.old, plan.new):
        paths = "--pathspec-from-file=-", "--pathspec-file-nul"
        _git(plan.checkout, "restore", "--source", plan.old, "--staged", "--worktree", *paths, input=changed)
    _git(plan.checkout, "reset", "--quiet", plan.old)


def _git(folder: str | Path, *arguments: str, input: str = "") -> str:
    return run(f"git {arguments[0]}", "git", "-C", folder, *arguments, input=input)
