"""Checks that the sandbox works, and offers the AppArmor profile that it needs on Ubuntu 24.04."""

import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile

import typer

from agentd.cli.output import note
from agentd.cli.packages import as_root
from agentd.safety.sandbox import fault
from agentd.service import build
from agentd.storage.files import read_text
from agentd.storage.home import Home

RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
PROFILE_PATH = "/etc/apparmor.d/agentd-bwrap"
PROFILE = """\
# Written by `agentd setup`: lets bubblewrap create the user namespace that its sandbox is made of.
abi <abi/4.0>,

profile agentd-bwrap "{program}" flags=(unconfined) {{
  userns,
}}
"""


def run(home: Home, interactive: bool) -> None:
    if build.load_settings(home).sandbox == "off":
        note("The sandbox is off: commands run with all of your rights.")
        return
    reason = fault()
    program = shutil.which("bwrap")
    if reason and program and interactive and read_text(RESTRICTION).strip() == "1":
        note("AppArmor keeps bubblewrap from making a sandbox. A profile lifts that for bubblewrap, whoever runs it.")
        if typer.confirm(f"Install it as {PROFILE_PATH}?", default=True, err=True) and _install_profile(program):
            reason = fault()
    if reason:
        note(reason)


def _install_profile(program: str) -> bool:
    with NamedTemporaryFile("w") as draft:
        draft.write(PROFILE.format(program=Path(program).resolve()))
        draft.flush()
        copied = as_root("install", "-m", "644", draft.name, PROFILE_PATH)
    return copied and as_root("apparmor_parser", "--replace", PROFILE_PATH)
