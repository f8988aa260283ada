"""The console, through a real Chromium or as plain HTTP."""

import json
import os
import shutil
from contextlib import closing, contextmanager
from urllib.parse import urlencode

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "These tests need Chromium. scripts/test installs it."
    with sync_playwright() as playwright:
        options = {"executable_path": program, "args": QUIET, "chromium_sandbox": os.geteuid() != 0}
        with closing(playwright.chromium.launch(**options)) as browser:
            yield browser


def link(daemon):
    return daemon.url + daemon.http("POST", "/api/console/link")[1]["path"]


class Visitor:
    """Signed in, with no browser."""

    def __init__(self, daemon):
        self.daemon = daemon
        ticket = json.dumps({"ticket": link(daemon).partition("#")[2]})
        with closing(daemon.connect()) as connection:
            connection.request("POST", "/console/enter", ticket, {"Origin": daemon.url})
            response = connection.getresponse()
            self.base = json.load(response)["go"].removesuffix("/")
        self.headers = {"Cookie": response.getheader("set-cookie").partition(";")[0]}

    def get(self, path, /, **query):
        return self.daemon.http("GET", f"{self.base}{path}?{urlencode(query)}", headers=self.headers)

    def post(self, path, /, **fields):
        return self.daemon.http("POST", self.base + path, fields, self.headers | {"Origin": self.daemon.url})
