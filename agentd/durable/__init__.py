"""Runs, steps, events and timers on Redis. Knows nothing of models."""

from agentd.durable.batch import Batch
from agentd.durable.context import Context
from agentd.durable.engine import Conflict, Engine
from agentd.durable.handler import Handler
from agentd.durable.records import Kind, Role, Run, Step, new_id
from agentd.durable.redaction import Verbatim
from agentd.durable.signals import Interrupted, OutcomeUnknown, Retry, Suspended

__all__ = [
    "Batch",
    "Conflict",
    "Context",
    "Engine",
    "Handler",
    "Interrupted",
    "Kind",
    "OutcomeUnknown",
    "Retry",
    "Role",
    "Run",
    "Step",
    "Suspended",
    "Verbatim",
    "new_id",
]
