"""The addresses that were seen, and those that each request has followed, in Redis. Only digests are stored."""

import hashlib
import time
from collections.abc import Iterable
from itertools import islice
from typing import Literal

from agentd.durable import Engine

# Each source has its own list, so that pages cannot push out what the owner typed.
# `composed` lists hosts, not addresses: those to which a request has sent an address of its own making.
Source = Literal["owner", "page", "function", "composed"]
MAX_KEPT: dict[Source, int] = {"owner": 2000, "page": 4000, "function": 2000, "composed": 2000}
DAYS_KEPT: dict[Source, int] = {"owner": 90, "page": 14, "function": 14, "composed": 1}  # after the last addition
MAX_ADDED = 1500  # from one text
FOLLOWED_TTL = 86400

FOLLOW = """
if redis.call('SISMEMBER', KEYS[1], ARGV[1]) == 1 then return 1 end
if redis.call('SCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('SADD', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], ARGV[3])
return 1
"""


class LinkStore:
    """It writes at once, not with a step's checkpoint: every write can be repeated, and a crash gives nothing back."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def add(self, source: Source, holder: str, urls: Iterable[str]) -> None:
        if digests := dict.fromkeys(map(digest, islice(urls, MAX_ADDED)), time.time()):
            key, pipeline = f"links:{source}:{holder}", self.engine.redis.pipeline()
            pipeline.zadd(key, digests)
            pipeline.zremrangebyrank(key, 0, -MAX_KEPT[source] - 1)
            pipeline.expire(key, DAYS_KEPT[source] * 86400)
            pipeline.execute()

    def has(self, source: Source, holder: str, url: str) -> bool:
        return self.engine.query("ZSCORE", f"links:{source}:{holder}", digest(url)) is not None

    def follow(self, request: str, url: str, limit: int) -> bool:
        """Count the address against the request's limit, once. False if there is no room for it."""
        return bool(self.engine.query("EVAL", FOLLOW, 1, f"followed:{request}", digest(url), limit, FOLLOWED_TTL))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
