"""What lets pip, uv and npm install inside a sandbox: their settings, and a certificate for the daemon's relay."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agentd.safety.addresses import Address, Network
from agentd.safety.sandbox import indexes
from agentd.storage.network import CA_VARIABLES, ca_bundle

if TYPE_CHECKING:
    from agentd.safety.sandbox.relay import Relay

INSTALLER = re.compile(r"(?<![\w.-])(pip[\d.]*|pipx|uvx?|np[mx]|pnp[mx]|yarn)(?![\w./-])")


def names_installer(command: str) -> bool:
    """Only a guess at what is worth preparing: the relay is safe whatever runs."""
    return bool(INSTALLER.search(command))


def is_index(address: Address) -> bool:
    return any(index.address == address for index in indexes.configured().indexes)


@dataclass(frozen=True)
class Installers:
    relay: "Relay"
    folder: Path

    @property
    def mounts(self) -> dict[Path, bool | None]:
        return {self.folder: False, Path(indexes.uv_program()): False}

    def environment(self, base: dict[str, str]) -> dict[str, str]:
        """The settings are files of low priority, so that a project's own still count."""
        certificates = (*CA_VARIABLES, "GIT_SSL_CAINFO", "PIP_CERT")
        variables = base | dict.fromkeys(certificates, str(self.folder / "ca-bundle.pem"))
        if any(index.address.host in ("localhost", "127.0.0.1") for index in self.relay.indexes):
            variables = {name: value for name, value in variables.items() if name.lower() != "no_proxy"}
        return variables | {
            "PATH": f"{base['PATH']}:{self.folder / 'bin'}",
            "PIP_CONFIG_FILE": str(self.folder / indexes.PIP_CONFIG),
            "UV_LINK_MODE": "copy",  # its cache is on another file system, which it would warn of
            "XDG_CONFIG_DIRS": str(self.folder),
            "NPM_CONFIG_GLOBALCONFIG": str(self.folder / indexes.NPM_CONFIG),
        }


@contextmanager
def prepare_installers(network: Network, local: Path) -> Iterator[Installers]:
    import ssl

    import certifi

    from agentd.safety.sandbox.certificates import authority
    from agentd.safety.sandbox.relay import Relay

    configuration = indexes.configured()
    trusted = Path(ca_bundle(local) or ssl.get_default_verify_paths().cafile or certifi.where()).read_text()
    with tempfile.TemporaryDirectory(prefix="agentd-installers-") as name:
        folder = Path(name).resolve()
        for path, text in {**configuration.files, "ca-bundle.pem": authority() + trusted}.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text)
        (folder / "bin").mkdir()
        (folder / "bin/uv").symlink_to(indexes.uv_program())  # the owner's own is usually hidden, under their home
        yield Installers(Relay(configuration.indexes, network), folder)
