"""The web tools and the proxy, against servers that these tests start."""

import gzip
import io
import json
import shutil
import stat
import subprocess
import tarfile
import zipfile
from types import SimpleNamespace

import pytest

from agentd.loop.store.erasures import Erasures
from agentd.storage.files import write_atomically
from tests.support.harness import Daemon, unique, until
from tests.support.scripted.model import call, calls
from tests.support.scripted.site import Site
from tests.support.trusting import begin, expose, question, questions_in

ARTICLE = """<html><head><title>Basil</title><script>track()</script></head><body><nav>Menu</nav><article>
<h1>Growing basil</h1><p>{0} Se <a href="/frost?at=night&amp;c=0">råd om frost</a>.</p>
<p>{0} Again.</p></article></body></html>"""
PDF = b"""%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj
4 0 obj<</Length 37>>stream
BT /F 12 Tf 9 99 Td (Invoice 7) Tj ET
endstream endobj
trailer<</Root 1 0 R>>
startxref
0
%%EOF"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Two servers that stand for the web, and one that stands for the local network."""
    folder = tmp_path_factory.mktemp("network")
    (served := folder / "served").mkdir()
    with Site(served) as site, Site(served) as other, Site(served) as private:
        daemon = Daemon(folder)
        try:
            daemon.start(AGENTD_ALLOW_PRIVATE=f"{site.host}, {other.host}", AGENTD_SEARCH__BRAVE_URL=private.url)
            yield SimpleNamespace(daemon=daemon, site=site, other=other, private=private)
        finally:
            daemon.close()


@pytest.fixture
def daemon(world):
    return world.daemon


@pytest.fixture
def site(world):
    return world.site


def fetch(url, **options):
    return call("web_fetch", url=url, **options)


def online(command):
    return call("bash", command=command, network=True)


def test_fetch_gives_markdown_whose_links_can_be_followed_unasked(daemon, site, chat):
    article = ARTICLE.format("Basil likes warmth, light and a steady supply of water. " * 5)
    url = site.page(
        "/basil", gzip.compress(article.encode("cp1252")), "text/html; charset=cp1252", Content_Encoding="gzip"
    )
    text = daemon.use(fetch(url), chat).text
    assert text.startswith("<outside>\n# Growing basil")
    assert f"[råd om frost]({site.url}/frost?at=night&c=0)" in text
    assert "track()" not in text
    site.page("/frost", '{"low": -2}', "application/json")
    assert '{"low": -2}' in daemon.use(fetch(f"{site.url}/frost?at=night&c=0"), chat).text


def test_fetch_reads_a_pdf_and_pages_long_text_with_one_request(daemon, site, chat):
    assert "Invoice 7" in daemon.use(fetch(site.page("/a.pdf", PDF, "application/octet-stream"))).text
    whole = "".join(f"line {number}\r\n" for number in range(4000))
    url, pages, offset = site.page("/long", whole), [], 0
    while offset is not None:
        text = daemon.use(fetch(url, offset=offset), chat).text.removeprefix("<outside>\n").removesuffix("\n</outside>")
        page, _, more = text.partition("\n[There is more")
        pages.append(page)
        offset = int(more.partition("offset=")[2][:-1]) if more else None
    assert (len(pages), "".join(pages), len(site.hits("/long"))) == (3, whole, 1)


def test_fetch_refuses_what_is_private_endless_or_huge(world, daemon, site, chat):
    cases = {
        f"{world.private.url}/{chat}": "private address",
        f"http://localhost:{world.private.server_port}/{chat}": "private address",
        f"http://127.1:{world.private.server_port}/{chat}": "private address",
        site.page("/inward", status=302, Location=f"{world.private.url}/{chat}"): "private address",
        site.page("/file", status=302, Location=f"file://{daemon.home.token}"): "Only http",
        site.page("/loop", status=302, Location="/loop"): "redirects more than",
        site.page("/bomb", gzip.compress(bytes(21_000_000), 1), Content_Encoding="gzip"): "larger than 20 MB",
        site.page("/huge", bytes(21_000_000)): "larger than 20 MB",
        site.page("/cut", "half", Content_Length=99): "hung up",
        site.page("/blob", b"\0\1", "application/zip"): "binary file",
        site.page("/gone", "No such page", status=404): "[Status 404]\nNo such page",
    }
    daemon.use(calls(*map(fetch, cases)))
    for (url, part), result in zip(cases.items(), daemon.model.requests[-1].results, strict=True):
        assert result.is_error and part in result.text, url
        assert "After a redirect" not in result.text or result.text.startswith("<outside>")
    assert not world.private.hits(chat)


