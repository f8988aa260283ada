"""Which function files are untrusted. The owner's edit of one line does not vouch for the others."""

import hashlib
import re
from contextlib import suppress

from agentd.errors import UserError
from agentd.sidecar.models import UntrustedSave
from agentd.sidecar.outline import outline
from agentd.sidecar.reach import spelled_hosts
from agentd.sidecar.store import FunctionStore
from agentd.sidecar.versions import Versions, is_helper

# Lines that a file written afresh would have too.
BOILERPLATE = re.compile(r"(import [\w., ]+|from [\w.]+ import [\w, ]+|def \w+\(ctx\):|@function(\(\))?|\W*)")


class Authors:
    def __init__(self, store: FunctionStore, versions: Versions) -> None:
        self.store = store
        self.versions = versions

    def record_trusted(self, file: str, text: str) -> None:
        self.store.set_untrusted_save(text, None)
        self.store.set_last_untrusted_save(file, None)

    def record_untrusted(self, file: str, before: str, after: str, free: bool, hosts: tuple[str, ...]) -> None:
        earlier = self.of(file, before)
        owners = _lines(before) - set(earlier.lines if earlier else ())
        lines, refused = sorted(_lines(after) - owners), sorted(set(spelled_hosts(after)) - set(hosts))
        save = UntrustedSave(free=free, hosts=hosts, lines=tuple(lines), refused_hosts=tuple(refused))
        self.store.set_untrusted_save(after, save)
        self.store.set_last_untrusted_save(file, save)

    def of(self, file: str, text: str) -> UntrustedSave | None:
        """None if the text is trusted. A text that the owner edited inherits a record, while untrusted lines remain."""
        save, last = self.store.untrusted_save(text), self.store.last_untrusted_save(file)
        if not save and last and _lines(text) & set(last.lines):
            is_free = last.free and self._looks_free(file, text)
            hosts = () if is_free else tuple(host for host in spelled_hosts(text) if host not in last.refused_hosts)
            save = last.model_copy(update={"free": is_free, "hosts": hosts})
            self.store.set_untrusted_save(text, save)
        if save and save != last:  # the file may have been renamed or rolled back
            self.store.set_last_untrusted_save(file, save)
        return save

    def _looks_free(self, file: str, text: str) -> bool:
        with suppress(UserError):  # saved in the middle of a line
            return not is_helper(file) and not outline(self.versions.read(file, {file: text})).why_not_free
        return True


def _lines(text: str) -> set[str]:
    """Digests of the words alone, so that a formatter changes little."""
    lines = (line for line in map(str.strip, text.splitlines()) if not BOILERPLATE.fullmatch(line))
    return {hashlib.sha256(re.sub(r"\W", "", line).encode()).hexdigest()[:12] for line in lines}
