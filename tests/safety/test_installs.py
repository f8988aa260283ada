"""The real pip, uv and npm in the sandbox, against an index and a file host on loopback."""

import base64
import hashlib
import io
import json
import os
import shutil
import ssl
import tarfile
import threading
import zipfile
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from agentd.safety.access import Access
from agentd.safety.sandbox import PYTHON, certificates, fault, indexes
from agentd.safety.sandbox.installs import names_installer
from agentd.sidecar import packages
from agentd.storage import connections
from tests.support.inline import Inline
from tests.support.scripted.model import call
from tests.support.scripted.proxy import UpstreamProxy, make_certificates
from tests.support.scripted.site import Site
from tests.support.trusting import expose

pytestmark = pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")
needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
WHEEL, TARBALL = "/ab/tiny-1.0-py3-none-any.whl", "/npm/@corp/tiny/-/tiny-1.0.0.tgz"
BASIC, BEARER = "Basic " + base64.b64encode(b"ann:hunter@2").decode(), "Bearer hunter2"


def wheel():
    info, data = "tiny-1.0.dist-info", io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("tiny.py", "print('tiny works')")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return data.getvalue()


def tarball():
    data = io.BytesIO()
    files = {"package.json": '{"name": "@corp/tiny", "version": "1.0.0"}', "index.js": "console.log('tiny works')"}
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def guarded(login, content_type, body):
    answer = 200, {"Content-Type": content_type}, body
    return lambda request: answer if request.headers["Authorization"] == login else (401, {}, b"")


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Its installers are set to a private index over TLS, which keeps its wheels on a second host."""
    folder = tmp_path_factory.mktemp("installs")
    make_certificates(folder, "localhost")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "site.pem")
    (empty := folder / "empty").mkdir()
    with Site(empty) as index, Site(empty) as files, Site(empty) as other, pytest.MonkeyPatch.context() as patch:
        for site in (index, files):
            site.socket = tls.wrap_socket(site.socket, server_side=True)
            site.host = f"localhost:{site.server_port}"
            site.url = f"https://{site.host}"
        link = f"{files.page(WHEEL, wheel())}#sha256={hashlib.sha256(files.pages[WHEEL][2]).hexdigest()}"
        index.pages["/simple/tiny/"] = guarded(BASIC, "text/html", f'<a href="{link}">{WHEEL[4:]}</a>'.encode())
        release = {"name": "@corp/tiny", "version": "1.0.0", "dist": {"tarball": index.url + TARBALL}}
        release["author"] = {"tarball": f"{other.url}/planted"}
        page = {"name": "@corp/tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
        index.pages["/npm/@corp%2ftiny"] = guarded(BEARER, "application/json", json.dumps(page).encode())
        index.pages[TARBALL] = guarded(BEARER, "application/octet-stream", tarball())
        private = f"https://ann:hunter%402@{index.host}/simple"
        (folder / "pip.conf").write_text(f"[global]\nindex-url = {private}\nextra-index-url =\n")
        (folder / "uv.toml").write_text(f'[[index]]\nurl = "{private}"\ndefault = true\n')
        (folder / "npmrc").write_text(f"registry={index.url}/npm/\n//{index.host}/npm/:_authToken=${{TOKEN}}\n")
        for name in [name for name in os.environ if name.lower().startswith(("pip_", "uv_", "npm_"))]:
            patch.delenv(name)
        patch.setenv("PIP_CONFIG_FILE", str(folder / "pip.conf"))
        patch.setenv("UV_CONFIG_FILE", str(folder / "uv.toml"))
        patch.setenv("NPM_CONFIG_USERCONFIG", str(folder / "npmrc"))
        patch.setenv("TOKEN", "hunter2")
        patch.setenv("SSL_CERT_FILE", str(folder / "ca.crt"))
        yield SimpleNamespace(index=index, files=files, other=other)


@pytest.fixture
def inline(world, machine):
    for site in vars(machine).values():
        site.requests.clear()
    return Inline(world(allow_private=[machine.files.host, machine.other.host]))


def bash(inline, command, **options):
    return inline.use(call("bash", command=command, **options), "main").text


def run(inline, command, *hosts, installs=True, **options):
    """What the command printed, and the hosts that the owner would be asked about."""
    sandbox, access = inline.app.sandbox, Access(chat="main", hosts=hosts)
    options |= {"network": True, "installs": installs, "stdout": PIPE}
    with sandbox.start(["bash", "-c", command], access, **options) as process:
        return process.communicate()[0].decode(errors="replace"), process.refused


def test_pip_installs_unasked_in_an_untrusted_chat_and_sees_no_credentials(inline, machine):
    inline.use(expose(inline), "main")
    settings = bash(inline, "env; cat $PIP_CONFIG_FILE $NPM_CONFIG_GLOBALCONFIG $XDG_CONFIG_DIRS/uv/uv.toml # pip")
    assert machine.index.host in settings and "hunter" not in settings
    assert "tiny works" in bash(inline, f"{PYTHON} -m pip install -t lib tiny && {PYTHON} lib/tiny.py")
    assert [request.headers["Authorization"] for request in machine.files.requests] == [None]


def test_naming_the_index_asks_nothing_either(world, machine):
    inline = Inline(world(allow_private=[machine.index.host, machine.files.host]))
    inline.use(expose(inline), "main")
    command = f"uv pip install -p {PYTHON} --target lib --default-index {machine.index.url}/simple tiny"
    assert "+ tiny==1.0" in bash(inline, command, network=True)


def test_a_function_gets_its_dependencies_with_no_grant(inline):
    version = SimpleNamespace(sources={"a.py": '# /// script\n# dependencies = ["tiny"]\n# ///'})
    folder = packages.provide(inline.app.sandbox, Access(chat="main", exposed=True, function="a"), version, False)
    assert (folder / "tiny.py").exists()


def test_a_command_with_a_secret_reads_no_index(inline, machine):
    page = f"{machine.index.url}/simple/tiny/"
    run(inline, f"curl -s {page}", secrets={"KEY": "tiny"})
    assert not machine.index.requests


def test_uv_locks_the_real_addresses_and_installs_from_the_lock_alone(inline, machine):
    project = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
    (inline.workspace / "pyproject.toml").write_text(project)
    assert "+ tiny==1.0" in bash(inline, f"uv add -p {PYTHON} tiny")
    lock = (inline.workspace / "uv.lock").read_text()
    assert machine.files.url + WHEEL in lock and f"{machine.index.url}/simple" in lock and "127.0.0.1" not in lock
    assert "tiny works" in bash(inline, f"rm -r .venv && uv run -p {PYTHON} --frozen -m tiny")


@needs_npm
def test_npm_locks_the_real_addresses_and_installs_from_the_lock_alone(inline, machine):
    (inline.workspace / "package.json").write_text("{}")
    assert "added 1 package" in bash(inline, "npm install @corp/tiny")
    lock = (inline.workspace / "package-lock.json").read_text()
    assert machine.index.url + TARBALL in lock and "127.0.0.1" not in lock
    assert "tiny works" in bash(inline, "npm ci && node node_modules/@corp/tiny", network=True)


def test_only_a_package_path_reaches_the_index(inline, machine):
    page = f"{machine.index.url}/simple/tiny/"
    assert WHEEL in run(inline, f"curl -s -X GET -d SECRET -A SECRET -H 'Accept: SECRET' -H 'X: SECRET' {page}")[0]
    (request,) = machine.index.requests
    assert "SECRET" not in str(request.headers) and "Content-Length" not in request.headers
    attempts = [f"-d x {page}", f"-X PUT {page}", f"{page}?x", f"{page}x", f"--path-as-is {page}../../admin"]
    attempts += [f"{machine.index.url}/npm/-/whoami", f"{machine.index.url}/admin"]
    assert run(inline, "; ".join(f"curl -s {each}" for each in attempts))[0].count("agentd:") == len(attempts)
    assert machine.index.requests == [request]
    assert WHEEL not in run(inline, f"curl -s {page}", installs=False)[0]


def test_only_the_files_that_the_index_lists_are_read_on_other_hosts(inline, machine):
    files, other = machine.files, machine.other
    pages = f"{machine.index.url}/simple/tiny/ {machine.index.url}/npm/@corp%2ftiny"
    attempts = f"{files.url}{WHEEL}?x {files.url}/x{WHEEL} {other.url}/planted {other.url}{WHEEL}"
    assert run(inline, f"curl -s {pages}; curl -s -A uv/1 {attempts}")[1] == [files.host, other.host]
    assert not files.requests and not other.requests
    assert not run(inline, f"curl -s -A uv/1 {attempts}", files.host, other.host)[1]
    assert len(files.requests) == len(other.requests) == 2


def test_an_upload_takes_a_grant_and_never_gets_the_owners_login(world, machine):
    inline, index = Inline(world(allow_private=[machine.index.host])), machine.index
    upload = f"curl -s -d package {index.page('/upload', 'thanks')}"
    assert run(inline, upload)[1] == [index.host] and not index.hits("/upload")
    assert run(inline, upload, index.host) == ("thanks", [])
    assert [(hit.body, hit.headers["Authorization"]) for hit in index.hits("/upload")] == [(b"package", None)]


def test_without_network_a_command_reads_packages_and_no_granted_host(inline, machine):
    inline.command("main", f"/allow {machine.other.host}")
    command = f"curl -s {machine.other.page('/hello', 'hello there')} # pip"
    assert "without network=true" in bash(inline, command) and not machine.other.requests
    assert "hello there" in bash(inline, command, network=True)


def test_a_listed_file_may_be_private_only_on_the_server_of_the_index(world, machine):
    inline, index = Inline(world()), machine.index
    same_server, elsewhere = f"https://127.0.0.1:{index.server_port}/a-1.zip", f"{machine.other.url}/a-1.zip"
    index.page("/simple/a/", f'<a href="{same_server}"></a><a href="{elsewhere}"></a>', "text/html")
    fetch = f"curl -s -o /dev/null {index.url}/simple/a/; curl -s"
    assert "is a private address" in run(inline, f"{fetch} {elsewhere}")[0]
    index.page("/a-1.zip", "the archive")
    assert "the archive" in run(inline, f"{fetch} {same_server}")[0]


def test_a_file_streams_after_a_redirect(inline, machine):
    arrived = threading.Event()

    def in_two_parts(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * 1_000_000)
        request.wfile.write(b"end" if arrived.wait(20) else b"")

    machine.files.pages["/big"] = in_two_parts
    machine.index.page("/simple/big/", '<a href="../../big-1.0.tar.gz">big</a>', "text/html")
    url = machine.index.page("/big-1.0.tar.gz", status=302, Location=f"{machine.files.url}/big")
    with inline.app.sandbox.start(["curl", "-sL", url], Access(chat="main"), installs=True, stdout=PIPE) as process:
        assert process.stdout.read(1000) == b"x" * 1000
        arrived.set()
        assert process.stdout.read().endswith(b"xend")


def test_an_index_is_read_through_the_owners_proxy(inline, machine, monkeypatch):
    port = machine.other.server_port
    machine.other.page("/simple/tiny/", "listing")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://index.example:{port}/simple")
    monkeypatch.setattr(connections, "resolve", lambda host: [host] if host == "127.0.0.1" else [])
    with UpstreamProxy([port], [port]) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url("http"))
        assert run(inline, f"curl -s http://index.example:{port}/simple/tiny/") == ("listing", [])
        assert len(proxy.asked) == 1


def test_without_settings_the_installers_name_their_own_defaults(machine, monkeypatch):
    for name in ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG"):
        monkeypatch.setenv(name, os.devnull)
    found = indexes.configured().indexes
    assert [index.kind for index in found].count("python") == 2
    assert all(index.url.startswith("https://") and machine.index.host not in index.url for index in found)


def test_an_index_gets_a_certificate_on_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert certificates.server_context("new.example").protocol == ssl.PROTOCOL_TLS_SERVER


def test_plain_commands_get_no_relay():
    assert all(map(names_installer, ["pip3 install a", ".venv/bin/pip list", "cd a&&npm ci", "python -m pip -V"]))
    assert not any(map(names_installer, ["ls", "cat uv.lock", "grep pipe a", "ls ~/.npm", "cat pip-notes.txt"]))
