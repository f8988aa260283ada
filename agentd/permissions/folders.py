"""The button that opens a folder which a turn needed."""

import os
import re
from contextlib import suppress
from pathlib import Path

from agentd.errors import UserError
from agentd.llm.entries import Result
from agentd.loop.core import Core
from agentd.loop.scope import Ending, FollowUp
from agentd.safety.boundary import CLOSED
from agentd.safety.quoting import span

ASKED = re.compile(r"`/allow ([/~][^`\n]+)`|/allow ([/~]\S+?)[.,;:!?)*\"']*(?:\s|$)")


def offer_folder(core: Core, ending: Ending) -> None:
    """Only the owner's tap opens it, and the button sends the /allow that they could have typed."""
    scope = ending.scope
    if not (scope.private and ending.deliver and (path := _asked_for(ending) or _refused(core, ending))):
        return
    with suppress(UserError, OSError, ValueError):
        boundary = core.policy.boundary(scope)
        real = (boundary.cwd / os.path.expanduser(path)).resolve()  # noqa: PTH111
        folder = core.policy.folder(str(real.parent if real.is_file() else real))
        if boundary.right(folder) == "none" and not _is_sensitive(folder):
            text = f"Open the folder {span(str(folder))}? I could then read and change everything in it."
            ending.follow_ups.append(FollowUp(text, "Open it", f"/allow {folder}"))


def _asked_for(ending: Ending) -> str:
    found = ASKED.search(ending.outcome.text)
    return found[1] or found[2] if found else ""


def _refused(core: Core, ending: Ending) -> str:
    """The path in the turn's last call, if it was outside. After any other call, the model has found another way."""
    entries = core.transcripts.load(ending.scope.conversation).entries if ending.outcome.used else ()
    last = next((entry for entry in reversed(entries) if isinstance(entry, Result)), None)
    return last.text.partition(CLOSED)[0].strip() if last and last.error and CLOSED in last.text else ""


def _is_sensitive(folder: Path) -> bool:
    """A stranger's text may be behind the request, so the home folder and hidden folders have to be typed."""
    is_hidden = any(part.startswith(".") for part in folder.parts)
    return is_hidden or Path.home().resolve().is_relative_to(folder) or not str(folder).isprintable()
