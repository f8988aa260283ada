"""A real model, as an owner meets it: `python -m benchmarks.local_model LLAMA_SERVER GGUF [ARGUMENT…]`.

A fresh clone goes from `scripts/start` to an answer that used a tool, and the chat survives a photo. With `--overflow`
first, the same server is then reached as `anthropic:`, and its own overflow error has to lead to a compaction.
A very small model may never stop writing, so give it the arguments `-n 48`. If its chat template has no tools, as
SmolLM2's has none, add `--temp 0 --chat-template-file $PWD/benchmarks/small_model.jinja`.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from PIL import Image

from agentd.llm import local
from agentd.loop.intake import Incoming, receive
from tests.support.harness import Daemon

CONTEXT, MAX_MESSAGES, TIMEOUT = 4608, 8, 1800
FILLER = "The garden has beans, peas and leeks. " * 80
QUESTION = "Call the read tool with path code.txt and tell me the door code."


def converse(daemon, conversation, message):
    """Prints the turn, and exits if it fails."""
    print(f"> {message[:100]}", flush=True)
    answer = daemon.cli("ask", "-c", conversation, message, timeout=TIMEOUT)
    turn = daemon.app.engine.runs(kind="turn", conversation=conversation)[0]
    steps = [step.value for step in daemon.app.engine.steps(turn.id)]
    calls = [step for step in steps if isinstance(step, dict) and "call" in step]
    for call in calls:
        print(f"  [{call['call'][:200]}] {call['result'][:100]!r}")
    print((answer.stdout + answer.stderr).strip()[:600], flush=True)
    if answer.returncode:
        sys.exit("The turn failed.")


def first_answer(daemon, clone):
    subprocess.run(["git", "clone", "--quiet", Path(__file__).parents[1], clone], check=True)
    daemon.home.create()
    (daemon.workspace / "code.txt").write_text("The door code is 4711.")
    print(f"$ scripts/start ask {QUESTION!r}", flush=True)
    start = [clone / "scripts/start", "ask", "-c", "tool", QUESTION]
    subprocess.run(start, env=daemon.env, stdin=subprocess.DEVNULL, timeout=TIMEOUT, check=True)
    if not any(
        entry.role == "result" and "4711" in entry.text for entry in daemon.app.transcripts.load("tool").entries
    ):
        sys.exit("The model did not read the file.")


def photo(daemon):
    Image.new("RGB", (64, 64), "red").save(file := daemon.workspace / "photo.png")
    receive(daemon.app, Incoming("tool", "Here is a photo. Reply with OK.", files=[file]))
    converse(daemon, "tool", "Reply with OK.")
    notices = [message["text"] for message in daemon.app.feed.messages("tool") if "pictures" in message["text"]]
    if not notices:
        sys.exit("The owner was not told that the photo was left out.")
    print(notices[0])


def overflow(daemon, served):
    # This daemon does not know how small the window is, so it runs into the server's own error.
    daemon.start(ANTHROPIC_BASE_URL=served["url"].removesuffix("/v1"), ANTHROPIC_API_KEY=served["key"])
    (daemon.workspace / "code.txt").write_text("The door code is 4711.")
    converse(daemon, "tool", QUESTION)
    for _ in range(MAX_MESSAGES):
        converse(daemon, "long", f"Reply with OK. {FILLER}")
        if summaries := daemon.app.models.spending.by("cause").get("summary"):
            print(f"Summary calls: {summaries.calls}")
            return
    sys.exit("No compaction happened.")


def main(server, gguf, *arguments, with_overflow):
    with (
        tempfile.TemporaryDirectory() as first,
        tempfile.TemporaryDirectory() as second,
        closing(Daemon(first)) as serving,
        closing(Daemon(second)) as other,
    ):
        serving.env |= {
            "AGENTD_MODEL": f"local:{gguf}",
            "AGENTD_LOCAL__SERVER": server,
            "AGENTD_LOCAL__CONTEXT": str(CONTEXT if with_overflow else 2 * CONTEXT),
            "AGENTD_LOCAL__ARGUMENTS": json.dumps(arguments),
        }
        first_answer(serving, Path(first, "clone"))
        photo(serving)
        if with_overflow:
            overflow(other, local.state(serving.home))


if __name__ == "__main__":
    with_overflow = sys.argv[1] == "--overflow"
    main(*sys.argv[2:] if with_overflow else sys.argv[1:], with_overflow=with_overflow)
