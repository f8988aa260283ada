"""The same work for every assistant, from a Telegram message in to the reply out."""

import json
import random
import statistics
import time
from itertools import pairwise

from tests.support.harness import unique
from tests.support.scripted.model import say

IDLE_SECONDS = 30
WORDS = "the plan for next week needs a second look because two meetings moved and one invoice is still open".split()  # noqa: SIM905


def begin(product, chat, steps=(), text="", answer="", delay=0):
    marker = unique("m").replace("-", "")
    steps = [*steps, say(f"{answer} {marker}".strip(), thinking=False)]
    product.model.script(marker, *(step.but(delay=delay) for step in steps))
    return marker, product.telegram.write(chat, f"{text} {marker}".strip())


def turn(product, chat, *arguments, **options):
    """Its seconds, and its requests to the model."""
    marker, update = begin(product, chat, *arguments, **options)
    seconds = product.telegram.heard(chat, marker, timeout=120).at - update.at
    time.sleep(0.3)  # for whatever a product does after its reply
    return seconds, product.model.seen(marker)


def reads(product, count):
    files = [product.workspace / f"{unique()}.txt" for _ in range(count)]
    for file in files:
        file.write_text(f"The contents of {file.name}\n" * 20)
    return [product.read(file) for file in files]


def speed(product):
    figures, starts = {}, []
    for _ in range(4):  # the first also makes the home, so it is left out
        product.stop()
        started = time.perf_counter()
        product.start()
        marker, _ = begin(product, 1)
        starts.append(product.telegram.heard(1, marker, timeout=120).at - started)
        time.sleep(1)
    figures["Start to first reply, ms"] = statistics.median(starts[1:]) * 1000

    time.sleep(5)
    calls, cpu = len(product.model.requests), _cpu(product)
    time.sleep(IDLE_SECONDS)
    figures["Idle CPU, %"] = (_cpu(product) - cpu) / IDLE_SECONDS * 100
    figures["Idle model calls"] = len(product.model.requests) - calls
    figures["Idle PSS, MiB"] = sum(process.memory_full_info().pss for process in product.processes()) / 2**20

    new = [turn(product, chat) for chat in range(2, 22)]
    figures["One-step turn in a new chat, ms"] = statistics.median(seconds for seconds, _ in new) * 1000
    request = new[0][1][0]
    tools = json.dumps(request.body["tools"], separators=(",", ":"))
    figures["System prompt and tools, characters"] = len(request.system) + len(tools)

    gaps = []
    for chat in range(22, 25):
        requests = turn(product, chat, reads(product, 20))[1]
        assert all("The contents of" in request.last for request in requests[1:]), requests[-1].last
        gaps += [later.received - earlier.answered for earlier, later in pairwise(requests)]
    figures["Tool step, ms"] = statistics.median(gaps) * 1000

    steps = reads(product, 2)
    crowd = {chat: begin(product, chat, steps, delay=1) for chat in range(31, 81)}
    last = max(product.telegram.heard(chat, marker, timeout=300).at for chat, (marker, _) in crowd.items())
    figures["50 chats at once, ms above the ideal"] = (last - crowd[31][1].at - 3) * 1000

    time.sleep(3)
    long = [turn(product, 25)[0] for _ in range(220)]
    figures["One-step turn after 200 turns, ms"] = statistics.median(long[200:]) * 1000
    return figures


def _cpu(product):
    return sum(sum(process.cpu_times()[:4]) for process in product.processes())


def day(product, seed):
    """60 turns in one chat. The gaps pass on the provider's cache clock only, so no product's own timers fire."""
    dice = random.Random(seed)

    def prose(least, most):
        return " ".join(dice.choices(WORDS, k=dice.randint(least, most)))

    gaps = [dice.uniform(20, 240) for _ in range(33)] + [dice.uniform(360, 2400) for _ in range(24)]
    gaps += [dice.uniform(4000, 9000) for _ in range(3)]
    dice.shuffle(gaps)
    product.start()
    for number, gap in enumerate(gaps):
        product.model.advance(gap)
        if number % 12 == 6:
            (memory := product.workspace / product.memory_file).parent.mkdir(exist_ok=True)
            with memory.open("a") as file:
                file.write(f"- {prose(10, 20)}\n")
        steps = []
        for _ in range(dice.choice([0, 0, 0, 0, 1, 2, 3])):
            (file := product.workspace / f"{unique()}.txt").write_text("\n".join(prose(8, 14) for _ in range(40)))
            steps.append(product.read(file) if dice.random() < 0.7 else product.run(f"head -n 10 {file}"))
        turn(product, 1, steps, prose(5, 40), prose(20, 120))
    time.sleep(3)
    assert not product.model.refused, product.model.refused[0]
    return sum(_input_dollars(request) for request in product.model.requests if request.usage)


def _input_dollars(request):
    # Imported late: a library that this process has loaded would lower the PSS of a product that shares it.
    from agentd.llm import prices
    from agentd.llm.base import Usage

    usage = request.usage
    for_an_hour = usage["cache_creation"]["ephemeral_1h_input_tokens"]
    read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
    return prices.dollars(f"anthropic:{request.model}", Usage(usage["input_tokens"], read, written, for_an_hour))
