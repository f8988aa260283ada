"""A clock that can be set for the daemon's Redis alone, by which all runs are timed. It needs libfaketime."""

import os
import shlex
from pathlib import Path

from agentd.service.private_redis import program
from agentd.storage.files import write_atomically

LIBRARY = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


class Clock:
    def __init__(self, folder, env):
        """Puts a stand-in for `redis-server` first on the `PATH` of `env`."""
        self.file = folder / "clock"
        self.set(0)
        if LIBRARY:
            variables = [
                # With glibc's allocator, since libfaketime cannot start under jemalloc.
                f"LD_PRELOAD={env.get('LD_PRELOAD', '')} {LIBRARY} libc.so.6",
                f"FAKETIME_TIMESTAMP_FILE={self.file}",
                "FAKETIME_NO_CACHE=1",
                "FAKETIME_DONT_FAKE_MONOTONIC=1",
            ]
            (server := folder / "bin" / "redis-server").parent.mkdir()
            server.write_text(f'#!/bin/sh\nexec env {shlex.join([*variables, program()])} "$@"\n')
            server.chmod(0o755)
            env["PATH"] = f"{server.parent}{os.pathsep}{env['PATH']}"

    def set(self, seconds_ahead):
        write_atomically(self.file, f"+{seconds_ahead}\n")
