"""Moving in from another assistant: a reader turns its home into a `Plan`, which `applying` carries out."""

import os
from pathlib import Path

from agentd.errors import UserError
from agentd.service.importing import hermes, nanobot, openclaw
from agentd.service.importing.plan import Plan

READERS = (openclaw, hermes, nanobot)


def find_homes() -> list[Path]:
    """Those in their usual places."""
    usual = (Path(os.environ.get(each.VARIABLE) or f"~/.{each.NAME.lower()}").expanduser() for each in READERS)
    return [folder for folder, reader in zip(usual, READERS, strict=True) if (folder / reader.SETTINGS).is_file()]


def read(folder: Path) -> Plan:
    root = folder.expanduser().resolve()
    for reader in READERS:
        if (root / reader.SETTINGS).is_file():
            plan = Plan(reader.NAME, root)
            with plan.attempt(f"The rest of {root}"):
                reader.read(plan)
            return plan
    expected = ", ".join(f"{reader.SETTINGS} ({reader.NAME})" for reader in READERS)
    raise UserError(f"{folder} is not another assistant's home. Name the folder that holds one of: {expected}.")
