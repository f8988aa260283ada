"""A real model, through the installed command: `python -m benchmarks.local_model LLAMA_SERVER GGUF [ARGUMENT…]`.

It calls a tool and answers through each provider, and its own overflow error leads to a compaction.
"""

import json
import sys
import tempfile
from contextlib import closing

from agentd.llm import local
from tests.harness import Daemon, until

CONTEXT, MOST_MESSAGES = 4608, 8
FILLER = "The garden has beans, peas and leeks. " * 80
QUESTION = "Call the read tool with path code.txt and tell me the door code."


def converse(daemon, conversation, *messages):
    for message in messages:
        print(f"> {message[:100]}", flush=True)
        answer = daemon.cli("ask", "-c", conversation, message, timeout=1800)
        turn = daemon.app.engine.runs(kind="turn", conversation=conversation)[0]
        for step in daemon.app.engine.steps(turn.id):
            if isinstance(step.value, dict) and "call" in step.value:
                print(f"  [{step.value['call'][:200]}] {step.value['result'][:100]!r}")
        print((answer.stdout + answer.stderr).strip()[:600], flush=True)


def main(server, gguf, *arguments):
    with (
        tempfile.TemporaryDirectory() as first,
        tempfile.TemporaryDirectory() as second,
        closing(Daemon(first)) as serving,
        closing(Daemon(second)) as other,
    ):
        serving.start(
            AGENTD_MODEL=f"local:{gguf}",
            AGENTD_LOCAL__SERVER=server,
            AGENTD_LOCAL__CONTEXT=str(CONTEXT),
            AGENTD_LOCAL__ARGUMENTS=json.dumps(arguments),
        )
        served = until(lambda: "url" in (state := local.state(serving.home)) and state)
        # This daemon does not know how small the window is, so it runs into the server's own error.
        other.start(ANTHROPIC_BASE_URL=served["url"].removesuffix("/v1"), ANTHROPIC_API_KEY=served["key"])
        for title, daemon in (("local: (OpenAI protocol)", serving), ("anthropic:", other)):
            print(f"\n{title}")
            (daemon.workspace / "code.txt").write_text("The door code is 4711.")
            converse(daemon, "tool", QUESTION)
        print("\nOverflow")
        for _ in range(MOST_MESSAGES):
            converse(other, "long", f"Reply with OK. {FILLER}")
            if summaries := other.app.models.spending.by("cause").get("summary"):
                print(f"Summary calls: {summaries.calls}")
                return
        sys.exit("No compaction happened.")


if __name__ == "__main__":
    main(*sys.argv[1:])
