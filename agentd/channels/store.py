"""The Redis keys that all channels share."""

import time
from collections.abc import Iterable

from agentd.channels.adapter import Message
from agentd.channels.models import Access, GroupMode, Pairing, group_of
from agentd.durable import Batch, Engine, Verbatim

BUTTON_TTL = 90 * 86400
MAX_KNOWN = 30  # chats, and as many threads
FALLBACK_SECONDS = 3600
# Sets a listener's holder and error, unless another gateway has become the holder since it was read.
SWAP_LISTENER = """
if (redis.call('HGET', KEYS[1], 'holder') or '') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'holder', ARGV[2], 'trouble', ARGV[3])
return 1
"""


class ChannelStore:
    def __init__(self, engine: Engine, configured_owners: Iterable[str] = ()) -> None:
        self.engine = engine
        self.query = engine.query
        self.configured_owners = frozenset(configured_owners)  # accounts that the settings name

    def access(self, account: str, route: str) -> Access:
        reads = self.engine.redis.pipeline(transaction=False)
        reads.hexists("owners", account)
        reads.hget("groups", group_of(route))
        reads.hget("attached", route)
        is_paired, group, attached = reads.execute()
        return Access(is_paired or account in self.configured_owners, group, attached or route)

    def attach(self, tx: Batch, route: str, conversation: str) -> None:
        tx.redis("HSET", "attached", route, conversation)

    # Accounts

    def owners(self) -> dict[str, str]:
        """Names by account."""
        configured = dict.fromkeys(sorted(self.configured_owners), "(in the settings)")
        return configured | dict(self.query("HGETALL", "owners"))

    def add_owner(self, tx: Batch, account: str, name: str) -> None:
        tx.redis("HSET", "owners", account, name)

    def remove_owner(self, tx: Batch, account: str) -> None:
        tx.redis("HDEL", "owners", account)

    def account_of(self, route: str) -> str | None:
        """Whose private chat this is."""
        account: str | None = self.query("HGET", "account-of", group_of(route))
        return account

    def set_account(self, tx: Batch, route: str, account: str) -> None:
        tx.redis("HSET", "account-of", group_of(route), account)

    def private_chats(self) -> dict[str, str]:
        """Accounts by route."""
        return dict(self.query("HGETALL", "account-of"))

    def pairings(self) -> dict[str, Pairing]:
        """By code. Expired ones are deleted."""
        stored = {code: Pairing.model_validate_json(text) for code, text in self.query("HGETALL", "pairings").items()}
        if expired := [code for code, pairing in stored.items() if pairing.expires < time.time()]:
            self.query("HDEL", "pairings", *expired)
        return {code: pairing for code, pairing in stored.items() if code not in expired}

    def add_pairing(self, tx: Batch, code: str, pairing: Pairing) -> None:
        tx.redis("HSET", "pairings", code, tx.encode(pairing))

    def remove_pairing(self, tx: Batch, code: str) -> None:
        tx.redis("HDEL", "pairings", code)

    def clear_pairings(self, tx: Batch) -> None:
        tx.redis("DEL", "pairings")

    # Groups

    def groups(self) -> dict[str, GroupMode]:
        """Those that are allowed."""
        return dict(self.query("HGETALL", "groups"))

    def set_group_mode(self, tx: Batch, group: str, mode: GroupMode | None) -> None:
        if mode:
            tx.redis("HSET", "groups", group, mode)
        else:
            tx.redis("HDEL", "groups", group)

    def group_of_conversation(self, conversation: str) -> str | None:
        group: str | None = self.query("HGET", "group-of", conversation)
        return group

    def conversations_in(self, group: str) -> list[str]:
        return [conversation for conversation, other in self.query("HGETALL", "group-of").items() if other == group]

    def add_to_group(self, conversation: str, route: str) -> None:
        """Not in a batch, because a command in the same message reads it."""
        self.query("HSETNX", "group-of", conversation, group_of(route))

    def move_to_group(self, tx: Batch, conversation: str, group: str) -> None:
        tx.redis("HSET", "group-of", conversation, group)

    # Messages that wait for their files or their other pieces

    def queue_of(self, route: str, user: str) -> str:
        return f"arriving:{route}:{user}"

    def has_queued(self, queue: str) -> bool:
        return bool(self.query("EXISTS", queue))

    def enqueue(self, tx: Batch, queue: str, message: Message) -> None:
        tx.redis("RPUSH", queue, tx.encode(message))

    def queued(self, queue: str) -> list[str]:
        """Each `Message` as JSON, which is already redacted."""
        return [Verbatim(text) for text in self.query("LRANGE", queue, 0, -1)]

    def dequeue(self, tx: Batch, queue: str, count: int) -> None:
        tx.redis("LTRIM", queue, count, -1)

    # Previews that have neither become a reply nor been deleted

    def add_preview(self, tx: Batch, route: str, id: str) -> None:
        tx.redis("SADD", "previews", f"{route} {id}")

    def has_preview(self, route: str, id: str) -> bool:
        return bool(self.query("SISMEMBER", "previews", f"{route} {id}"))

    def remove_preview(self, tx: Batch, route: str, id: str) -> None:
        tx.redis("SREM", "previews", f"{route} {id}")

    # Listeners

    def listener(self, channel: str) -> tuple[str, str]:
        """The gateway that receives from a channel, and the error that keeps it from doing so. Either may be empty."""
        gateway, error = self.query("HMGET", f"listener:{channel}", "holder", "trouble")
        return gateway or "", error or ""

    def swap_listener(self, channel: str, expected: str, gateway: str, error: str) -> bool:
        return bool(self.query("EVAL", SWAP_LISTENER, 1, f"listener:{channel}", expected, gateway, error))


class ButtonStore:
    """The commands of buttons that do not fit in a button's data."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def get(self, data: str) -> str:
        """Empty once it has expired."""
        return str(self.engine.query("GET", f"button:{data}") or "")

    def put(self, data: str, command: str) -> None:
        self.engine.query("SET", f"button:{data}", command, "EX", BUTTON_TTL)


class HistoryStore:
    """Which of a channel's conversations are read back after an outage, and from when, by the platform's clock."""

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
