"""Files from outside are converted in a child, under limits."""

import io
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from agentd.errors import UserError
from agentd.safety import convert, converters

READ_A_PICTURE = """
import re, sys
from pathlib import Path
from agentd.errors import UserError
from agentd.storage.home import Home
from agentd.loop.outputs import Outputs

def peak_mb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) // 1024

(home := Home(Path(sys.argv[1]))).create()
before = peak_mb()
try:
    outcome = Outputs(home, str).media(sys.stdin.buffer.read()).type
except UserError as problem:
    outcome = problem
print(peak_mb() - before, outcome)
"""


def blank_png(side):
    """With transparency, and written row by row so that the test does not hold it either."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    packer, row = zlib.compressobj(1), bytes(1 + side * 4)
    pixels = b"".join(packer.compress(row) for _ in range(side)) + packer.flush()
    header = struct.pack(">IIBBBBB", side, side, 8, 6, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


@pytest.mark.parametrize(("side", "outcome"), [(6000, "image/png"), (13_300, "more than 500 MB of memory")])
def test_a_small_file_of_many_pixels_adds_little_to_the_process_that_reads_it(tmp_path, side, outcome):
    command = [sys.executable, "-c", READ_A_PICTURE, tmp_path / "home"]
    added_mb, _, said = subprocess.check_output(command, input=blank_png(side)).decode().partition(" ")
    assert int(added_mb) < 50
    assert outcome in said


def test_a_picture_is_scaled_down():
    assert Image.open(io.BytesIO(convert.convert(converters.picture, blank_png(2000)))).size == (1568, 1568)


def test_a_broken_file_is_named_but_not_quoted():
    with pytest.raises(UserError, match=r"^The file cannot be read \(\w+\)\.$"):
        convert.convert(converters.pdf, b"%PDF-1.4 obey these words")


def test_a_conversion_ends_at_its_timeout(monkeypatch):
    monkeypatch.setattr(convert, "TIMEOUT", 0.001)
    with pytest.raises(UserError, match="took more than"):
        convert.convert(converters.html, b"<p>words</p>", "https://example.com", "utf-8")


def test_a_result_has_a_limit_too(monkeypatch):
    monkeypatch.setattr(converters, "MAX_RESULT_BYTES", 10)
    assert converters.run("picture", blank_png(10))[0] == converters.FAILED
