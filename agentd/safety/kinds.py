"""The kinds of permission and grant, each with the words in which the owner reads it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    action: str  # completes "It will …", with the subject in place of {}
    lasting: bool = True  # False: a yes covers only the very thing that was shown


KINDS = {
    "read": Kind("read {}"),  # a GET of exactly this address
    "host": Kind("be able to send anything to {}"),
    "links": Kind("follow more links"),
    "tool": Kind("use {}"),
    "secret": Kind("use the secret {}"),
    "standing": Kind("change {}", lasting=False),  # an identity, memory, skill or function file, or a schedule
    "unsandboxed": Kind("run {} with no sandbox"),
    # Only /allow grants these two.
    "folder": Kind("use the folder {}"),
    "direct": Kind("let {} go around the proxy"),
}
