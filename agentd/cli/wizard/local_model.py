"""Fetches what a `local:` model needs."""

import shutil
import subprocess

from agentd.cli.output import note
from agentd.errors import UserError
from agentd.llm import local
from agentd.service import build
from agentd.storage.home import Home


def run(home: Home, interactive: bool) -> None:
    settings = build.load_settings(home)
    if model := local.wanted(settings):
        if not local.server(home, settings):
            _install_server(home)
        try:
            note(f"The model is in {local.fetch(model)}.")
        except UserError as error:
            note(str(error))


def _install_server(home: Home) -> None:
    if manager := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        note(f"Installing llama.cpp from conda-forge with {manager}.")
        command = [manager, "create", "-qy", "-p", str(home.local / "llama"), "-c", "conda-forge", "llama.cpp=*=cpu*"]
        if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, check=False).returncode == 0:
            return
    note("Install llama.cpp, so that `llama-server` is on the PATH: Homebrew and conda-forge both have it.")