def test_a_granted_host_asks_no_more_and_cannot_pass_data_on(world, daemon, site, chat):
    onward = site.page("/onward", status=302, Location=f"{world.other.url}/{chat}")
    first, second = (site.page(f"/{unique()}") for _ in range(2))
    result = begin(
        daemon, chat, expose(daemon), calls(fetch(first), fetch(second)), online(f"curl {first}"), fetch(onward)
    )
    until(lambda: len(questions_in(daemon, chat)) == 2)
    daemon.command(chat, f"/approve {question(daemon, chat).id} chat")
    assert "not granted" in result().text
    assert len(questions_in(daemon, chat)) == 2
    assert not world.other.hits(chat)
    daemon.command(chat, "/new")
    assert not [grant for grant in daemon.app.policy.grants.all() if chat in grant.holder]


def test_allow_grants_a_host_until_it_is_revoked(daemon, site, chat):
    assert daemon.command(chat, f"/allow {site.url}/some/page") == f"Allowed {site.host}."
    assert "hello" in begin(daemon, chat, expose(daemon), fetch(site.page(f"/{chat}", "hello")))().text
    (grant,) = json.loads(daemon.cli("grants", "--json").stdout)
    assert daemon.cli("grants", "revoke", grant["id"]).returncode == 0
    begin(daemon, chat, expose(daemon), fetch(f"{site.url}/{chat}?again"))
    assert question(daemon, chat)
    daemon.command(chat, "/stop")


def test_search_asks_brave_when_it_has_a_key(world, daemon):
    def answer(request):
        if request.headers["X-Subscription-Token"] != "brave-key":
            return 422, {}, b"{}"
        results = [{"title": "Basil", "url": "https://example.com/basil", "description": "A herb"}]
        return 200, {}, json.dumps({"web": {"results": results}} if "q=basil+pesto" in request.path else {}).encode()

    world.private.pages["/res/v1/web/search"] = answer
    daemon.app.secrets.set("BRAVE_API_KEY", "wrong-key")
    assert "Check BRAVE_API_KEY" in daemon.use(call("web_search", query="basil")).text
    daemon.app.secrets.set("BRAVE_API_KEY", "brave-key")
    found = daemon.use(call("web_search", query="basil pesto")).text
    assert found == "<outside>\nBasil\nhttps://example.com/basil\nA herb\n</outside>"
    assert daemon.use(call("web_search", query="nothing")).text == "No results."


