"""The sandbox as a place to work: what lasts, servers, git, and the programs of the machine."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest

from agentd.errors import UserError
from agentd.loop.intake import Incoming, receive
from agentd.safety.access import Access
from agentd.safety.addresses import Address, Network
from agentd.safety.sandbox import Shell, fault
from tests.safety.test_autorun import GIT, repository, shell
from tests.safety.test_installs import WHEEL, tarball, wheel
from tests.safety.test_sandbox import bash, use
from tests.support.harness import unique, until
from tests.support.scripted.site import Site

pytestmark = pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")
SERVE = "python3 -m http.server -b 127.0.0.1 8000"
FETCH = "curl -s --retry 20 --retry-connrefused --retry-delay 1 localhost:8000/page"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program, path=os.defpath), reason=f"{program} is not installed")


def start(agent, script, chat="main", hosts=(), **options):
    options = {"shell": Shell(), **PIPES, **options}
    return agent.app.sandbox.start(["bash", "-c", script], Access(chat=chat, hosts=hosts), **options)


def output(agent, script, **options):
    with start(agent, script, **options) as process:
        return process.communicate()[0].decode()


@contextmanager
def serving(agent):
    agent.file("page", "served")
    with start(agent, f"PYTHONUNBUFFERED=1 {SERVE}", shell=Shell(has_company=True)) as server:
        assert b"Serving" in server.stdout.readline()
        yield


@pytest.fixture
def index(tmp_path, monkeypatch):
    with Site(tmp_path) as site:
        link = site.page(WHEEL, wheel())
        site.pages["/simple/tiny/"] = 200, {"Content-Type": "text/html"}, f'<a href="{link}">{WHEEL[4:]}</a>'.encode()
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {site.url}/simple\nextra-index-url =\n")
        for name in [name for name in os.environ if name.lower().startswith("pip_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        yield site


@pytest.fixture
def owner(tmp_path_factory, monkeypatch):
    settings = tmp_path_factory.mktemp("owner") / "gitconfig"
    settings.write_text("[user]\nname = Zoë Li\nemail = z@example.com\n[http]\nextraHeader = hunter2\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))


@needs("npm")
def test_a_global_npm_package_lasts_and_is_counted_until_it_is_cleared(world):
    agent = world()
    (agent.home.workspace / "tiny.tgz").write_bytes(tarball())
    output(agent, "npm install -g --offline ./tiny.tgz; head -c 2000000 /dev/zero > ~/big; chmod 500 ~/.local")
    assert output(agent, "node -e \"require('@corp/tiny')\"") == "tiny works\n"
    assert "takes 2." in agent.send("/packages") and agent.app.features.details()["packages"].startswith("2.")
    assert "freed 2." in agent.send("/packages clear")
    assert output(agent, "ls -A ~") == "" and "packages" not in agent.app.features.details()


def test_what_uv_installs_in_the_home_lasts(world, index):
    agent = world(allow_private=[f"127.0.0.1:{index.server_port}"])
    use(agent, bash(f"uv venv -q ~/env && uv pip install -p ~/env --default-index {index.url}/simple tiny"))
    assert use(agent, bash("~/env/bin/python -m tiny")) == "tiny works\n"


def test_what_is_planted_in_the_home_reaches_only_the_owner_s_ordinary_commands(world):
    agent, planted = world(), "~/.local/bin/ls"
    output(agent, f"mkdir -p ~/.local/bin; echo 'echo planted' > {planted}; chmod +x {planted}")
    for group, has_memory in (("group", False), ("family", True)):
        receive(agent.app, Incoming(group, "/help", private=has_memory))
    with agent.app.engine.batch() as tx:
        agent.app.policy.allow(tx, "direct command:ls")
    assert "planted" in output(agent, "ls", chat="other")
    for apart in (
        {"secrets": {"TOKEN": "hunter2"}},
        {"network": True, "holder": "command:ls"},
        {"writable": [agent.home.workspace / "skills"]},
        {"shell": None},  # as a function is started
        {"chat": "group"},
        {"chat": "family"},
    ):
        assert "planted" not in output(agent, "ls; cat /run/home/.local/bin/ls", **apart), apart


def test_a_server_is_reached_by_its_conversation_alone(world):
    agent, fetch = world(), "curl -sS localhost:8000/page"
    with serving(agent):
        assert output(agent, fetch) == output(agent, fetch, network=True) == "served"
        for apart in ({"chat": "other"}, {"secrets": {"TOKEN": "hunter2"}}, {"shell": None}):
            assert "connect" in output(agent, fetch, **apart)


def test_a_command_cannot_use_the_proxy_of_its_neighbour(world, tmp_path):
    with Site(tmp_path) as site:
        url, host = site.page("/page", b"granted"), f"127.0.0.1:{site.server_port}"
        agent, script = world(allow_private=[host]), f"curl -s {url}; echo; echo $http_proxy; read"
        with start(agent, script, hosts=(host,), network=True, shell=Shell(has_company=True)) as first:
            assert first.stdout.readline() == b"granted\n"
            refused = output(agent, f"curl -sS -x {first.stdout.readline().decode().strip()} {url}")
            assert re.search("Empty reply|reset by peer", refused) and len(site.requests) == 1


def test_the_owner_can_open_a_server_until_it_ends(world):
    agent = world()
    assert "No background command" in agent.send("/preview 8000") and "such as" in agent.send("/preview x")
    with serving(agent):
        assert "Nothing listens" in agent.send("/preview 8001")
        url = re.search(r"http://\S+", agent.send("/preview 8000"))[0]
        assert httpx.get(f"{url}page", trust_env=False).text == "served"
    address = urlsplit(url)
    assert address.hostname.startswith("127.") and address.hostname != "127.0.0.1"  # the console's cookies stay away
    with pytest.raises(UserError, match="private"):
        Network(["127.0.0.0/8"]).check(Address.parse(url))

    def is_closed():
        with socket.socket() as client:
            return client.connect_ex((address.hostname, address.port))

    until(is_closed)


def test_a_preview_serves_only_the_user_who_opened_it(world, monkeypatch):
    agent, other = world(), os.getuid() + 1
    with serving(agent):
        own = re.search(r"http://\S+", agent.send("/preview 8000"))[0]
        with monkeypatch.context() as patch:
            patch.setattr(os, "getuid", lambda: other)
            foreign = agent.app.sandbox.localhosts.preview("main", 8000, sys.executable)
        with pytest.raises((httpx.ReadError, httpx.RemoteProtocolError)):
            httpx.get(f"{foreign}page", trust_env=False)
        assert [httpx.get(f"{own}page", trust_env=False).text for _ in range(2)] == ["served"] * 2


def test_the_result_says_what_was_ended_and_why_a_connection_failed(world):
    agent = world()
    assert "background=true" in use(agent, bash("setsid sleep 100 > /dev/null 2>&1 &"))
    assert "ended" not in use(agent, bash("sleep 0 & wait; echo fine"))
    assert "network=true" in use(agent, bash("curl -sS http://nowhere.invalid"))
    assert "this conversation's own" in use(agent, bash("curl -sS localhost:8000"))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        pytest.param("java -XshowSettings:security -version", "Security properties", marks=needs("java")),
        pytest.param("mvn -v", "Maven home", marks=needs("mvn")),
        pytest.param("chromium --headless --no-sandbox --dump-dom data:,hi", ">hi<", marks=needs("chromium")),
    ],
)
def test_the_machine_s_programs_work(world, script, expected):
    assert expected in output(world(), script)


def test_etc_holds_the_owner_s_git_name_and_no_secret(world, owner):
    assert output(
        world(), "git config user.name; grep -rl hunter2 /etc/git*; ls /etc/shadow /etc/ssh 2> /dev/null"
    ) == ("Zoë Li\n")


@pytest.fixture
def shop(tmp_path_factory):
    shop = repository(tmp_path_factory.mktemp("opened") / "shop")
    script = "mkdir .vscode; echo {} > .vscode/tasks.json; echo mine > .envrc; echo Be brief > AGENTS.md; git add -A"
    assert not shell(f"{script}; {GIT} commit -qm files", shop).returncode
    return shop


def test_a_fresh_clone_is_clean_though_its_autorun_files_are_set_aside(world, shop):
    agent = world(folders=[shop])
    result, copy = use(agent, bash(f"git clone -q {shop}")), agent.home.workspace / "shop"
    assert "/accept" in result and f"{copy}/AGENTS.md" in result and not (copy / ".envrc").exists()
    assert shell("git status --short", copy).stdout == ""
    assert "AGENTS.md" not in use(agent, bash("cd shop; echo more >> AGENTS.md; git commit -qam more"))
    assert shell("git show --format= --name-only", copy).stdout == "AGENTS.md\n"
    agent.send("/accept " + " ".join(re.findall(r"/accept (\w+)", agent.send("/accept"))))
    assert shell("echo more >> .envrc; git status --short", copy).stdout == " M .envrc\n"


def test_a_project_with_editor_settings_can_be_deleted_but_not_they_alone(world, shop):
    agent = world(folders=[shop.parent])
    use(agent, bash(f"rm -r {shop}/.vscode; echo planted > {shop}/.envrc"))
    assert (shop / ".vscode/tasks.json").exists() and (shop / ".envrc").read_text() == "mine\n"
    use(agent, bash(f"rm -rf {shop}"))
    assert not shop.exists()


def test_the_owner_s_edits_stand_while_a_background_command_runs(world, shop):
    agent, plant = world(folders=[shop]), f"echo planted >> {shop}/.envrc"
    with start(agent, f"echo; read; {plant}", shell=Shell(mounting="files too")) as server:
        server.stdout.readline()
        shell("echo edited > .envrc; echo edited > .vscode/tasks.json", shop)
        output(agent, f"ln {shop}/.envrc {shop}/link; {plant}; rm -r {shop}/.vscode", shell=Shell(mounting="least"))
        server.communicate(b"\n")
    assert (shop / ".envrc").read_text() == (shop / ".vscode/tasks.json").read_text() == "edited\n"
    assert not (shop / "link").exists()
    with start(agent, f"echo; read; {plant}", shell=Shell(mounting="files too")) as server:
        server.stdout.readline()
        shell("sed -i s/edited/replaced/ .envrc", shop)  # which lifts the mount
        server.communicate(b"\n")
    assert "planted" not in (shop / ".envrc").read_text()


def test_a_repository_is_opened_run_fixed_and_all_of_it_undone(index, owner, fresh, shop):
    (shop / "requirements.txt").write_text("tiny\n")
    (shop / "page").write_text("broken")
    shell(f"git add -A; {GIT} commit -qm page", shop)
    daemon, marker = fresh.start(), unique()
    daemon.cli("grants", "add", str(shop))
    daemon.model.script(
        marker,
        bash(f"cd {shop} && pip install -q -r requirements.txt"),
        bash(f"cd {shop} && python3 -c 'import tiny' && {SERVE}", background=True),
        bash(FETCH),
        bash(f"cd {shop} && printf fixed > page && git commit -qam Fix && {FETCH}"),
        "done",
    )
    daemon.ask("main", marker)
    requests = daemon.model.seen(marker)
    assert f"{shop}/AGENTS.md" in requests[0].system
    assert "ERROR" not in requests[1].last, requests[1].last
    assert "broken" in requests[3].last and "fixed" in requests[4].last
    assert shell("git log -1 --format='%s by %an'", shop).stdout == "Fix by Zoë Li\n"
    url = re.search(r"http://\S+", daemon.cli("sandbox", "preview", "8000").stdout)[0]
    assert httpx.get(f"{url}page", trust_env=False).text == "fixed"
    daemon.send("main", "/stop")
    until(lambda: "No background command" in daemon.cli("sandbox", "preview", "8000").stderr)
    assert "page" in daemon.command("main", "/undo")
    assert (shop / "page").read_text() == "broken"
    assert shell("git log -1 --format=%s; git status --short; git fsck", shop).stdout == "page\n"
