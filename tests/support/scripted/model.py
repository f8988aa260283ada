"""A model endpoint on loopback that answers from a script and refuses what the real services refuse.

    with ScriptedModel() as model:
        model.script("list my files", call("bash", command="ls"), say("done"))

A step is an `Answer`, an `error(...)`, a string to say, or a function from the `Request` to a step.
"""

import traceback

from tests.support.scripted import background
from tests.support.scripted.model_request import Request
from tests.support.scripted.model_server import Server
from tests.support.scripted.model_steps import Answer, Call, call, calls, error, in_turn, say
from tests.support.scripted.prompt_cache import PromptCache

__all__ = ["Answer", "Call", "Request", "ScriptedModel", "call", "calls", "error", "in_turn", "say"]


class ScriptedModel:
    def __init__(self, key="test-key", port=0):
        self.key = key  # None lets anyone in, as local servers do.
        self.port = port
        self.default = say("ok")
        self.window = 200_000
        self.max_image_bytes = 5 * 2**20  # Of the base64 text.
        self.text_only = False  # True refuses pictures, in each service's own way.
        self.cache_writes = False  # True makes the Responses API report half of each prompt as written to its cache.
        self.cached_systems = set()  # OpenRouter's cache.
        self.models = ["scripted"]  # Only for the listing: any name is served.
        self.keep = True  # False leaves only the times, size and usage of answered requests.
        self.requests = []
        self.refused = []
        self.cache = PromptCache()
        self.paused = set()  # Prompts answered with `pause_turn`, which may come back ending in that answer.
        self._scripts = {}
        self._rules = []
        self._server = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def environment(self):
        """The variables that send each provider's calls here."""
        paths = {"ANTHROPIC": "", "OPENAI": "/v1", "GOOGLE": "", "DEEPSEEK": "/deepseek", "OPENROUTER": "/api/v1"}
        urls = {f"{name}_BASE_URL": self.url + path for name, path in (paths | {"OLLAMA": "/v1"}).items()}
        return urls | {f"{name}_API_KEY": self.key for name in paths}

    def start(self):
        """Listen, on the same port as before if this follows a `stop`."""
        self._server = Server(self.port, self)
        self.port = self._server.server_address[1]
        background.start(self._server)
        return self

    def stop(self):
        if server := self._server:
            self._server = None
            background.stop(server)

    def script(self, marker, *steps):
        """Answer a user message that holds `marker` with these steps, one for each assistant message.

        The position comes from the request alone, so a retried or replayed request gets the same step.
        """
        self._scripts[marker] = steps

    def when(self, matches, step):
        """Answer matching requests with `step`. Rules come before scripts, the newest first."""
        self._rules.append((matches, step))

    def seen(self, marker):
        return [request for request in self.requests if request.marker == marker]

    def advance(self, seconds):
        """Move the prompt cache's clock forward."""
        self.cache.advance(seconds)

    def answer(self, request):
        self.requests.append(request)
        try:
            step = self._choose(request)
            while callable(step):
                step = step(request)
        except Exception as problem:
            # A 400 is never retried, so a mistake in a test shows at once.
            traceback.print_exc()
            return error(400, message=f"The script failed: {problem!r}")
        return say(step) if isinstance(step, str) else step

    def _choose(self, request):
        for matches, step in reversed(self._rules):
            if matches(request):
                return step
        marker, position = request.find(tuple(self._scripts))
        if position >= len(self._scripts.get(marker, ())):
            return self.default
        request.marker = marker
        return self._scripts[marker][position]
