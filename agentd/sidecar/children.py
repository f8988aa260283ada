"""Starts the sandboxed child that imports a version or runs a function."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentd.safety.access import Access
from agentd.safety.sandbox import PYTHON, Sandbox
from agentd.sidecar import packages
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.child import Child, Files
from agentd.sidecar.guest import errors, main
from agentd.sidecar.models import Function
from agentd.sidecar.reach import Reach
from agentd.sidecar.versions import Version
from agentd.storage.files import read_text
from agentd.storage.home import PACKAGE, STARTER

# Imported here so that their bytecode is cached, which the sandbox could not do.
GUEST = main, errors
# agentd's folder is removed from sys.path after the import, since it may hold the daemon's other packages.
BOOT = f"import sys; sys.path.append(sys.argv[1]); from {main.__name__} import main; sys.path.pop(); main()"
IMPORT_TIMEOUT = 10


class Children:
    def __init__(self, sandbox: Sandbox, catalog: Catalog, reach: Reach) -> None:
        self.sandbox = sandbox
        self.catalog = catalog
        self.reach = reach

    def may_run(self, version: Version) -> bool:
        """Where no sandbox works, only what came with agentd, and what the owner has read and approved."""
        if not self.sandbox.fault() or self.catalog.store.is_approved(version.id):
            return True
        shipped = STARTER / "workspace/functions"
        return all(text and text == read_text(shipped / name) for name, text in version.sources.items())

    @contextmanager
    def start(
        self, version: Version, function: Function | None = None, read_only: Sequence[Path] = (), is_trial: bool = False
    ) -> Iterator[tuple[Child, dict[str, Any]]]:
        """A child that runs the function, or without one only imports the file, and the first message to send it."""
        settings, name, approved = self.catalog.settings, function.name if function else None, self.may_run(version)
        if function:
            seconds = function.timeout or settings.functions.timeout
            overtime = f"It ran past its timeout of {seconds:g} s without ending or sleeping."
        else:
            seconds = IMPORT_TIMEOUT
            overtime = f"It took more than {seconds} s. Do no work at import, only inside the function."
        zone = (function and function.timezone) or settings.timezone
        trust = self.reach.trust(version)
        access = self.reach.access(function, trust) if function else Access(chat=self.catalog.chats.default())
        boundary = self.sandbox.policy.boundary(access)
        folder = packages.provide(self.sandbox, access, version, approved)
        mounts: dict[Path, bool] = {folder: False} if folder else {}
        mounts |= dict.fromkeys(read_only, False)
        if trust.free:  # nobody has read it, so it may not keep changing the owner's own folders
            writable = (path for path, right in boundary.rights.items() if right == "write")
            mounts |= {path: False for path in writable if path != boundary.workspace}
        if is_trial:
            mounts |= {path: False for path, right in boundary.rights.items() if right == "write"}
        with self.sandbox.start(
            [PYTHON, "-SPsuB", "-c", BOOT, str(PACKAGE.resolve().parent)],
            access,
            network=bool(function) and not (trust.free or is_trial),
            secrets=self.reach.readable_secrets(name, trust) if name and not is_trial else None,
            mounts=mounts,
            env={"TZ": zone, "PYTHONHASHSEED": "0"},  # so that a set has the same order on replay
            holder=f"function:{name}" if name else None,
            approved=approved,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:
            order = {"file": version.file, "sources": version.sources, "packages": folder, "zone": zone}
            yield (
                Child(process, Files(boundary), seconds, overtime),
                order | {"memory": settings.functions.memory_mb * 2**20},
            )
