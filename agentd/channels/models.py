"""The channels' stored records and kinds of run.

An `account` is a user on a channel, such as `telegram:42`. A `group` is a route without its topic or thread.
"""

from dataclasses import dataclass
from typing import Literal, TypedDict

from pydantic import BaseModel

from agentd.durable import Kind

GroupMode = Literal["public", "private"]  # in a private group the agent may use the owner's memory


class Pairing(BaseModel, frozen=True):
    account: str
    name: str
    route: str
    expires: float


@dataclass(frozen=True)
class Access:
    """What an account may do in a chat, and the conversation that the chat belongs to."""

    is_owner: bool
    group: GroupMode | None  # None unless the chat is an allowed group
    conversation: str


class ArrivalInput(BaseModel, frozen=True):
    list: str  # the sender's queue of messages
    route: str
    id: str  # of the message that started this run


class Fetched(TypedDict, total=False):
    """What an attachment adds to its message."""

    text: str
    quoted: str
    file: str


class CleanupInput(BaseModel, frozen=True):
    route: str
    id: str  # of the message that holds the preview
    turn: str | None  # the run to wait for first


class DeletionInput(BaseModel, frozen=True):
    route: str
    id: str  # of the owner's message, on the platform


# Deletes a message of the owner's that holds a secret.
DELETION = Kind("deletion", DeletionInput, None, queue="gateway", quiet=True)
# One run for each queued message. The newest takes the whole queue, so that an album becomes one message.
ARRIVAL = Kind("arrival", ArrivalInput, None, queue="gateway", quiet=True)
# Removes a preview that did not become the reply: its turn was stopped or superseded, or the gateway died.
PREVIEW_CLEANUP = Kind("tidying", CleanupInput, None, queue="gateway", quiet=True)


def group_of(route: str) -> str:
    return ":".join(route.split(":")[:2])
