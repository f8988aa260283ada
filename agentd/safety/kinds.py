"""The kinds of permission and grant, each with the words in which the owner reads it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    action: str  # completes "It will …", with the subject in place of {}
    lasting: bool = True  # False: a yes covers only the very thing that was shown
    verb: str = "will"  # or "may", for what is made possible and need not happen


KINDS = {
    "read": Kind("read {}"),  # a GET of exactly this address
    "host": Kind("send anything to {}", verb="may"),
    "links": Kind("follow more links", verb="may"),
    "site": Kind("type, click and be signed in on {}", verb="may"),  # in the browser
    "install": Kind("install {}", lasting=False),
    "tool": Kind("use {}"),
    "recipient": Kind("send mail to {}"),
    "mailbox": Kind("move and mark mail in {}", verb="may"),
    "secret": Kind("use the secret {}"),
    "standing": Kind("change {}", lasting=False),  # an identity, memory, skill or function file, or a schedule
    "schedule": Kind("{}", lasting=False),  # the subject is a phrase such as "do this every day at 07:00"
    "calendar": Kind("change the calendar {}", lasting=False),
    "unsandboxed": Kind("run {} with no sandbox"),
    "no_undo": Kind("change files in {}, which is too large for undo", verb="may"),
    # Only /allow grants these two.
    "folder": Kind("use the folder {}"),
    "direct": Kind("let {} go around the proxy"),
}
