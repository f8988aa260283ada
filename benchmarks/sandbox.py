"""What the sandbox, the proxy and the web tools cost."""

import tempfile
from pathlib import Path

from agentd.safety.access import Access
from benchmarks.measure import report, report_ms, running_daemon, timed
from tests.support.scripted.model import call
from tests.support.scripted.site import Site

PARAGRAPH = "<p>Paragraph {} says that basil likes warmth, light and a steady supply of water.</p>"
MEGABYTES = 200


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Site(Path(folder)) as site,
        running_daemon(AGENTD_ALLOW_PRIVATE=site.host) as daemon,
    ):

        def run(*command, network):
            access = Access(chat="main", hosts=(site.host,))
            with daemon.app.sandbox.start(command, access, network=network) as process:
                assert process.wait() == 0

        def fetch(url):
            assert not daemon.use(call("web_fetch", url=url)).is_error

        report_ms("Sandboxed command, start to end", timed(lambda: run("true", network=False), 30))
        report_ms("The same with the proxy", timed(lambda: run("true", network=True), 30))
        large = site.page("/large", bytes(MEGABYTES * 10**6))
        seconds = min(timed(lambda: run("curl", "-fso", "/dev/null", large, network=True), 3))
        report("Download through the proxy", MEGABYTES / seconds, "MB/s")
        report_ms("A turn that fetches JSON", timed(lambda: fetch(site.page("/json", "{}", "application/json")), 10))
        for count in (1000, 10_000):
            page = f"<html><body><article>{''.join(map(PARAGRAPH.format, range(count)))}</article></body></html>"
            url = site.page("/page", page, "text/html")
            report_ms(f"A turn that fetches {len(page) // 1000} kB of HTML", timed(lambda url=url: fetch(url), 3))


if __name__ == "__main__":
    main()
