"""A power cut: each file in the home goes back to the size, and each folder to the files, that were last synced.

It does not undo a change in place, nor the making, renaming or deleting of a folder.
"""

import os
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from benchmarks import syncs

SECTOR = 512
SAVE = 'umask 77; cat > "$1.new" && sync "$1.new" && mv "$1.new" "$1" && sync "${1%/*}"'


class Disk:
    def __init__(self, folder, home, is_slow):
        self.home, self.record = home, folder / "syncs"
        self.deleted = home.root / "deleted"  # in the home, since a link cannot leave its file system
        self.deleted.mkdir(parents=True)
        variables = syncs.environment(is_slow)
        variables["LD_PRELOAD"] = f"{syncs.library(Path(__file__).with_suffix('.c'))} {variables.get('LD_PRELOAD', '')}"
        variables |= {"SYNC_RECORD": str(self.record), "SYNC_DELETED": str(self.deleted)}
        self.env = syncs.with_git(folder, variables)
        self.discarded = 0  # bytes of Redis's log
        self.undone = 0  # names that were made, replaced or deleted
        self.settle()

    def settle(self):
        """All that is there now counts as synced. Call it while nothing runs."""
        self.record.write_bytes(b"")
        self._read, self._sizes, self._listings = 0, {}, {}
        for folder, files in self._folders():
            self._listings[folder.stat().st_ino] = {name: found.st_ino for name, found in files.items()}
            self._sizes |= {found.st_ino: found.st_size for found in files.values()}
        self.free_space()

    def save(self, file, content):
        """As the owner's editor does. Returns whether there was room."""
        saving = subprocess.run(["sh", "-c", SAVE, "sh", file], input=content, env=self.env, capture_output=True)
        return not saving.returncode

    def free_space(self):
        """Lets go of the deleted files that no power cut could bring back."""
        deleted = list(self.deleted.iterdir())
        self._read_record()
        listed = {inode for listing in self._listings.values() for inode in listing.values()}
        for file in deleted:
            if int(file.name) not in listed:
                file.unlink()

    def cut(self, chance):
        """Either all unsynced names are lost or none: git relies on their order, as a journal keeps it."""
        self._read_record()
        if chance.choice(["lose names", "lose names", "keep names"]) == "lose names":
            self._restore_names()
        for folder, files in self._folders():
            for name, found in files.items():
                if (safe := self._sizes.get(found.st_ino, 0)) < found.st_size:
                    self._shorten(folder / name, safe, found.st_size, chance)
        self.settle()

    def _shorten(self, file, safe, size, chance):
        """Of Redis's unsynced writes there stay none, the first few, or all but a hole."""
        outcome = chance.choice(["none", "torn", "hole"]) if file.name.endswith(".incr.aof") else "none"
        if outcome == "hole" and (end := (safe // SECTOR + chance.randint(1, 8)) * SECTOR) < size:
            with file.open("r+b") as log:
                log.seek(safe)
                log.write(bytes(end - safe))
        else:
            safe = chance.randrange(safe, size) if outcome == "torn" else safe
            os.truncate(file, safe)
        self.discarded += (size - safe) * file.name.endswith(".aof")

    def _restore_names(self):
        folders = [(folder, files, self._listings.get(folder.stat().st_ino, {})) for folder, files in self._folders()]
        for folder, files, synced in folders:
            for name, found in files.items():
                if synced.get(name) != found.st_ino:
                    with suppress(FileExistsError):
                        os.link(folder / name, self.deleted / str(found.st_ino))
                    (folder / name).unlink()
                    self.undone += name not in synced
        for folder, _, synced in folders:
            for name, inode in synced.items():
                with suppress(FileExistsError, FileNotFoundError):  # what a sandbox has deleted stays deleted
                    os.link(self.deleted / str(inode), folder / name)
                    self.undone += 1

    def _read_record(self):
        with self.record.open("rb") as record:
            record.seek(self._read)
            *entries, _ = record.read().split(b"\0")
        for entry in entries:
            self._read += len(entry) + 1
            inode, *names, size = os.fsdecode(entry).split("/")
            if size:
                self._sizes[int(inode)] = int(size)
            else:
                self._listings[int(inode)] = dict(zip(names[1::2], map(int, names[::2]), strict=True))

    def _folders(self):
        """Each with the status of its plain files, by name."""
        for folder, _, names in os.walk(self.home.root):
            if Path(folder) != self.deleted:
                found = {name: Path(folder, name).lstat() for name in names}
                yield Path(folder), {name: each for name, each in found.items() if stat.S_ISREG(each.st_mode)}
