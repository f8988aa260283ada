"""The migration step of the trust rules."""

from redis import Redis
from redis.client import Pipeline

from agentd.storage.home import Home
from agentd.storage.migrations import Migration

DOWNLOAD_KEYS = ["downloads:commands", "downloads:functions"]


def _drop_downloads(home: Home, redis: Redis, tx: Pipeline) -> None:
    """Format 1 told untrusted files by when the network was in use. Now all but the standing files are untrusted."""
    tx.delete(*DOWNLOAD_KEYS)


DROP_DOWNLOADS = Migration("drop-downloads", _drop_downloads, keys=lambda redis: DOWNLOAD_KEYS)
