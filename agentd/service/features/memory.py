"""Puts waiting notes in the prompt."""

from agentd.app import App
from agentd.tools.memory import library


def install(app: App) -> None:
    app.hooks.sections["Recent notes"] = lambda scope: app.part(library).backlog.section() if scope.private else ""
