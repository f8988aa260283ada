"""Which of a channel's conversations are read back after an outage, and from when, by the platform's clock."""

from agentd.durable import Engine

MAX_KNOWN = 30  # chats, and as many threads
FALLBACK_SECONDS = 3600


class HistoryStore:
    def __init__(self, engine: Engine, channel: str) -> None:
        self.engine = engine
        self._until, self._chats, self._threads = (f"{channel}:{key}" for key in ("read-until", "chats", "threads"))

    def start(self, now: float) -> None:
        """What was written before the first connection is never read."""
        self.engine.query("SET", self._until, now, "NX")

    def read_until(self, now: float) -> float:
        """A time in the future came from a clock that was ahead. The true one is unknown, so an hour is read."""
        stored = float(self.engine.query("GET", self._until))
        return stored if stored <= now else now - FALLBACK_SECONDS

    def set_read_until(self, at: float) -> None:
        self.engine.query("SET", self._until, at)

    def addresses(self) -> set[str]:
        chats, threads = (self.engine.query("ZRANGE", key, 0, -1) for key in (self._chats, self._threads))
        return {*chats, *threads}

    def add(self, address: str, at: float) -> None:
        """Threads have a limit of their own, so that they cannot push out the chat that they are in."""
        channel, _, thread = address.partition(":")
        entries = {self._chats: channel, self._threads: address} if thread else {self._chats: channel}
        with self.engine.batch() as tx:
            for key, member in entries.items():
                tx.redis("ZADD", key, at, member)
                tx.redis("ZREMRANGEBYRANK", key, 0, -MAX_KNOWN - 1)
