"""Redis as plain values, which any version of Redis or Valkey takes back. Its own dumps load only into newer ones."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal

from pydantic import BaseModel
from redis import Redis

from agentd.service.migrations import RESTORING
from agentd.storage.home import FORMAT
from agentd.storage.migrations import PROGRESS

# One script, so that it sees one moment. It leaves out what only describes running processes.
SNAPSHOT = """
local READ = {string = {'GET'}, hash = {'HGETALL'}, set = {'SMEMBERS'}, list = {'LRANGE', 0, -1},
  zset = {'ZRANGE', 0, -1, 'WITHSCORES'}, stream = {'XRANGE', '-', '+'}}
local TRANSIENT = {format = true, worker = true, sidecar = true, alive = true, attempt = true, listener = true}
local time = redis.call('TIME')
local lines = {string.format('%d.%06d', time[1], time[2])}
for _, key in ipairs(redis.call('KEYS', '*')) do
  if not TRANSIENT[key:match('^[^:]*')] and key:sub(1, 6) ~= '_kombu' then
    local type = redis.call('TYPE', key).ok
    local value = READ[type] and redis.call(READ[type][1], key, unpack(READ[type], 2))
    if type == 'string' then value = {value} end
    if type == 'stream' and #value == 0 then
      local info = redis.call('XINFO', 'STREAM', key)
      for at = 1, #info, 2 do
        if info[at] == 'last-generated-id' and info[at + 1] ~= '0-0' then value = {info[at + 1]} end
      end
    end
    if value and #value > 0 then
      lines[#lines + 1] = cjson.encode({key = key, type = type, ttl = redis.call('PTTL', key), items = value})
    end
  end
end
return lines
"""
COMMANDS_AT_ONCE = 2000


class Record(BaseModel, frozen=True):
    key: str
    type: Literal["string", "hash", "set", "list", "zset", "stream"]
    ttl: float  # in milliseconds; negative for none
    items: list[str] | list[tuple[str, list[str]]]  # for an empty stream, the last id that it gave out

    def commands(self) -> Iterator[tuple[Any, ...]]:
        if self.type == "stream" and isinstance(self.items[0], str):
            yield "XADD", self.key, "MAXLEN", 0, self.items[0], "event", ""  # so that new ids go on from there
        elif self.type == "stream":
            yield from (("XADD", self.key, entry[0], *entry[1]) for entry in self.items)
        elif self.type == "zset":
            yield "ZADD", self.key, *reversed(self.items)  # each score then stands before its member
        else:
            yield {"string": "SET", "hash": "HSET", "set": "SADD", "list": "RPUSH"}[self.type], self.key, *self.items
        if self.ttl >= 0:
            yield "PEXPIRE", self.key, int(self.ttl) + 1


def snapshot(redis: Redis) -> tuple[float, list[str]]:
    """The time, and a line for each key."""
    reply: Any = redis.eval(SNAPSHOT, 0)
    return float(reply[0]), reply[1:]


def has_data(lines: Iterable[str]) -> bool:
    """Whether a snapshot holds more than every new store does."""
    return any(json.loads(line)["key"] != PROGRESS for line in lines)


def begin_restore(redis: Redis) -> None:
    """Empty Redis, and mark it so that no daemon starts on half a restore."""
    with redis.pipeline() as together:
        together.flushdb()
        together.set("format", RESTORING)
        together.execute()


def finish_restore(redis: Redis) -> None:
    redis.set("format", FORMAT)


def feed_cursors(lines: Iterable[str]) -> dict[str, str]:
    """The last id in each conversation's feed, from the lines of a snapshot."""
    cursors = {}
    for record in (Record.model_validate_json(line) for line in lines if '"type":"stream"' in line):
        if record.key.startswith("feed:"):
            last = record.items[-1]
            cursors[record.key.removeprefix("feed:")] = last if isinstance(last, str) else last[0]
    return cursors


def load(redis: Redis, records: Iterable[Record]) -> None:
    commands = (command for record in records for command in record.commands())
    while some := list(islice(commands, COMMANDS_AT_ONCE)):
        pipeline: Any = redis.pipeline()
        for command in some:
            pipeline.execute_command(*command)
        pipeline.execute()


def without_thinking(record: Record) -> Record:
    """Claude's thinking is signed together with the prompt before it, so it is refused once a path there changes."""
    if not record.key.startswith("transcript:"):
        return record
    entries = (json.loads(str(row)) for row in record.items)
    rows = [json.dumps(entry | {"native": []} if "native" in entry else entry, ensure_ascii=False) for entry in entries]
    return record.model_copy(update={"items": rows})


def relocate(text: str, old: str, new: str) -> str:
    """JSON whose paths lead into the new home, so that attachments and saved outputs are found there."""
    if old == new:
        return text
    text = json.dumps(json.loads(text), ensure_ascii=False)
    for depth in (2, 1):  # a record's values are often JSON themselves
        before, after = f"{old}/", f"{new}/"
        for _ in range(depth):
            before, after = (json.dumps(path, ensure_ascii=False)[1:-1] for path in (before, after))
        if before in text:
            return text.replace(before, after)
    return text
