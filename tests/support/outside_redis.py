"""A Redis server as someone else would run it: on loopback, with TLS and a password."""

import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import quote

from redis import Redis, RedisError

from agentd.service.private_redis import program
from tests.support.harness import until

PASSWORD = "p@ss/word-of-redis"


@contextmanager
def outside_redis(folder):
    """Yields its URL and a client."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=redis"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no --appendonly yes --appendfsync always"
    private = ["--tls-cert-file", certificate, "--tls-key-file", key, "--requirepass", PASSWORD]
    url = f"rediss://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/3?ssl_ca_certs={certificate}"
    client = Redis.from_url(url, decode_responses=True, protocol=2)

    def answers():
        with suppress(RedisError):
            return client.ping()

    with subprocess.Popen([program(), *options.split(), *private], cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            until(answers, what="the outside Redis")
            yield url, client
        finally:
            server.kill()
