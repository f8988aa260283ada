"""What the trust rules cost in an ordinary week: the owner's taps, and the model calls on the clean view."""

import tempfile
from pathlib import Path

import pytest

from benchmarks.measure import report
from tests.support.harness import unique
from tests.support.scripted.model import ScriptedModel
from tests.support.week import Week
from tests.support.world import World, bare_redis, is_clean_view


def tokens(requests, *kinds):
    return sum(request.usage.get(kind) or 0 for request in requests for kind in kinds)


def live(redis, folder, compact_every):
    with ScriptedModel(key=unique("key")) as model, pytest.MonkeyPatch.context() as patch:
        for name, value in {**model.environment, "NO_PROXY": "127.0.0.1"}.items():
            patch.setenv(name, value)
        with Week(lambda **options: World(redis, folder, model, **options), folder, patch, compact_every) as week:
            tally = week.live()
    assert not tally.undone, tally.undone
    print(f"\n{tally.requests} requests, {tally.unattended_runs} unattended runs, {tally.compactions} compactions")
    report("Taps", len(tally.taps), "", at_most=5)
    print("".join(f"    {text}\n" for text in tally.taps), end="")
    report("Taps for unattended runs", tally.unattended_taps, "", at_most=0)
    clean = list(filter(is_clean_view, model.requests))
    for name, requests in {"All model calls": model.requests, "Of these, on the clean view": clean}.items():
        report(name, len(requests), "calls")
        report("    input read from the cache", tokens(requests, "cache_read_input_tokens"), "tokens")
        report("    other input", tokens(requests, "input_tokens", "cache_creation_input_tokens"), "tokens")
        report("    output", tokens(requests, "output_tokens"), "tokens")


def main():
    with tempfile.TemporaryDirectory() as name, bare_redis(folder := Path(name)) as redis:
        for compact_every in (0, 2):
            live(redis, folder, compact_every)


if __name__ == "__main__":
    main()
