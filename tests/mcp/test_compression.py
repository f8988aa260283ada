"""A server may compress its replies though it was asked not to."""

import asyncio
import gzip

import httpx2
import pytest

from agentd.mcp import transports
from tests.support.scripted.site import Site


def read(body, encoding="gzip"):
    async def get(url):
        async with httpx2.AsyncClient(event_hooks={"response": [transports._inspect]}, trust_env=False) as client:
            return (await client.get(url)).content

    with Site(None) as site:
        return asyncio.run(get(site.page("/mcp", body, "application/json", Content_Encoding=encoding)))


def test_a_compressed_reply_is_read():
    assert read(gzip.compress(b"x" * 200_000)) == b"x" * 200_000


@pytest.mark.parametrize(
    ("encoding", "size", "cause"), [("gzip", 20_000_000, "more than 8 MB"), ("br", 1, "other than gzip")]
)
def test_compression_is_no_way_past_the_size_limit(encoding, size, cause):
    with pytest.raises(httpx2.ReadError, match=cause):
        read(gzip.compress(b"x" * size, 1), encoding)
