"""Takes a text out of every version in the history."""

import io
import shutil
from collections.abc import Iterator

from agentd.safety.history import History
from agentd.storage.erasure import Erasure


class ErasableHistory(History):
    def erase(self, erasure: Erasure) -> None:
        """The versions from the first that held the text get new ids. After a kill it can be done again."""
        with self._locked() as lock:
            if not any(map(erasure.found_in, self._contents())):
                return
            rewritten = b"".join(_rewritten(erasure, self._git("fast-export", "main")))
            self._git("fast-import", "--quiet", "--force", "--done", feed=rewritten + b"done\n", lock=lock)
            (self.folder / "objects/info/commit-graph").unlink(missing_ok=True)
            shutil.rmtree(self.folder / "logs", ignore_errors=True)
            self._git("gc", "--prune=now", "--quiet", lock=lock)
            self._write_graph(lock)

    def _contents(self) -> Iterator[bytes]:
        """Of all objects but the trees, which hold only names and are most of the bytes.

        Unreachable objects count too: a kill may have come between the rewriting and the pruning.
        """
        listed = self._git("cat-file", "--batch-all-objects", "--unordered", "--batch-check").splitlines()
        ids = b"".join(id + b"\n" for id, type, _ in map(bytes.split, listed) if type != b"tree")
        stream = io.BytesIO(self._git("cat-file", "--batch", "--buffer", feed=ids))
        for header in stream:
            yield stream.read(int(header.split()[2]) + 1)[:-1]


def _rewritten(erasure: Erasure, export: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(export)
    for line in stream:
        if line.startswith(b"data "):
            content = erasure.content(stream.read(int(line[5:])))
            yield b"data %d\n%s" % (len(content), content)
        else:
            yield line
