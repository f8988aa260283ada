"""Conversations of one request, whose client keeps the history. They are never archived, and are deleted once idle."""

import re

from agentd.durable import new_id


def new_name() -> str:
    return f"api-once-{new_id()}"


def is_temporary(conversation: str) -> bool:
    return bool(re.fullmatch(r"api-once-[0-9a-f]{12}", conversation))
