"""A power cut: every file in the home goes back to the size at which it was last synced.

It does not undo the making, renaming or deleting of a file, nor a change in place.
"""

import os
import stat

from benchmarks import syncs

SECTOR = 512


class Disk:
    def __init__(self, folder, home, is_slow):
        self.home, self.record = home, folder / "syncs"
        recording = {"LD_PRELOAD": syncs.library(), "SYNC_RECORD": str(self.record)}
        self.env = syncs.with_git(folder, syncs.environment(is_slow) | recording)
        self.discarded = 0  # bytes of Redis's log

    def settle(self):
        """All that is there now counts as synced. Call it while nothing runs."""
        self.record.write_text("".join(f"{found.st_ino} {found.st_size}\n" for _, found in self._files()))

    def cut(self, chance):
        """Of Redis's unsynced writes there stay none, the first few, or all but a hole."""
        synced = dict(map(int, line.split()) for line in self.record.read_text().splitlines())
        for file, found in self._files():
            safe, size = synced.get(found.st_ino, 0), found.st_size
            if safe >= size:
                continue
            outcome = chance.choice(["none", "torn", "hole"]) if file.name.endswith(".incr.aof") else "none"
            if outcome == "hole" and (end := (safe // SECTOR + chance.randint(1, 8)) * SECTOR) < size:
                with file.open("r+b") as log:
                    log.seek(safe)
                    log.write(bytes(end - safe))
            else:
                safe = chance.randrange(safe, size) if outcome == "torn" else safe
                os.truncate(file, safe)
            self.discarded += (size - safe) * file.name.endswith(".aof")
        self.settle()

    def _files(self):
        for folder, _, names in os.walk(self.home.root):
            for file in (self.home.root / folder / name for name in names):
                if stat.S_ISREG((found := file.lstat()).st_mode):
                    yield file, found
