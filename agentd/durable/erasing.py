"""Takes a text out of everything that Redis holds, and out of its log."""

import json
import re
import time
from collections.abc import Iterator
from typing import Any

from redis.exceptions import ResponseError

from agentd.durable.engine import Engine
from agentd.durable.redaction import DATA_FIELDS, FIELD_NAME, IDENTIFIER_FIELDS
from agentd.errors import UserError
from agentd.storage.erasure import Erasure

POLL_INTERVAL = 0.05
KEYS_AT_ONCE = 50
KEPT_FIELDS = IDENTIFIER_FIELDS | {"call", "cursor", "mode", "stop"}
FREE_FORM_FIELDS = DATA_FIELDS - {"value"}  # a step's value is one of the daemon's own records
QUEUES = re.compile(r"worker$|sidecar$|_kombu\.|line:|unacked")
LABELS = re.compile(r"button:|untrusted-labels$")  # the keys whose values are content even as one bare word
READ = """
local key, found = KEYS[1], {}
local kind = redis.call('TYPE', key).ok
if kind == 'string' then return {redis.call('GET', key)} end
if kind == 'hash' then return redis.call('HVALS', key) end
if kind == 'list' then return redis.call('LRANGE', key, 0, -1) end
if kind == 'set' then return redis.call('SMEMBERS', key) end
if kind == 'stream' then
  for _, entry in ipairs(redis.call('XRANGE', key, '-', '+')) do table.insert(found, entry[2][2]) end
end
return found
"""
# Replaces by value, so that whatever was written since the key was read is kept.
REPLACE = """
local call, key, new = redis.call, KEYS[1], cjson.decode(ARGV[1])
local kind = call('TYPE', key).ok
if kind == 'string' then
  local value = new[call('GET', key)]
  if value then call('SET', key, value, 'KEEPTTL') end
elseif kind == 'hash' then
  for _, field in ipairs(call('HKEYS', key)) do
    local value = new[call('HGET', key, field)]
    if value then call('HSET', key, field, value) end
  end
elseif kind == 'list' then
  for place, old in ipairs(call('LRANGE', key, 0, -1)) do
    if new[old] then call('LSET', key, place - 1, new[old]) end
  end
elseif kind == 'set' then
  for old, value in pairs(new) do
    if call('SISMEMBER', key, old) == 1 then call('SADD', key, value) call('SREM', key, old) end
  end
elseif kind == 'stream' then
  local entries, ttl = call('XRANGE', key, '-', '+'), call('PTTL', key)
  call('DEL', key)
  for _, entry in ipairs(entries) do call('XADD', key, entry[1], entry[2][1], new[entry[2][2]] or entry[2][2]) end
  if ttl > 0 then call('PEXPIRE', key, ttl) end
end
"""


def erased(erasure: Erasure, value: Any, field: str = "", is_free_form: bool = False) -> Any:
    """JSON data without the text. Identifiers stay, since other records refer to them."""
    if isinstance(value, str):
        is_identifier = field in KEPT_FIELDS and not is_free_form and " " not in value
        return value if is_identifier else erasure.text(value)
    is_free_form = is_free_form or field in FREE_FORM_FIELDS
    if isinstance(value, list):
        return [erased(erasure, item, field, is_free_form) for item in value]
    if not isinstance(value, dict):
        return value
    new = {
        name if FIELD_NAME.fullmatch(name) else erasure.text(name): erased(erasure, item, name, is_free_form)
        for name, item in value.items()
    }
    # A provider refuses its own signed copy of a reply once that has been changed.
    return new | {"native": [], "state": []} if new != value and new.get("role") == "reply" else new


def erased_json(erasure: Erasure, text: str) -> str:
    """Text that is not JSON, such as a line that a crash cut short, is erased as it stands."""
    try:
        old = json.loads(text)
    except ValueError:
        return erasure.text(text)
    new = erased(erasure, old)
    return text if new == old else json.dumps(new, ensure_ascii=False, separators=(",", ":"))


def holders(engine: Engine, erasure: Erasure, pattern: str = "*") -> Iterator[tuple[str, dict[str, str]]]:
    """Each key that holds the text, with the new value for each old one."""
    keys = [key for key in set(engine.redis.scan_iter(pattern, count=1000)) if not QUEUES.match(key)]
    for key, values in _read(engine, keys):
        # A bare word or number is a status, a time or an id.
        content = (value for value in values if LABELS.match(key) or " " in value or '"' in value)
        if changes := {old: new for old in content if (new := erased_json(erasure, old)) != old}:
            yield key, changes


def _read(engine: Engine, keys: list[str]) -> Iterator[tuple[str, list[str]]]:
    for first in range(0, len(keys), KEYS_AT_ONCE):
        pipeline, page = engine.redis.pipeline(transaction=False), keys[first : first + KEYS_AT_ONCE]
        for key in page:
            pipeline.eval(READ, 1, key)
        yield from zip(page, pipeline.execute(), strict=True)


def replace(engine: Engine, key: str, changes: dict[str, str]) -> None:
    engine.query("EVAL", REPLACE, 1, key, json.dumps(changes))


def rewrite_log(engine: Engine) -> bool:
    """Redis's log holds every old value until it is written anew. Returns False if the server does not allow it."""

    def when_idle() -> dict[str, Any]:
        while (state := engine.redis.info("persistence")).get("aof_rewrite_in_progress") or state.get(
            "aof_rewrite_scheduled"
        ):
            time.sleep(POLL_INTERVAL)
        return dict(state)

    try:
        if not when_idle().get("aof_enabled"):  # a rewrite that is under way began with the old values
            return True
        engine.redis.bgrewriteaof()
    except ResponseError as error:
        return rewrite_log(engine) if "in progress" in str(error) else False
    if when_idle()["aof_last_bgrewrite_status"] != "ok":
        raise UserError("Redis could not rewrite its log. Check that the disk has room.")
    return True
