"""Which addresses an untrusted call may read without asking the owner."""

from agentd.safety.links.service import MAX_FOLLOWED, Links, host_permission, read_permission
from agentd.safety.links.urls import canonical, urls_in

__all__ = ["MAX_FOLLOWED", "Links", "canonical", "host_permission", "read_permission", "urls_in"]
