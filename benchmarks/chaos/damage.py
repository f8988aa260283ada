"""Damage to the middle of Redis's log."""

import re

from agentd.service.repair import aof

# A write to the engine's record of a run, or to one of its indexes. The group is the length of the command's name.
ENGINE_WRITE = re.compile(
    rb"\*\d+\r\n(\$\d\r\n)[A-Z]+\r\n\$\d+\r\n"
    rb"(?:(?:run|steps):|(?:due|runs[\w:-]*|line:\S+|group:\S+)\r\n(?:\$\d+\r\n[\d.]+\r\n)?\$12\r\n)([0-9a-f]{12})\r\n"
)
ENDING = re.compile(rb"ZADD\r\n\$8\r\nfinished\r\n\$\d+\r\n[\d.]+\r\n\$12\r\n([0-9a-f]{12})\r\n")


def flip_bit(home, chance):
    """Spoils one write about a run that has ended. All that was accepted can then be kept, so every promise holds."""
    for file in aof.files(home.local)[::-1]:
        log = bytearray(file.read_bytes())
        ended = set(ENDING.findall(bytes(log)))
        if writes := [write for write in ENGINE_WRITE.finditer(bytes(log)) if write[2] in ended]:
            log[chance.choice(writes).start(1)] ^= 1 << chance.randrange(8)
            file.write_bytes(log)
            return True
    return False  # the log has just been rewritten
