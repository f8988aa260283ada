"""What git shows of a goal's work, for the judge."""

import re
import shlex
import subprocess
from pathlib import Path

GIT_TIMEOUT = 60
MAX_COMMITS, MAX_LIST_BYTES, MAX_DIFF_BYTES = 50, 3000, 16_000
UNBORN = "unborn"  # in place of the commit, in a repository that has none yet

# A repository's config can name programs for git to run: filters, diff drivers, a file monitor. So git works in an
# empty repository that borrows only the objects. `rev-parse` reads names, and runs nothing.
SCRIPT = f"""
top=$(git rev-parse --show-toplevel) && objects=$(git rev-parse --path-format=absolute --git-path objects) || exit
head=$(git rev-parse -q --verify HEAD) format=$(git rev-parse --show-object-format)
own=$(mktemp -d) && git init -q --bare --template= --object-format="$format" "$own" || exit
trap 'rm -rf "$own"' EXIT
echo "$objects" >"$own/objects/info/alternates"
export GIT_DIR="$own" GIT_WORK_TREE="$top"
git read-tree ${{head:---empty}} || exit
echo "Commits, the newest {MAX_COMMITS} at most:"
[ -z "$head" ] || git log -n {MAX_COMMITS} --format='%h %<(100,trunc)%s' "$head" ${{base:+^$base}} -- | sed 's/ *$//'
base=${{base:-$(git hash-object -t tree /dev/null)}}
echo; echo "Files in no commit, which the diff leaves out:"
git ls-files --others --exclude-standard --directory | head -c {MAX_LIST_BYTES}
echo; git diff --ignore-submodules --stat=120 --stat-count=40 "$base" -- . | head -c {MAX_LIST_BYTES}
echo; echo "The diff, cut off after {MAX_DIFF_BYTES:,} bytes:"
git diff --ignore-submodules "$base" -- . | head -c {MAX_DIFF_BYTES}
"""
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}


def current_commit(folder: Path) -> str | None:
    """None outside a repository."""
    command = ["git", "-C", str(folder), "rev-parse", "-q", "--verify", "HEAD"]
    try:
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, timeout=5, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.fullmatch(rb"([0-9a-f]+)\n", done.stdout)
    return found[1].decode() if found else UNBORN if done.returncode == 1 else None


def changes_command(commit: str) -> str:
    """A shell command that prints the log and the diff since the commit."""
    variables = ENVIRONMENT | {"base": "" if commit == UNBORN else commit}
    return shlex.join(["/usr/bin/env", "-i", *map("=".join, variables.items()), "bash", "-c", SCRIPT])
