"""One archive of everything: a manifest, Redis as lines of JSON, and the files of the home."""

from pydantic import BaseModel

from agentd.storage.home import REPLACED

MANIFEST, RECORDS, FILES = "manifest.json", "redis.jsonl", "home"
# Begins the name of the folder into which a restore unpacks.
STAGING = ".restoring-"
# They belong to one installation, and come back only from a backup that has its secrets.
SECRET_FILES = ("secrets.json", "sign-ins.json", "token")
SETTINGS_FILES = ("config.toml", "mcp.json")


class Manifest(BaseModel, frozen=True):
    format: int
    at: float  # on Redis's clock
    home: str
    secrets: bool
    keys: int


def is_data(name: str) -> bool:
    """Whether a name at the top of the home is backed up and restored."""
    return (
        name not in ("local", "lost+found") and not name.startswith((STAGING, REPLACED)) and not name.endswith(".lock")
    )
