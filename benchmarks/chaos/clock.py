"""A clock that can be set for the daemon's Redis alone, by which all runs are timed."""

import ctypes
import mmap
import os
import shlex
from pathlib import Path

from agentd.service.private_redis import program
from benchmarks import syncs


class Clock:
    def __init__(self, folder, env):
        """Puts a stand-in for `redis-server` first on the `PATH` of `env`."""
        (file := folder / "clock").write_bytes(bytes(ctypes.c_long()))
        with file.open("r+b") as opened:
            self._offset = ctypes.c_long.from_buffer(mmap.mmap(opened.fileno(), 0))
        library = syncs.library(Path(__file__).with_suffix(".c"))
        variables = [f"LD_PRELOAD={env.get('LD_PRELOAD', '')} {library}", f"CLOCK_OFFSET={file}"]
        (server := folder / "bin" / "redis-server").parent.mkdir()
        server.write_text(f'#!/bin/sh\nexec env {shlex.join([*variables, program()])} "$@"\n')
        server.chmod(0o755)
        env["PATH"] = f"{server.parent}{os.pathsep}{env['PATH']}"

    def set(self, seconds_ahead):
        self._offset.value = seconds_ahead
