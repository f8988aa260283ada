"""The same work for every assistant, from a Telegram message in to the reply out. Each yields names and figures."""

import json
import statistics
import threading
import time
from itertools import pairwise

from tests.support.harness import unique, until
from tests.support.scripted.model import say

IDLE_SECONDS = 20
CROWD = range(31, 81)


def begin(product, chat, steps=(), text="", answer="", delay=0, **fields):
    marker = unique("m").replace("-", "")
    steps = [*steps, say(f"{answer} {marker}".strip(), thinking=False)]
    product.model.script(marker, *(step.but(delay=delay) for step in steps))
    return marker, product.telegram.write(chat, f"{text} {marker}".strip(), **fields)


def turn(product, chat, *arguments, **options):
    """Its seconds without the product's own wait, and its requests to the model."""
    marker, update = begin(product, chat, *arguments, **options)
    seconds = product.telegram.heard(chat, marker, timeout=120).at - update.at - product.wait
    time.sleep(0.2)  # for whatever a product does after its reply
    return seconds, product.model.seen(marker)


def reads(product, count):
    files = [product.workspace / f"{unique()}.txt" for _ in range(count)]
    for file in files:
        file.write_text(f"The contents of {file.name}\n" * 20)
    return [product.read(file) for file in files]


def prompt(product):
    for chat, name in enumerate(("a new home", "with browser, mail and calendar on"), 1):
        product.start()
        request = turn(product, chat)[1][0]
        tools = json.dumps(request.body["tools"], separators=(",", ":"))
        yield f"Prompt and tools, {name}, characters", len(request.system) + len(tools)
        product.stop()
        product.turn_on_more()


def start(product):
    times = []
    for _ in range(4):  # the first also makes the home, so it is left out
        product.stop()
        started = time.perf_counter()
        product.start()
        marker, _ = begin(product, 1)
        times.append(product.telegram.heard(1, marker, timeout=120).at - started - product.wait)
        time.sleep(0.5)
    yield "Start to first reply, ms", _median_ms(times[1:])


def turns(product):
    product.start()
    turn(product, 1)
    time.sleep(1)  # for whatever it loads after starting
    yield "Turn, ms", _median_ms(turn(product, chat)[0] for chat in range(2, 17))
    yield "Tool step, ms", _step_ms(product, 17, reads(product, 40), "The contents of")


def speed(product):
    yield from turns(product)
    steps = reads(product, 2)
    crowd = {chat: begin(product, chat, steps, delay=1) for chat in CROWD}
    last = max(product.telegram.heard(chat, marker, timeout=300).at for chat, (marker, _) in crowd.items())
    yield "50 chats, time above the ideal, ms", (last - crowd[CROWD[0]][1].at - 3 - product.wait) * 1000


def details(product):
    product.start()
    turn(product, 1, [product.run("true")])
    yield "First streamed word, ms", _median_ms(_first_word(product, chat) for chat in range(2, 9))
    commands = [product.run(f"echo $((6 * 7)) {number}") for number in range(15)]
    yield "Command step, which only agentd sandboxes, ms", _step_ms(product, 9, commands, "42 ")


def _first_word(product, chat):
    """The model writes the start of its answer at once, and the rest only after Telegram has been sent that."""
    marker, word, gate = unique("m").replace("-", ""), unique("w").replace("-", ""), threading.Event()
    product.model.script(marker, say(f"{word} {'and so on ' * 8}{marker}", thinking=False, deltas=2, gate=gate))
    update = product.telegram.write(chat, marker)
    shown = until(lambda: [call for call in product.telegram.calls if word in str(call.fields)])[0]
    gate.set()
    product.telegram.heard(chat, marker)
    time.sleep(0.2)
    return shown.at - update.at - product.wait


def _step_ms(product, chat, steps, expected):
    """The gap between two requests to the model."""
    requests = turn(product, chat, steps)[1]
    assert len(requests) > len(steps) and all(expected in request.last for request in requests[1:]), requests[-1].last
    return _median_ms(later.received - earlier.answered for earlier, later in pairwise(requests))


def long_chat(product):
    product.start()
    yield "Turn after 200 turns, ms", _median_ms([turn(product, 1)[0] for _ in range(220)][200:])


def idle(product):
    product.start()
    turn(product, 1)
    time.sleep(5)
    calls, cpu = len(product.model.requests), _cpu(product)
    time.sleep(IDLE_SECONDS)
    cpu, calls = _cpu(product) - cpu, len(product.model.requests) - calls
    yield "Idle PSS after one reply, MiB", _pss(product)
    yield "Idle CPU, %", cpu / IDLE_SECONDS * 100
    yield "Idle model calls", calls


def used(product):
    """Fifty chats take 40 turns each, ten of them at a time. Every tenth turn reads a file."""
    product.model.keep = False
    product.start()
    for number in range(200):
        steps = reads(product, number % 10 == 0)
        chats = CROWD[number // 40 :: 5]
        for chat, (marker, _) in {chat: begin(product, chat, steps) for chat in chats}.items():
            product.telegram.heard(chat, marker, timeout=120)
    time.sleep(IDLE_SECONDS)
    yield "Idle PSS after 2,000 turns, MiB", _pss(product)


def _median_ms(times):
    return statistics.median(times) * 1000


def _pss(product):
    return sum(process.memory_full_info().pss for process in product.processes()) / 2**20


def _cpu(product):
    return sum(sum(process.cpu_times()[:4]) for process in product.processes())
