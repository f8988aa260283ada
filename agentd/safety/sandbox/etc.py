"""The /etc of a sandbox: what programs need of the machine's, without its passwords, keys and service settings.

Small files are copied into one folder, because each mount slows the sandbox's start.
"""

import os
import stat
import threading
from contextlib import suppress
from pathlib import Path

from agentd.safety.autorun import owner_settings, written

ETC = Path("/etc")
MOUNTED = "alternatives fonts ssl/certs ca-certificates/extracted pki/ca-trust pki/java pki/tls/certs crypto-policies"
COPIED = """group host.conf hosts ld.so.cache localtime nsswitch.conf os-release debian_version passwd protocols
    resolv.conf services timezone mime.types magic ssl/openssl.cnf ssl/cert.pem pki/tls/cert.pem pki/tls/openssl.cnf
    java* maven/m2.conf maven/logging chromium chromium.d ImageMagick-* libreoffice papersize R/Renviron R/ldpaths
    R/Makeconf R/Rprofile.site texmf/web2c groff"""
WRITTEN = {"maven/settings.xml": b"<settings/>\n"}  # the machine's own may hold logins
# Where Chromium and Chrome look for a policy. /etc is read-only, so the browser mounts its own over these empty ones.
BROWSER_POLICIES = ("chromium/policies/managed/agentd.json", "opt/chrome/policies/managed/agentd.json")
WRITTEN |= dict.fromkeys(BROWSER_POLICIES, b"{}")
DEFAULT_IDENTITY = {"user.name": "agentd", "user.email": "agentd@localhost"}


def mounted() -> list[str]:
    return [path for name in MOUNTED.split() if os.path.isdir(path := f"{ETC}/{name}")]  # noqa: PTH112


class Etc:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._sources: list[Path] = []
        self._stamps: list[int] = []

    def current(self) -> Path:
        """The folder, brought up to date."""
        with self._lock:
            if self._stamps != (stamps := self._read_stamps()):
                self._sources = [path for pattern in COPIED.split() for path in ETC.glob(pattern)]
                self._fill()
                stamps = self._read_stamps()
            self._stamps = stamps
        return self.folder

    def _read_stamps(self) -> list[int]:
        settings = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        git = Path.home() / ".gitconfig", Path(settings, "git/config")
        return [_changed_at(path) for path in (self.folder, ETC, *git, *self._sources)]

    def _fill(self) -> None:
        files = WRITTEN | {"gitconfig": _git_identity()}
        for path in (each for source in self._sources for each in (source, *source.rglob("*"))):
            with suppress(OSError):
                if path.is_file() and path.stat().st_mode & stat.S_IROTH and "password" not in path.name:
                    files[str(path.relative_to(ETC))] = path.read_bytes()
        for mount in mounted():
            (self.folder / Path(mount).relative_to(ETC)).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            if not (copy := self.folder / name).exists() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                (draft := copy.with_name(f".{os.getpid()}.tmp")).write_bytes(content)
                draft.replace(copy)


def _git_identity() -> bytes:
    """Only the name and address: the rest of the owner's settings may hold tokens or name programs."""
    identity = dict(DEFAULT_IDENTITY) | owner_settings(r"^user\.(name|email)$")
    return os.fsencode("".join(map(written, identity.items())))


def _changed_at(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
