"""A request to the scripted model, read the same way whichever provider's format it came in."""

import json
import time
from dataclasses import dataclass
from functools import cached_property


def blocks_of(content):
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def texts_of(content):
    for block in blocks_of(content):
        if block["type"] == "text":
            yield block["text"]
        elif block["type"] == "tool_result":
            yield from texts_of(block.get("content"))


def text_of(messages):
    return "\n".join(text for message in messages for text in texts_of(message.get("content")))


@dataclass(frozen=True)
class Result:
    text: str
    is_error: bool
    images: list[dict]

    @classmethod
    def of(cls, holder):
        images = [block for block in blocks_of(holder.get("content")) if block["type"] == "image"]
        return cls(text_of([holder]), bool(holder.get("is_error")), images)


class Request:
    def __init__(self, provider, raw, headers, as_chat=None):
        self.received = time.perf_counter()
        self.provider = provider
        self.raw = raw
        self.size = len(raw)
        self.headers = headers
        self.as_chat = as_chat  # Turns a body that has no `messages` into those of chat completions.
        self.model = None
        self.marker = None  # Of the script that answered.
        self.usage = None  # A dict in the provider's own spelling.
        self.answered = None
        self.aborted = False

    def __repr__(self):
        return f"<{self.provider} request to {self.model}: {self.raw[-200:]!r}>"

    @cached_property
    def body(self):
        return json.loads(self.raw)

    @cached_property
    def messages(self):
        return self.as_chat(self.body) if self.as_chat else self.body["messages"]

    @property
    def images(self):
        """How many pictures it holds."""
        blocks = [block for message in self.messages for block in blocks_of(message.get("content"))]
        blocks += [inner for block in blocks if block["type"] == "tool_result" for inner in blocks_of(block["content"])]
        return sum(block["type"] in ("image", "image_url") for block in blocks)

    @cached_property
    def system(self):
        if self.provider == "anthropic":
            return "\n".join(texts_of(self.body.get("system")))
        return text_of(message for message in self.messages if message["role"] in ("system", "developer"))

    @cached_property
    def tools(self):
        tools = [each for tool in self.body.get("tools") or [] for each in tool.get("functionDeclarations", [tool])]
        return [tool.get("function", tool)["name"] for tool in tools]

    @cached_property
    def text(self):
        """Everything but the system prompt, tool results included."""
        messages = self.messages
        return text_of(messages[1:] if messages[0]["role"] in ("system", "developer") else messages)

    @cached_property
    def last(self):
        return text_of(self._unanswered())

    @cached_property
    def results(self):
        found = []
        for message in self._unanswered():
            if message["role"] == "tool":
                found.append(Result.of(message))
            else:
                found += [Result.of(block) for block in blocks_of(message["content"]) if block["type"] == "tool_result"]
        return found

    def find(self, markers):
        """The newest marker in the user's own words, and how many assistant messages follow it."""
        answers = 0
        for message in reversed(self.messages):
            answers += message["role"] == "assistant"
            if message["role"] != "user":
                continue
            for block in reversed(blocks_of(message["content"])):
                text = block["text"] if block["type"] == "text" else ""
                if found := [(text.rfind(each) + len(each), len(each), each) for each in markers if each in text]:
                    return max(found)[-1], answers
        return None, answers

    def forget_content(self):
        self.raw, self.headers = b"", None
        for name in ("body", "messages", "system", "tools", "text", "last", "results"):
            vars(self).pop(name, None)

    def _unanswered(self):
        messages = self.messages
        start = max((n + 1 for n, message in enumerate(messages) if message["role"] == "assistant"), default=0)
        return [message for message in messages[start:] if message["role"] in ("user", "tool")]
