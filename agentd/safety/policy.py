"""The one check that every tool call passes."""

from collections.abc import Sequence
from pathlib import Path

from agentd.config import Settings
from agentd.durable import Batch, Context, Engine
from agentd.errors import Problem
from agentd.home import Home
from agentd.safety.access import Access, Need
from agentd.safety.boundary import Boundary


class Policy:
    def __init__(self, home: Home, settings: Settings, engine: Engine) -> None:
        self.home = home
        self.settings = settings
        self.engine = engine

    def unmet(self, access: Access, needs: Sequence[Need]) -> list[Need]:
        """The needs that the owner must approve first. Call it inside a step."""
        if access.sender == "guest":
            raise Problem("Only the owner can have tools used.")
        return list(needs) if access.exposed else []

    def ask(self, ctx: Context, access: Access, needs: Sequence[Need]) -> None:
        """Return once the owner has approved. Call it outside any step."""
        raise Problem(f"This needs the owner's approval, since outside text was read: {needs[0].detail}")

    def folders(self) -> list[Path]:
        """Those that the owner opened, in the settings or with /allow."""
        allowed = sorted(self.engine.query("SMEMBERS", "folders"))
        return [Path(folder).expanduser().resolve() for folder in (*self.settings.folders, *allowed)]

    def allow_folder(self, tx: Batch, folder: Path) -> None:
        tx.redis("SADD", "folders", str(folder))

    def boundary(self, access: Access) -> Boundary:
        return Boundary.around(self.home, self.folders(), access.folder)

    def is_outside(self, path: Path) -> bool:
        """Whether reading this file, given by its real path, exposes the reader."""
        return path.is_relative_to(self.home.outside) or path.is_relative_to(self.home.inbox)
