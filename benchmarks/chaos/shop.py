"""A site that the browser orders from, and the watch on Chromium's processes."""

import threading
import time
from contextlib import suppress

import psutil

from benchmarks.chaos.mind import numbers
from tests.support.scripted.site import Site

HTML = "text/html"
PAYING_SECONDS = 1  # long enough for a fault to cut a submit off


class Shop(Site):
    def __init__(self, folder):
        super().__init__(folder)
        self.paying = threading.Event()
        self.pages["/pay"] = self._pay

    def offer(self, number):
        form = f"<form method=post action=/pay?paid-{number}><button>Pay {number}</button></form>"
        return self.page(f"/order/{number}", form, HTML)

    def payments(self):
        return numbers("paid", " ".join(request.path for request in self.hits("/pay")))

    def _pay(self, handler):
        self.paying.set()
        time.sleep(PAYING_SECONDS)
        self.paying.clear()
        return 200, {"Content-Type": HTML}, b"Thank you"


def chromiums(parent):
    found = []
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(parent.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] if "chrom" in process.name() else []
    return found
