"""Recurring runs."""

from agentd.app import App
from agentd.durable.schedules import SLOT, fire


def install(app: App) -> None:
    app.handle(SLOT, fire)
