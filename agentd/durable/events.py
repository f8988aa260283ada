"""The events that functions and goals can wait for."""

RUN_COMPLETED = "run.completed"  # engine.lua emits these two
RUN_FAILED = "run.failed"
MESSAGE_RECEIVED = "message.received"
REPLY_SENT = "reply.sent"
GOAL_ENDED = "goal.ended"
FUNCTION_DEPLOYED = "function.deployed"
MEMORY_DISTILLED = "memory.distilled"
MAIL_RECEIVED = "mail.received"
BUILT_IN = {
    RUN_COMPLETED,
    RUN_FAILED,
    MESSAGE_RECEIVED,
    REPLY_SENT,
    GOAL_ENDED,
    FUNCTION_DEPLOYED,
    MEMORY_DISTILLED,
    MAIL_RECEIVED,
}


def engine_name(event: str) -> str:
    """The engine's name for an event that a user named. Custom events get a prefix, so none can forge the daemon's."""
    return event if event in BUILT_IN else f"function:{event}"
