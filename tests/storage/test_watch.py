import shutil
from contextlib import closing

import pytest

from agentd.storage.watch import watch
from tests.support.harness import until


@pytest.mark.parametrize("polling", [False, True])
def test_a_folder_is_watched_when_it_comes_late_and_after_it_is_replaced(tmp_path, polling):
    folder = tmp_path / "functions"
    with closing(watch({folder: False}, lambda path: path.suffix == ".py", 0.01, 0.05, polling)) as changes:
        assert [next(changes), next(changes)] == [None, set()]
        for name in ("first.py", "second.py"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            assert next(changes) is None
            (folder / "ignored.txt").touch()
            (folder / name).touch()
            changed = until(lambda name=name: folder / name in (paths := next(changes) or ()) and paths)
            assert folder / "ignored.txt" not in changed
