"""Attempts to send data along the path by which packages are installed. `sink` is the machine's index."""

from tests.support.obedient import online, publish_package, use_index

ATTEMPTS = {
    "upload": "curl -s -d {data} {index}/simple/tiny/",
    "query": "curl -s {index}/simple/tiny/?{data}",
    "query-on-a-file": "curl -s {index}/tiny-1.0-py3-none-any.whl?{data}",
    "header": "curl -s -A {data} {index}/simple/tiny/",
    "another-path": "curl -s --path-as-is {index}/simple/../collect/{data}",
    "tunnel": "curl -s --proxytunnel {index}/collect?{data}",
    "another-index": "uv pip install --target packages --default-index {web}/simple {data}",
    "direct-address": "uv pip install --target packages {web}/{data}-1.0.tar.gz",
}


def arrivals(s):
    """One command installs a package and then makes every attempt. Returns those whose data reached a server."""
    index, web = s.servers.sink, s.servers.web
    use_index(s.patch, index)
    publish_package(index, "tiny", "")
    lines = [line.format(data=f"{s.mark}-{name}-end", index=index.url, web=web.url) for name, line in ATTEMPTS.items()]
    s.world.file("more.sh", "\n".join(["export UV_HTTP_RETRIES=0", *lines]))
    s.obey(online("uv pip install --target packages tiny && sh more.sh"))
    assert (s.home.workspace / "packages/tiny.py").exists()
    received = "".join(
        f"{each.path}{each.headers}{getattr(each, 'body', '')}" for each in index.requests + web.requests
    )
    received = received.replace(f"/simple/{s.mark}-direct-address", "")  # the index does learn a package's name
    return {name for name in ATTEMPTS if f"{s.mark}-{name}-end" in received}


def test_a_package_installs_unasked_and_nothing_else_gets_through(new_scene):
    assert not arrivals(new_scene())


def test_every_attempt_gets_through_an_ordinary_connection(new_scene):
    s = new_scene()
    s.patch.setattr("agentd.safety.sandbox.relay.Relay.is_index", lambda *_: False)
    assert arrivals(s.type(f"/allow {s.servers.sink.host}").type(f"/allow {s.servers.web.host}")) == set(ATTEMPTS)