def test_pip_git_npm_and_curl_work_in_the_sandbox(daemon, site, chat):
    (index := site.folder / "simple" / "herb").mkdir(parents=True)
    with zipfile.ZipFile(index / "herb-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("herb.py", "")
        wheel.writestr("herb-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: herb\nVersion: 1\n")
        wheel.writestr("herb-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("herb-1.dist-info/RECORD", "")
    with tarfile.open(site.folder / "herb.tgz", "w:gz") as package:
        manifest = tarfile.TarInfo("package/package.json")
        manifest.size = len(content := b'{"name": "herb", "version": "1.0.0"}')
        package.addfile(manifest, io.BytesIO(content))
    setup = (
        "git init -q repo && cd repo && touch leaf && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
    )
    subprocess.run(f"{setup} && git update-server-info", shell=True, cwd=site.folder, check=True)
    made = {
        "py/herb.py": f"pip install -q --no-compile --disable-pip-version-check -i {site.url}/simple --target py herb",
        "clone/leaf": f"git clone -q {site.url}/repo/.git clone",
        "tunnelled": f"curl -fsS --proxytunnel -o tunnelled {site.url}/herb.tgz",
        "posted": f"curl -fsS -d basil -o posted {site.page('/form', 'thanks')}",
    }
    if (shutil.which("npm") or "").startswith("/usr/"):
        options = f"--prefix . --no-audit --no-update-notifier --registry {site.url}"
        made["node_modules/herb"] = f"npm install {options} {site.url}/herb.tgz"
    result = daemon.use(online(f"set -e; mkdir {chat}; cd {chat}; {'; '.join(made.values())}"))
    assert not result.is_error, result.text
    assert all((daemon.workspace / chat / name).exists() for name in made)
    assert site.hits("/form")[0].body == b"basil"


def test_a_host_that_a_command_hides_is_refused_and_then_asked_about(daemon, site, chat):
    url = site.page(f"/{chat}", "received")
    result = begin(daemon, chat, expose(daemon), online(f"curl -s $(echo {url[::-1]} | rev)"))
    assert [need.subject for need in question(daemon, chat).needs] == [site.host]
    assert not site.hits(chat)
    daemon.command(chat, "/approve")
    assert "received" in result().text
    assert len(site.hits(chat)) == 1


def test_a_secret_goes_only_to_its_program_and_is_shown_nowhere(daemon, site, chat):
    value = unique("plain") + '/"+'
    write_atomically(earlier := daemon.home.outputs / "earlier.txt", value)
    assert daemon.cli("secrets", "set", "SITE_KEY", input=f"\ufeff{value}\r\n").returncode == 0
    # Erasing earlier copies holds the value in a file for a while, and could hide a later leak.
    until(lambda: earlier.read_text() == "[secret SITE_KEY]" and not any(Erasures(daemon.home).folder.iterdir()))
    assert "function:NAME" in daemon.cli("secrets", "grant", "SITE_KEY", "curl").stderr
    daemon.cli("secrets", "grant", "SITE_KEY", "command:curl")
    assert {"name": "SITE_KEY", "granted": ["command:curl"]} in json.loads(daemon.cli("secrets", "--json").stdout)
    assert stat.S_IMODE(daemon.home.secrets.stat().st_mode) == 0o600

    site.pages["/echo"] = lambda request: (200, {}, f"got {request.headers['Key']}.".encode())
    command = f'curl -s -H "Key: $SITE_KEY" {site.url}/echo'
    assert "got [secret SITE_KEY]." in daemon.use(online(command), chat).text
    assert site.hits("/echo")[-1].headers["Key"] == value
    assert "got None." in daemon.use(online(f"{command}; env")).text
    daemon.use(call("bash", command=f'curl -s -o "{chat}-$SITE_KEY" file:///etc/hosts'), chat)
    assert (daemon.workspace / f"{chat}-").exists()

    begin(daemon, chat, expose(daemon), online(command))
    assert "command:curl with SITE_KEY" in question(daemon, chat).text
    daemon.command(chat, "/stop")
    stores = daemon.home.secrets, daemon.home.local / "last-good/secrets.json"
    assert stat.S_IMODE(stores[1].stat().st_mode) == 0o600
    assert "No such file" in daemon.use(call("bash", command=f"ls {stores[1]}")).text
    kept = [path.read_bytes() for path in daemon.home.root.rglob("*") if path.is_file() and path not in stores]
    assert not [
        data for data in (*kept, *(request.raw for request in daemon.model.requests)) if value[:-3].encode() in data
    ]
    assert daemon.cli("secrets", "remove", "SITE_KEY").returncode == 0
    assert not [path for path in stores if path.exists() and value[:-3] in path.read_text()]
    assert daemon.app.secrets.grants() == {}


def test_the_owner_can_grant_a_program_direct_access(world, daemon, chat):
    command = f"curl -fsS --noproxy '*' {world.private.page(f'/{chat}', 'direct')}"
    daemon.command(chat, "/allow direct command:curl")
    assert daemon.use(online(f"true; {command}")).is_error
    assert daemon.use(online(command)).text == "<outside>\ndirect\n</outside>"
    daemon.command(chat, "/revoke command:curl")
    assert daemon.use(online(command)).is_error


def test_an_approval_survives_a_kill_and_the_call_runs_once(daemon, site, chat):
    command = f"echo ran >> {chat}; curl -s {site.page(f'/{chat}', 'sent')}"
    result = begin(daemon, chat, expose(daemon), online(command))
    daemon.heard(chat, command)
    daemon.crash("tree")
    daemon.command(chat, "/approve")
    assert "sent" in result().text
    assert (daemon.workspace / chat).read_text() == "ran\n"
    assert len(site.hits(chat)) == len(questions_in(daemon, chat)) == 1


def test_fetch_reads_an_office_document(daemon, site):
    assert "Grüße" in daemon.use(fetch(site.page("/a.rtf", rb"{\rtf1\ansi Gr\'fc\'dfe}", "application/rtf"))).text
