"""A web server on loopback that serves what a test gives it, and notes what it was asked."""

import ssl
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.scripted import background


class Site(ThreadingHTTPServer):
    """Serves `pages`, each `(status, headers, body)` or a function of the handler, and then the files in `folder`."""

    def __init__(self, folder, certificate=None):
        super().__init__(("127.0.0.1", 0), lambda *arguments: Handler(*arguments, directory=folder))
        self.folder = folder
        self.pages = {}
        self.requests = []
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        background.start(self)

    def __exit__(self, *_):
        background.stop(self)

    def page(self, path, body="", type="text/plain", status=200, **headers):
        headers = {"Content-Type": type, **{name.replace("_", "-"): value for name, value in headers.items()}}
        self.pages[path] = status, headers, body.encode() if isinstance(body, str) else body
        return self.url + path

    def hits(self, part):
        return [request for request in self.requests if part in request.path]


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        page = self.server.pages.get(self.path.partition("?")[0])
        with suppress(ConnectionError):
            if not page:
                super().do_GET()
            elif answer := page(self) if callable(page) else page:
                status, headers, body = answer
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *arguments):
        pass
