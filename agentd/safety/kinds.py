"""The kinds of permission and grant, each with the words in which the owner reads it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    action: str  # completes "It will …", with the subject in place of {}
    lasting: bool = True  # False: a yes covers only the very thing that was shown
    verb: str = "will"  # or "may", for what is made possible and need not happen
    noun: str = ""  # stands in for the subject where untrusted text may not go


KINDS = {
    "read": Kind("read {}", noun="an address"),  # a GET of exactly this address
    "host": Kind("send anything to {}", verb="may", noun="a host"),
    "links": Kind("follow more links", verb="may"),
    "site": Kind("type, click and be signed in on {}", verb="may", noun="a site"),  # in the browser
    "install": Kind("install {}", lasting=False, noun="software"),
    "tool": Kind("use {}", noun="a tool"),
    "recipient": Kind("send mail to {}", noun="someone"),
    "mailbox": Kind("move and mark mail in {}", verb="may", noun="an account"),
    "secret": Kind("use the secret {}", noun="that it names"),
    # An identity, memory, skill or function file, or a schedule.
    "standing": Kind("change {}", lasting=False, noun="a standing file"),
    # The subject is a phrase such as "do this every day at 07:00".
    "schedule": Kind("{}", lasting=False, noun="set a schedule"),
    "calendar": Kind("change the calendar {}", lasting=False, noun="that it names"),
    "unsandboxed": Kind("run {} with no sandbox", noun="commands"),
    "no_undo": Kind("change files in {}, which is too large for undo", verb="may", noun="a folder"),
    # Only /allow grants these two.
    "folder": Kind("use the folder {}", noun="that it names"),
    "direct": Kind("let {} go around the proxy", noun="a program"),
}
