import subprocess
import sys


def python(code, cwd=None):
    prelude = "import sys; from agentd.llm import lazy"
    return subprocess.check_output([sys.executable, "-c", f"{prelude}\n{code}"], cwd=cwd, text=True).split()


def test_a_package_loads_only_what_is_asked_of_it_and_lacks_nothing(tmp_path):
    (tmp_path / "sdk").mkdir()
    files = {
        "__init__": "from .used import A as Alias\nfrom .unused import B\nMADE = B + 1",
        "used": "A = 1",
        "unused": "B = 2",
        "part": "C = 4",
    }
    for name, text in files.items():
        (tmp_path / "sdk" / f"{name}.py").write_text(text)
    code = """
lazy.defer("sdk")
from sdk import Alias, part
print(Alias, part.C, "sdk.unused" in sys.modules)
import sdk
print(sdk.MADE, hasattr(sdk, "missing"))
"""
    assert python(code, tmp_path) == ["1", "4", "False", "3", "False"]


def test_the_anthropic_path_loads_neither_typed_methods_nor_other_providers():
    code = """
from agentd.storage.config import Settings
from agentd.llm import clients, models
models.preload(Settings())
clients.connect("anthropic:claude-sonnet-5-6", Settings(), "key", "http://127.0.0.1:1")
print([name for name in ("anthropic.lib.streaming", "pydantic_ai", "openai", "google.genai") if name in sys.modules])
"""
    assert python(code) == ["[]"]
