"""Which files came from outside: those last changed while a command or a function was using the network.

Keeping the times, not the names, needs no walk through the open folders, and a file keeps its mark when it is moved.
"""

from pathlib import Path

from agentd.durable import Engine
from agentd.safety.access import Access

PIECE = 60  # seconds: a long span is stored in pieces, so that a look-up reads only its neighbours
LAG = 0.01  # the clock that stamps files runs a tick behind
PIECES_KEPT = 10_000
# Apart, so that a function that polls every minute does not push out what commands fetched.
COMMANDS, FUNCTIONS = "downloads:commands", "downloads:functions"


class Downloads:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def mark(self, access: Access, start: float, end: float) -> None:
        """Marking again from the same start moves the end."""
        key, start = FUNCTIONS if access.function else COMMANDS, start - LAG
        pieces = [start + PIECE * number for number in range(int((end - start) // PIECE) + 1)]
        pipeline = self.engine.redis.pipeline(transaction=False)
        pipeline.zadd(key, {repr(piece): min(piece + PIECE, end) for piece in pieces})
        pipeline.zremrangebyrank(key, 0, -PIECES_KEPT - 1)
        pipeline.execute()

    def holds(self, path: Path) -> bool:
        if not path.is_file():
            return False
        status, pipeline = path.stat(), self.engine.redis.pipeline(transaction=False)
        # Unpacking an archive sets the first time back, and moving a file sets the second.
        searches = [(key, at) for key in (COMMANDS, FUNCTIONS) for at in {status.st_mtime, status.st_ctime}]
        for key, at in searches:
            pipeline.zrangebyscore(key, at, at + PIECE)
        found = zip(searches, pipeline.execute(), strict=True)
        return any(float(start) <= at for (_, at), starts in found for start in starts)
