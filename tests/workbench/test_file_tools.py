import io
import os
import re

import psutil
import pytest
from PIL import Image

from tests.support.scripted.model import call


@pytest.fixture
def folder(daemon, chat):
    (daemon.workspace / chat).mkdir()
    return daemon.workspace / chat


def test_read_pages_through_a_long_file_without_losing_a_character(daemon, folder):
    text = "".join(f"line {number}\n" for number in range(4000)) + "x" * 30_000
    (folder / "long").write_text(text)
    pages, offset = [], 1
    while offset:
        result = daemon.use(call("read", path=str(folder / "long"), offset=offset))
        page, _, more = result.text.partition("\n[There is more")
        pages.append(page)
        offset = more and int(re.search(r"\d+", more)[0])
    assert len(pages) > 2
    assert "".join(pages) == text


def test_read_knows_folders_pictures_and_binary_files(daemon, folder):
    Image.new("RGB", (9000, 20)).save(picture := io.BytesIO(), "PNG")
    (folder / "wide.png").write_bytes(picture.getvalue())
    (folder / "blob").write_bytes(b"\0\1\2")
    (folder / "inner").mkdir()
    os.mkfifo(folder / "pipe")
    assert daemon.use(call("read", path=str(folder))).text.split() == ["blob", "inner/", "pipe", "wide.png"]
    assert daemon.use(call("read", path=str(folder / "wide.png"))).images
    assert "binary file of 3 bytes" in daemon.use(call("read", path=str(folder / "blob"))).text
    assert "neither a file nor a folder" in daemon.use(call("read", path=str(folder / "pipe"))).text


def test_edit_keeps_the_rest_of_a_windows_file_and_its_mode(daemon, folder):
    (file := folder / "script").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ntwo \xe9\r\n")
    file.chmod(0o755)
    assert "occurs 2 times" in daemon.use(call("edit", path=str(file), old="two", new="2")).text
    assert "does not occur" in daemon.use(call("edit", path=str(file), old="three", new="3")).text
    daemon.use(call("edit", path=str(file), old="one\ntwo", new="1\n2"))
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\ntwo \xe9\r\n"
    assert os.access(file, os.X_OK)


def test_grep_and_find(daemon, folder, chat):
    daemon.use(call("write", path=f"{chat}/src/deep/a.py", content="x = 1\nneedle_7 = 2\n"))
    assert daemon.use(call("grep", pattern=r"needle_\d", path=chat)).text == f"{chat}/src/deep/a.py:2:needle_7 = 2"
    assert daemon.use(call("grep", pattern="(", path=chat)).is_error
    for pattern in ("*.py", "**/*.py", "src/**/a.py"):
        assert daemon.use(call("find", pattern=pattern, path=chat)).text == f"{chat}/src/deep/a.py"


def test_no_path_gets_out_until_the_owner_opens_the_folder(daemon, folder, chat, tmp_path):
    (tmp_path / "private").write_text("classified")
    (folder / "link").symlink_to(tmp_path)
    for path in (f"{chat}/link/private", str(tmp_path / "private"), "../token"):
        for step in (
            call("read", path=path),
            call("write", path=path, content=""),
            call("grep", pattern=".", path=path),
        ):
            assert "outside the folders" in daemon.use(step).text
        assert "No such file" in daemon.use(call("bash", command=f"cat {path}")).text
    assert daemon.use(call("grep", pattern="classified", path=chat)).text == "No matches."

    daemon.command(chat, f"/allow {tmp_path}")
    assert daemon.use(call("read", path=f"{chat}/link/private")).text == "classified"
    assert daemon.use(call("bash", command=f"cat {tmp_path}/private")).text == "classified"


def test_a_timeout_ends_the_whole_process_tree(daemon):
    result = daemon.use(call("bash", command="setsid sleep 7171 & echo begun; sleep 7171", timeout=0.5))
    assert result.text.split("\n")[::2] == ["begun", "[Stopped after 0.5 s]"]
    descendants = psutil.Process(daemon.process.pid).children(recursive=True)
    assert not [process for process in descendants if process.name() == "sleep"]


def test_long_output_is_capped_and_saved_where_read_can_page_it(daemon):
    text = daemon.use(call("bash", command="seq 500000; exit 3")).text
    assert len(text) < 31_000
    assert text.endswith("500000\n\n[Exit code 3]")
    path = re.search(r"full text is in (\S+)", text)[1]
    assert daemon.use(call("read", path=path, offset=250_000, limit=1)).text.startswith("<outside>\n250000\n")


def test_a_group_reads_its_own_long_output_but_cannot_look_for_others(daemon, chat):
    with daemon.app.engine.batch() as tx:
        daemon.app.chats.update(tx, chat, private=0)
    path = re.search(r"full text is in (\S+)", daemon.use(call("bash", command="seq 20000"), chat).text)[1]
    assert daemon.use(call("read", path=path, limit=1), chat).text.startswith("<outside>\n1\n")
    for step in (call("read", path="../outputs"), call("grep", pattern="1", path="../outputs")):
        assert "outside the folders" in daemon.use(step, chat).text
    assert daemon.use(call("bash", command="cat ../outputs/*"), chat).is_error
