"""An owner's proxy on loopback. It speaks SOCKS5 and HTTP, and takes every name to mean this machine."""

import socket
import subprocess
import threading
from base64 import b64encode
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from tests.support.scripted import background

USER, PASSWORD = b"me", b"p@ss"


class UpstreamProxy(ThreadingTCPServer):
    """Reaches only `ports`. Like Squid, it wants a password, and opens no tunnel for plain HTTP."""

    daemon_threads = True

    def __init__(self, ports, plain_ports=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.ports, self.plain_ports = ports, plain_ports
        self.asked = []
        self.after_request = []  # what came on a connection after its one plain request
        background.start(self)

    def __exit__(self, *_):
        background.stop(self)

    def url(self, scheme, password="p%40ss"):
        return f"{scheme}://me:{password}@127.0.0.1:{self.server_address[1]}"


class Handler(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        with suppress(OSError):
            self.socks() if self.request.recv(1, socket.MSG_PEEK) == b"\5" else self.http()

    def take(self, count):
        return self.request.recv(count, socket.MSG_WAITALL) if count else b""

    def counted(self):
        return self.take(self.take(1)[0])

    def socks(self):
        self.take(1)
        if 2 not in self.counted():
            return self.request.sendall(b"\5\xff")
        self.request.sendall(b"\5\2")
        self.take(1)
        if (self.counted(), self.counted()) != (USER, PASSWORD):
            return self.request.sendall(b"\1\1")
        self.request.sendall(b"\1\0")
        host = self.counted().decode() if self.take(4)[3] == 3 else socket.inet_ntoa(self.take(4))
        port = int.from_bytes(self.take(2))
        self.server.asked.append(host)
        self.request.sendall(bytes([5, 0 if port in self.server.ports else 2, 0, 1]) + bytes(6))
        return self.relay(port)

    def http(self):
        method, target, version = self.rfile.readline().decode().split()
        lines = [line.decode().partition(":") for line in iter(self.rfile.readline, b"\r\n")]
        headers = {name.lower(): value.strip() for name, _, value in lines}
        if headers.pop("proxy-authorization", "") != f"Basic {b64encode(USER + b':' + PASSWORD).decode()}":
            return self.request.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        self.server.asked.append(url.hostname)
        if url.port not in self.server.ports or (method == "CONNECT" and url.port in self.server.plain_ports):
            return self.request.sendall(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
        if method == "CONNECT":
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            return self.relay(url.port)
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        body = self.take(int(headers.get("content-length", 0)))
        with socket.create_connection(("127.0.0.1", url.port)) as server:
            server.sendall(f"{method} {url.path}?{url.query} {version}\r\n{head}\r\n".encode() + body)
            copy(server, self.request)
        return self.server.after_request.append(self.request.recv(1000))

    def relay(self, port):
        if port in self.server.ports:
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=copy, args=(self.request, server), daemon=True).start()
                copy(server, self.request)


def copy(source, target):
    with suppress(OSError):
        while chunk := source.recv(65536):
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)


def make_certificates(folder, name):
    """Writes ca.pem, which holds the authority's key too, and site.pem for a server of that name."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    leaf = f"-addext subjectAltName=DNS:{name},IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    script = f"""{new} -subj /CN=Authority -keyout ca.key -out ca.crt && cat ca.crt ca.key > ca.pem &&
        {new} -subj /CN={name} {leaf} -CA ca.crt -CAkey ca.key -keyout site.key -out site.crt &&
        cat site.crt site.key > site.pem"""
    subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True)
