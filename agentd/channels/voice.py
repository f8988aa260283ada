"""Transcribes voice notes, in a process of its own so that the model's memory is given back."""

import io
import re
import sys
import threading
from importlib.util import find_spec

from agentd.errors import UserError
from agentd.safety.child_process import run_python
from agentd.safety.converters import limit_memory
from agentd.strings import last_line

MAX_MINUTES = 15
MAX_MEMORY_MB = 6000  # a small file can decode to many hours of sound
_one_at_a_time = threading.Lock()


def transcribe(model: str, audio: bytes) -> str:
    if not find_spec("faster_whisper"):
        raise UserError("Voice notes need agentd's `voice` extra, which is not installed. Please type the message.")
    too_slow = f"Transcribing it took more than {MAX_MINUTES} minutes."
    with _one_at_a_time:
        done = run_python(["-m", __name__, model, str(MAX_MEMORY_MB)], audio, MAX_MINUTES * 60, too_slow)
    if done.returncode < 0 or re.search(rb"MemoryError|bad_alloc|[Cc]annot allocate memory", done.stderr):
        raise UserError(f"Transcribing it ran out of memory (the limit is {MAX_MEMORY_MB} MB). Send a shorter note.")
    if done.returncode:
        cause = last_line(done.stderr.decode(errors="replace"))
        raise UserError(f"Transcribing it failed: {cause}")
    if not (text := done.stdout.decode().strip()):
        raise UserError("I heard no words in it.")
    return text


if __name__ == "__main__":
    limit_memory(int(sys.argv[2]))
    from faster_whisper import WhisperModel

    whisper = WhisperModel(sys.argv[1], device="cpu", compute_type="int8")
    segments, _ = whisper.transcribe(io.BytesIO(sys.stdin.buffer.read()), vad_filter=True)
    sys.stdout.buffer.write("".join(segment.text for segment in segments).encode())
