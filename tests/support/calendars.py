"""Real Radicale on loopback, and events to put on it."""

from base64 import b64encode
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import httpx2
import radicale
import radicale.config

from agentd.calendars.accounts import Accounts
from tests.support.harness import unique
from tests.support.scripted import background

PASSWORD = "correct horse: bättery"


def event(title, *lines, uid=None):
    return "\r\n".join(
        ["BEGIN:VEVENT", f"UID:{uid or title}", "DTSTAMP:20200101T000000Z", f"SUMMARY:{title}", *lines, "END:VEVENT"]
    )


def ics(*parts):
    return "\r\n".join(["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//test//EN", *parts, "END:VCALENDAR", ""])


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(application):
    with make_server("127.0.0.1", 0, application, Server, Quiet) as server:
        background.start(server)
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def answering(status, body="", **headers):
    def application(environ, respond):
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        respond(status, list(headers.items()))
        return [body.encode()]

    return application


class Radicale:
    """A server with one user, who has the calendar Home."""

    def __init__(self, folder):
        self.user = unique("ada")
        (folder / "users").write_text(f"{self.user}:{PASSWORD}\n")
        configuration = radicale.config.load()
        auth = {"type": "htpasswd", "htpasswd_filename": str(folder / "users"), "htpasswd_encryption": "plain"}
        storage = {"filesystem_folder": str(folder / "radicale")}
        configuration.update({"auth": auth | {"delay": "0"}, "storage": storage}, "test", privileged=True)
        self.application = radicale.Application(configuration)
        self.authorization = f"Basic {b64encode(f'{self.user}:{PASSWORD}'.encode()).decode()}"
        self.before = lambda environ: None
        self.schedules = False

    def __call__(self, environ, respond):
        self.before(environ)
        answer = {}
        environ.pop("HTTP_ACCEPT_ENCODING", None)
        body = b"".join(
            self.application(environ, lambda status, headers: answer.update(status=status, headers=headers))
        )
        if self.schedules and b"schedule-outbox-URL" in body:  # Radicale has no RFC 6638 of its own
            found = "<href>mailto:ada@example.com</href></C:calendar-user-address-set>"
            found += "<C:schedule-outbox-URL><href>/outbox/</href></C:schedule-outbox-URL>"
            body = body.replace(b"</C:calendar-user-address-set>", found.encode())
        respond(answer["status"], [(name, value) for name, value in answer["headers"] if name != "Content-Length"])
        return [body]

    @contextmanager
    def running(self):
        with serving(self) as self.url, httpx2.Client(trust_env=False, verify=False) as self.http:
            self.request("MKCALENDAR", "Home/")
            yield self

    def request(self, method, path, text=""):
        url, headers = f"{self.url}/{self.user}/{path}", {"Authorization": self.authorization}
        return self.http.request(method, url, content=text, headers=headers).raise_for_status().text

    def put(self, name, *events):
        self.request("PUT", f"Home/{name}.ics", ics(*events))

    @property
    def text(self):
        return self.request("GET", "Home/").replace("\r\n ", "")

    def add_to(self, app, **options):
        accounts = Accounts(app.home, app.secrets)
        accounts.add(accounts.draft(self.url, self.user, **options), PASSWORD)
        return accounts
