"""The end of setup: one tool round trip on the chosen model."""

from contextlib import ExitStack

from agentd.cli.output import note
from agentd.errors import UserError
from agentd.llm import local
from agentd.llm.base import Blocked
from agentd.llm.clients import install_sdk, key_for
from agentd.safety.secrets import Secrets
from agentd.service import build, checks, connection, offline
from agentd.service.models import Finding
from agentd.storage.home import Home


def check_model(home: Home) -> None:
    settings = build.load_settings(home)
    if not key_for(settings.model, settings, Secrets(home).get):
        return
    note(f"Trying {settings.model} with a tool.")
    try:
        install_sdk(settings.model, note)
        with ExitStack() as stack:
            is_alone = stack.enter_context(offline.redis_running(home, settings))  # spending is kept in Redis
            connection.check_redis(home, settings)
            if is_alone and settings.model.startswith("local:"):
                stack.enter_context(local.running(home, settings, settings.model))
            finding = checks.check_model(build.build(home, settings))
    except (Blocked, UserError) as error:
        finding = Finding("model", "failed", str(error))
    note(
        f"{finding.text}."
        if finding.state == "ok"
        else f"The model is not ready. {finding.text} `agentd setup` tries again."
    )
