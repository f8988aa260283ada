"""Finds Chromium."""

import os
import shutil

from agentd.errors import UserError

# Debian's /usr/bin/chromium is a script that reads /etc, which the sandbox lacks, so the real programs come first.
PROGRAMS = (
    "/usr/lib/chromium/chromium",
    "/usr/lib64/chromium-browser/chromium-browser",
    "/opt/google/chrome/chrome",
    "chromium",
    "chromium-browser",
)
MISSING = "The browser needs Chromium. The owner can get it by running `agentd install browser` in a terminal."


def find() -> str | None:
    found = (os.path.realpath(path) for path in map(shutil.which, PROGRAMS) if path)
    # A snap cannot start inside the sandbox.
    return next((path for path in found if path.startswith(("/usr/", "/opt/")) and "snap" not in path), None)


def require() -> str:
    if not (program := find()):
        raise UserError(MISSING)
    return program
