"""Anthropic's view of a prompt as a chain of prefixes, and the cache that it keeps of them."""

import hashlib
import json
import threading
import time
from typing import NamedTuple

from tests.support.scripted.model_request import blocks_of
from tests.support.scripted.model_steps import require, tokens

LIFETIMES = {"5m": 300, "1h": 3600}
LOOKBACK = 20
MINIMUM_TOKENS = 1024
ATTACHMENT_TOKENS = 1600
THINKING = ("thinking", "redacted_thinking")

canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode


class Prefix(NamedTuple):
    key: tuple
    tokens: int


class Prompt:
    """Tools, then system, then messages, hashed and counted block by block."""

    def __init__(self, model):
        self.scope = model  # Settings that split the cache without being part of the text.
        self.prefixes = []
        self.breakpoints = {}  # Index into `prefixes` -> TTL.
        self.tokens = 0
        self._hash = hashlib.sha256()
        self._last_cacheable = None

    @property
    def digest(self):
        return self._hash.hexdigest()

    def add(self, place, block):
        self._hash.update((place + canonical(meaning(block))).encode())
        self.tokens += block_tokens(block)
        self.prefixes.append(Prefix((self.scope, self._hash.digest()), self.tokens))
        if block.get("type") in THINKING:
            require(not block.get("cache_control"), "thinking.cache_control: Extra inputs are not permitted")
            return
        self._last_cacheable = len(self.prefixes) - 1
        for part in (*inner_blocks(block), block):
            self.mark(part.get("cache_control"))

    def mark(self, control):
        """Put a breakpoint on the last cacheable block so far."""
        if not control:
            return
        ttl = control.get("ttl", "5m")
        require(control.get("type") == "ephemeral", "cache_control.type: Input should be 'ephemeral'")
        require(ttl in LIFETIMES, "cache_control.ttl: Input should be '5m' or '1h'")
        require(
            ttl == "5m" or "5m" not in self.breakpoints.values(),
            "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block",
        )
        require(
            self.breakpoints.setdefault(self._last_cacheable, ttl) == ttl,
            "cache_control: one block cannot have two different ttl values",
        )
        require(len(self.breakpoints) <= 4, "A maximum of 4 blocks with cache_control may be provided.")


def inner_blocks(block):
    return blocks_of(block.get("content")) if block.get("type") == "tool_result" else []


def meaning(block):
    kept = {key: value for key, value in block.items() if key != "cache_control" and value is not None}
    if inner := inner_blocks(block):
        kept["content"] = [meaning(part) for part in inner]
    return kept


def block_tokens(block):
    match block.get("type"):
        case "text":
            return tokens(block["text"])
        case "thinking":
            return tokens(block["thinking"])
        case "tool_result":
            return sum(map(block_tokens, inner_blocks(block)))
        case "tool_use":
            return tokens(block["name"] + canonical(block["input"]))
        case "image_url":
            return ATTACHMENT_TOKENS
        case "image" | "document" if block["source"]["type"] != "text":
            return ATTACHMENT_TOKENS
    return tokens(canonical(meaning(block)))


class PromptCache:
    def __init__(self):
        self._entries = {}  # Prefix key -> (last use, lifetime).
        self._skipped = 0
        self._lock = threading.Lock()

    def advance(self, seconds):
        self._skipped += seconds

    def use(self, prompt):
        """Read the longest live prefix, write the breakpoints beyond it, and return the input side of the usage."""
        written = dict.fromkeys(LIFETIMES, 0)
        with self._lock:
            now = time.monotonic() + self._skipped
            read = covered = max((self._read(prompt, index, now) for index in prompt.breakpoints), default=0)
            for index, ttl in prompt.breakpoints.items():
                prefix = prompt.prefixes[index]
                if prefix.tokens >= MINIMUM_TOKENS and prefix.tokens > covered:
                    self._entries[prefix.key] = (now, LIFETIMES[ttl])
                    written[ttl] += prefix.tokens - covered
                    covered = prefix.tokens
        return input_usage(prompt.tokens - covered, read, written)

    def _read(self, prompt, index, now):
        for prefix in reversed(prompt.prefixes[max(0, index + 1 - LOOKBACK) : index + 1]):
            used, lifetime = self._entries.get(prefix.key, (now, 0))
            if now - used < lifetime:
                self._entries[prefix.key] = (now, lifetime)
                return prefix.tokens
        return 0


def input_usage(uncached, read, written):
    return {
        "input_tokens": uncached,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": sum(written.values()),
        "cache_creation": {f"ephemeral_{ttl}_input_tokens": written.get(ttl, 0) for ttl in LIFETIMES},
    }
