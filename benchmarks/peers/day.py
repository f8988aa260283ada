"""What a day in one chat costs: every call's input and output, by Anthropic's prices and cache rules.

The gaps pass on the provider's cache clock and, through libfaketime, on the assistant's own.
"""

import random
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import syncs
from benchmarks.peers.workloads import turn
from tests.support.harness import unique
from tests.support.scripted.model import say

LIBRARY = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
WORDS = "the plan for next week needs a second look because two meetings moved and one invoice is still open".split()  # noqa: SIM905
# How many gaps there are of each length, from and to so many minutes.
PATTERNS = {
    "bursts": {(0.3, 3): 35, (70, 180): 5},
    "spread": {(0.3, 4): 10, (6, 40): 27, (65, 100): 3},
    "rare": {(0.3, 4): 2, (65, 180): 8},
}
FORWARDED = {"forward_origin": {"type": "hidden_user", "sender_user_name": "A colleague", "date": 1}}
SETTLE_SECONDS = 2.5  # for background work that came due in a gap


def cents(product, pattern, seed, days=1):
    """Of the last of so many days in the same chat."""
    assert LIBRARY, "This needs libfaketime."
    dice, passed, clock = random.Random(seed), 0, product.folder / "clock"

    def prose(least, most):
        return " ".join(dice.choices(WORDS, k=dice.randint(least, most)))

    gaps = []
    for _ in range(days):
        spans = [span for span, count in PATTERNS[pattern].items() for _ in range(count)]
        today = [round(dice.uniform(*span) * 60) for span in spans]
        dice.shuffle(today)
        gaps += today
    # A real summary is paid for, and so is carrying it.
    product.model.when(product.asks_for_summary, say(" ".join(WORDS * 10), thinking=False))
    clock.write_text("+0")
    product.env = {
        # glibc's allocator, since libfaketime cannot start under jemalloc
        "LD_PRELOAD": f"{syncs.library(Path(__file__).with_name('waits.c'))} {LIBRARY} libc.so.6",
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_NO_CACHE": "1",
    }
    product.start()
    for number, gap in enumerate(gaps):
        _await_rest(product)  # or the gap would fall inside the last turn
        if number == len(gaps) - len(today):
            earlier = len(product.model.requests)
        passed += gap
        product.model.advance(gap)
        (new := clock.with_suffix(".new")).write_text(f"+{passed}")
        new.replace(clock)
        if gap > 900:
            time.sleep(SETTLE_SECONDS)
            _await_rest(product)
        # A forwarded message is a stranger's text. After one, agentd calls the model a second time to save a note.
        fields = FORWARDED if number % 10 == 3 else {}
        steps = [product.remember(prose(10, 20))] if number % 10 == 6 else []
        for _ in range(dice.choice([0, 0, 0, 0, 1, 2, 3])):
            (file := product.workspace / f"{unique()}.txt").write_text("\n".join(prose(8, 14) for _ in range(40)))
            steps.append(product.read(file) if dice.random() < 0.7 else product.run(f"head -n 10 {file}"))
        turn(product, 1, steps, prose(5, 40), prose(20, 120), date=int(time.time()) + passed, **fields)
    time.sleep(SETTLE_SECONDS)
    assert not product.model.refused, product.model.refused[0]
    return sum(dollars(request) for request in product.model.requests[earlier:] if request.usage) * 100


def _await_rest(product):
    """Until none of its threads has wanted the CPU for a moment. That holds on a busy machine too."""
    quiet = 0
    while quiet < 4:
        time.sleep(0.03)
        with suppress(psutil.NoSuchProcess):
            threads = [psutil.Process(thread.id) for process in product.processes() for thread in process.threads()]
            is_busy = any(thread.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for thread in threads)
            quiet = 0 if is_busy else quiet + 1


def dollars(request):
    # Imported late: a library that this process has loaded would lower the PSS of a product that shares it.
    from agentd.llm import prices
    from agentd.llm.base import Usage

    usage = request.usage
    counted = Usage(
        input=usage["input_tokens"],
        output=usage["output_tokens"],
        cache_read=usage["cache_read_input_tokens"],
        cache_write=usage["cache_creation_input_tokens"],
        cache_write_1h=usage["cache_creation"]["ephemeral_1h_input_tokens"],
    )
    return prices.dollars(f"anthropic:{request.model}", counted)
