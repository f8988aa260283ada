import getpass
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from agentd.cli.output import note, say
from agentd.errors import UserError
from agentd.storage import network
from agentd.storage.files import write_atomically
from agentd.storage.home import STARTER, Home
from agentd.storage.providers import VARIABLES

UNIT = "agentd.service"
# What a daemon started from this shell would see, and a service would not, besides the network's variables.
PASSED_ON = r"(?i)AGENTD_\w+|\w+_BASE_URL|PATH|LANG|UV_(DEFAULT_INDEX|INDEX_URL)|" + "|".join(VARIABLES)


def register(cli: typer.Typer) -> None:
    service = typer.Typer(help="Run agentd under systemd, from boot on.")
    service.command()(install)
    service.command()(uninstall)
    cli.add_typer(service, name="service")


def install(show: Annotated[bool, typer.Option("--print", help="Only print the unit.")] = False) -> None:
    """Write a user unit, start it, and have it survive logout."""
    from agentd.cli.daemon import stop_daemon
    from agentd.service import build

    home = Home.find()
    if show:
        say(_unit(home))
        return
    build.load_settings(home)
    if failure := _failure("systemctl", "--user", "show-environment"):
        raise UserError(f"systemd has no session for this user ({failure}). Log in directly, or use a system unit.")
    home.create()
    _keep_environment(home)
    write_atomically(_unit_file(), _unit(home), 0o644)
    _systemctl("daemon-reload")
    _systemctl("enable", UNIT)
    lingering = _failure("loginctl", "--no-ask-password", "enable-linger")
    stop_daemon(home)
    _failure("systemctl", "--user", "reset-failed", UNIT)
    _systemctl("restart", UNIT)
    say(f"agentd now runs as a service: {_unit_file()}")
    if lingering:
        fix = f"Run `sudo loginctl enable-linger {getpass.getuser()}`."
        raise UserError(f"The service will stop when you log out ({lingering}). {fix}")


def uninstall() -> None:
    """Stop the service and remove its unit. The home folder stays."""
    if not _unit_file().exists():
        say("The service was not installed.")
        return
    _systemctl("disable", "--now", UNIT)
    _unit_file().unlink()
    _environment_file(Home.find()).unlink(missing_ok=True)
    _systemctl("daemon-reload")
    say("The service is removed. `loginctl disable-linger` also ends your other services at logout.")


def _unit_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user" / UNIT


def _environment_file(home: Home) -> Path:
    return home.local / "service.env"


def _unit(home: Home) -> str:
    """The system unit, less what needs root or would hide the owner's folders."""
    own = {
        "ExecStart": f"{_quoted(sys.executable)} -P -m agentd run".replace("%", "%%"),
        "EnvironmentFile": str(_environment_file(home)).replace("%", "%%"),
        "WantedBy": "default.target",
    }
    text = (STARTER / "systemd" / UNIT).read_text()
    text = re.sub(r"# Only for a system unit.*\n(.+\n)+\n|.*network-online.*\n", "", text)
    return re.sub(rf"(?m)^({'|'.join(own)})=.*", lambda line: f"{line[1]}={own[line[1]]}", text)


def _keep_environment(home: Home) -> None:
    """Keys go to the stored secrets: as variables they would overrule a later `agentd secrets set`."""
    from agentd.safety.secrets import FROM_ENVIRONMENT, Secrets

    for name in FROM_ENVIRONMENT:
        if os.environ.get(name):
            Secrets(home).set(name, os.environ[name])
            note(f"Saved {name} in {home.secrets}.")
    kept = {name: value for name, value in os.environ.items() if re.fullmatch(PASSED_ON, name)} | network.variables()
    kept |= {"AGENTD_HOME": str(home.root)} | ({"AGENTD_LOCAL_DIR": str(home.local)} if home.local_elsewhere else {})
    write_atomically(_environment_file(home), "".join(f"{name}={_quoted(kept[name])}\n" for name in sorted(kept)))
    note(f"Saved this shell's {', '.join(sorted(kept))} in {_environment_file(home)}.")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _failure(*command: str) -> str:
    if not shutil.which(command[0]):
        return f"{command[0]} is not installed"
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    return (done.stderr.strip().partition("\n")[0].rstrip(".") or "it failed") if done.returncode else ""


def _systemctl(*arguments: str) -> None:
    if failure := _failure("systemctl", "--user", *arguments):
        raise UserError(f"systemctl {arguments[0]}: {failure}. See `journalctl --user -u agentd`.")
