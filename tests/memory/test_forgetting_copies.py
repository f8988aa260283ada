"""/forget reaches the copies that agentd made by itself."""

import json
import tarfile
import zlib

import pytest

from agentd.storage import copies
from agentd.storage.erasure import Erasure
from agentd.storage.files import write_atomically
from agentd.storage.home import Home
from agentd.updates.updater import BACKUP
from tests.memory.test_forgetting import tap

TEXT = 'Zoë said "quux"'
RECORD = json.dumps({"value": json.dumps({"text": TEXT})}) + "\n"


def back_up(home, content, phase="done"):
    write_atomically(home.update / "plan.json", json.dumps({"phase": phase}))
    write_atomically(records := home.update / "records", content)
    with tarfile.open(home.update / BACKUP, "w:gz") as archive:
        archive.add(records, "redis.jsonl")
    records.unlink()
    return home.update / BACKUP


def test_the_text_goes_from_each_copy_and_the_rest_stays(world):
    world = world()
    replaced, damaged = world.home.root / "replaced-1", world.home.local / "damaged-1"
    files = {
        replaced / "redis.jsonl": (RECORD + "{}\n", "{}\n"),
        replaced / "workspace/MEMORY.md": (f"Tea. {TEXT}", "Tea. [forgotten]"),
        replaced / "workspace/novel/one.md": (TEXT, TEXT),
        replaced / "history/objects/ab/cdef": (zlib.compress(TEXT.encode()), None),
        damaged / "1.aof": (RECORD, None),
        damaged / "2.aof": ("other", "other"),
    }
    for file, (before, _) in files.items():
        write_atomically(file, before)
    backup = back_up(world.home, RECORD)
    world.send(f"/forget {TEXT}")
    tap(world, "Forget")
    assert [file.read_text() if file.exists() else None for file in files] == [after for _, after in files.values()]
    assert not backup.exists()


@pytest.mark.parametrize(("content", "phase"), [("other", "done"), (RECORD, "starting")])
def test_a_backup_stays_if_it_lacks_the_text_or_its_update_is_under_way(tmp_path, content, phase):
    backup = back_up(home := Home(tmp_path), content, phase)
    copies.erase(home, Erasure(TEXT))
    assert backup.exists()
