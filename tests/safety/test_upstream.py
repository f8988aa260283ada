"""Proxies, authorities and odd DNS. Look-ups are answered in process, and only loopback is connected to."""

import asyncio
import json
import os
import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import httpx2
import pytest
from mcp import Client

from agentd.channels.slack import adapter as slack
from agentd.channels.slack.socket import Socket
from agentd.channels.telegram import adapter as telegram
from agentd.cli.commands import service
from agentd.errors import UserError
from agentd.llm import clients
from agentd.mcp import transports
from agentd.mcp.models import Launch
from agentd.safety import converters
from agentd.safety.addresses import Address, Network, Private
from agentd.safety.sandbox.proxy import Proxy
from agentd.storage import connections, network
from agentd.storage.home import Home
from tests.support.harness import until
from tests.support.scripted.model import call, say
from tests.support.scripted.proxy import UpstreamProxy, make_certificates
from tests.support.scripted.site import Site
from tests.support.scripted.slack import ScriptedSlack
from tests.support.scripted.telegram import ScriptedTelegram

NAME = "news.example"
both_kinds = pytest.mark.parametrize("kind", ["http", "socks5"])


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """The names that exist, on a machine with no proxy and no authority of its own."""
    for name in network.variables():
        monkeypatch.delenv(name)
    names, real = {}, socket.getaddrinfo

    def look_up(host, port, *arguments, **options):
        if host in ("127.0.0.1", "localhost", b"localhost"):
            return real("127.0.0.1", port, *arguments, **options)
        if host not in names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET6 if ":" in ip else socket.AF_INET, 1, 6, "", (ip, port)) for ip in names[host]]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return names


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    make_certificates(folder, NAME)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem")
    with Site(folder) as plain, Site(folder) as secure:
        accept = secure.get_request
        secure.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
        plain.page("/", "plain page")
        secure.page("/", "secure page")
        yield plain, secure, str(folder / "ca.pem")


@pytest.fixture
def web(servers):
    plain, secure, ca = servers
    with UpstreamProxy([plain.server_port, secure.server_port], [plain.server_port]) as proxy:
        http, https = f"http://{NAME}:{plain.server_port}/", f"https://{NAME}:{secure.server_port}/"
        yield SimpleNamespace(site=plain, proxy=proxy, ca=ca, http=http, https=https)


@contextmanager
def behind_tls(server, web):
    """Makes a scripted server speak TLS, with a certificate from the owner's authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(Path(web.ca).with_name("site.pem"))
    with UpstreamProxy([]) as front:

        def finish(request, _):
            with context.wrap_socket(request, server_side=True) as secure:
                connections._relay(socket.create_connection(("127.0.0.1", server)), secure)

        front.finish_request = finish
        yield front.server_address[1]


def use(world, step):
    world.model.script("go", step, say("Done."))
    world.ask("go")
    return world.last.results[-1].text


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_proxied"),
    [
        ("https://api.example/v1", "", True),
        ("wss://api.example", "other.example, pi.example", True),
        ("http://127.0.0.1:8080", "", False),
        ("http://[::1]:8080", "", False),
        ("http://localhost:11434", "", False),
        ("http://192.168.1.9:11434", "", False),
        ("http://gpu.local", "", False),
        ("https://a.api.example", "x, .API.example", False),
        ("https://api.example", "api.example:443", False),
        ("https://api.example", "api.example:80", True),
        ("https://api.example", "*", False),
        ("https://9.1.1.1", "9.0.0.0/8", False),
    ],
)
def test_which_addresses_go_through_the_proxy(monkeypatch, url, no_proxy, is_proxied):
    monkeypatch.setenv("ALL_PROXY", "socks://127.0.0.1/")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert network.proxy_for(url) == ("socks5://127.0.0.1:1080" if is_proxied else None)


@both_kinds
@pytest.mark.parametrize("library", [httpx, httpx2])
def test_http_clients_use_the_proxy_and_the_authority_but_not_for_loopback(web, monkeypatch, kind, library):
    monkeypatch.setenv("all_proxy", web.proxy.url(kind))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", web.ca)
    for url, text in ((web.https, "secure page"), (web.site.url, "plain page")):
        assert library.get(url, **network.client_options(url)).text == text
    assert web.proxy.asked == [NAME]


@both_kinds
def test_fetch_uses_the_proxy_and_the_authority(world, web, monkeypatch, kind):
    monkeypatch.setenv("all_proxy", web.proxy.url(kind))
    world = world()
    assert "CERTIFICATE_VERIFY_FAILED" in use(world, call("web_fetch", url=web.https))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", web.ca)
    world.send("/allow " + web.http)
    world.send("/allow " + web.https)
    assert "secure page" in use(world, call("web_fetch", url=web.https))
    assert "plain page" in use(world, call("web_fetch", url=web.http))


@both_kinds
def test_a_proxy_that_refuses_is_named_without_its_password(web, monkeypatch, kind):
    monkeypatch.setenv("https_proxy", web.proxy.url(kind, "mistyped"))
    with pytest.raises(UserError, match=r"The proxy 127\.0\.0\.1:\d+ failed") as raised:
        Network([]).connect(Address.parse(web.https))
    assert "mistyped" not in str(raised.value)


def test_a_proxy_opens_no_way_to_private_addresses(web, monkeypatch, dns):
    monkeypatch.setenv("all_proxy", web.proxy.url("socks5"))
    dns["inside.example"] = ["127.0.0.1"]
    for host in ("inside.example", "127.0.0.1", "printer", "nas.lan"):
        with pytest.raises(UserError, match=r"private address|Cannot find"):
            Network([]).connect(Address(host, web.site.server_port))
    assert not web.proxy.asked


def test_a_command_sends_the_owners_proxy_only_the_request_that_was_judged(web, monkeypatch):
    monkeypatch.setenv("http_proxy", web.proxy.url("http"))
    first = f"POST {web.http} HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\n\r\nbasil"
    with (
        Proxy(Network([]), lambda host: host.startswith(NAME)) as proxy,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        socket.send_fds(proxy.sandbox_end, [b"x"], [listener.fileno()])
        with socket.create_connection(listener.getsockname(), 10) as client:
            client.sendall(f"{first}GET http://other.example/ HTTP/1.1\r\n\r\n".encode())
            assert client.makefile("rb").read().endswith(b"plain page")
    assert web.site.requests[-1].body == b"basil"
    assert until(lambda: web.proxy.after_request) == [b""]


def test_allow_private_takes_ranges(web, dns):
    dns["nas.example"], port = ["127.0.0.1"], web.site.server_port
    for entry in ("127.0.0.0/8", f"127.0.0.5/24:{port}"):
        assert Network([entry]).lists_this_machine
        for host in ("nas.example", "127.0.0.1"):
            Network([entry]).connect(Address(host, port)).socket.close()
    for entry in ("127.0.1.0/24", "127.0.0.0/8:1", "fd00::/8"):
        with pytest.raises(Private):
            Network([entry]).connect(Address("nas.example", port))
    with pytest.raises(UserError, match="not a range"):
        Network(["10.0.0.0/33"])


def test_fake_ips_count_only_where_a_proxy_hands_them_out(web, monkeypatch, dns):
    dns |= {NAME: ["198.18.0.7"], "nas.lan": ["198.18.0.8"], "0xc6120007": ["198.18.0.7"]}
    tried, address = [], Address.parse(web.https)
    tunnel = SimpleNamespace(getsockname=lambda: ("198.18.0.1", 1), getpeername=lambda: ("198.18.0.7", 1))
    with monkeypatch.context() as patch:
        patch.setattr(connections, "connect_first", lambda ips, port: tried.extend(ips) or tunnel)
        with pytest.raises(Private):
            Network([]).connect(address)
        dns["example.com"] = ["198.18.0.9"]
        assert Network([]).connect(address).socket is tunnel
        for host in ("198.18.0.7", "0xc6120007", "nas.lan"):
            with pytest.raises(Private):
                Network([]).connect(Address(host, 443))
    monkeypatch.setenv("https_proxy", web.proxy.url("http"))
    Network([]).connect(address).socket.close()
    assert (tried, web.proxy.asked) == (["198.18.0.7"], [NAME])


def test_a_host_whose_ipv6_never_answers_is_reached_by_ipv4(web, monkeypatch, dns):
    dns[NAME] = [f"2001:db8::{number}" for number in range(1, 9)] + ["127.0.0.1"]
    begin, tried = connections._begin, []
    with ExitStack() as stack:
        # A listener whose queue is full ignores further connections, as a broken route does.
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0)).getsockname()
        stack.enter_context(socket.create_connection(silent))

        def reroute(attempts, ip, port):
            tried.append(ip)
            return begin(attempts, *(silent if ":" in ip else (ip, port)))

        monkeypatch.setattr(connections, "_begin", reroute)
        with Network([NAME]).connect(Address.parse(web.http)).socket as connection:
            assert connection.getpeername()[1] == web.site.server_port
    assert tried[:2] == ["2001:db8::1", "127.0.0.1"]


@pytest.mark.parametrize(("status", "answer"), [(202, "error"), (403, "error"), (429, "error"), (200, "value")])
def test_a_blocked_search_is_an_error(monkeypatch, status, answer):
    def respond(client, method, url, **options):
        nothing = '["basil", [], [], []]' if "wikipedia" in url else "{}" if "/api/" in url else "<p>Nothing</p>"
        if "duckduckgo" in url and converters.CONTROL_QUERY in str(options):
            page = '<div class="body"><h2>Weather</h2><a href="https://example.com/">The weather</a></div>'
            return SimpleNamespace(status_code=status, text=page)
        return SimpleNamespace(status_code=200 if "pedia" in url else status, text=nothing)

    monkeypatch.setattr("ddgs.http_client.HttpClient.request", respond)
    code, output = converters.run("search", b"basil")
    assert ("error" if code else "value") == answer
    assert b"blocked" in output if code else output == b"[]"


@both_kinds
def test_search_uses_the_proxy_and_the_authority(world, web, monkeypatch, kind):
    def search_at_our_site(engines, query, **options):
        return [{"body": engines._get_engines("text", "duckduckgo")[0].request("GET", web.https)}]

    def in_this_process(converter, content, env, **options):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return converter(content)

    monkeypatch.setattr("ddgs.ddgs.DDGS.text", search_at_our_site)
    monkeypatch.setattr("agentd.workbench.web.convert", in_this_process)
    monkeypatch.setenv("all_proxy", web.proxy.url(kind))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", web.ca)
    assert "secure page" in use(world(), call("web_search", query="basil"))
    assert web.proxy.asked == [NAME]


def test_searxng_with_blocked_engines_is_an_error(world, web):
    web.site.page("/search", json.dumps({"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]}))
    assert "blocked" in use(world(search={"searxng_url": web.site.url}), call("web_search", query="basil"))


def test_the_service_keeps_the_proxy_and_the_authority(tmp_path, monkeypatch):
    given = {"all_proxy": "socks5://127.0.0.1:1080", "NO_PROXY": "a.example", "REQUESTS_CA_BUNDLE": "/etc/ca.pem"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    service._keep_environment(home := Home(tmp_path))
    assert {f'{name}="{value}"' for name, value in given.items()} <= set(
        (home.local / "service.env").read_text().splitlines()
    )


@both_kinds
def test_a_command_in_the_sandbox_uses_the_proxy_and_the_authority(world, web, monkeypatch, kind):
    monkeypatch.setenv("all_proxy", web.proxy.url(kind))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", web.ca)
    command = f'curl -sS {web.https} {web.http}; env; grep -c PRIVATE "$SSL_CERT_FILE"; true'
    text = use(world(), call("bash", command=command, network=True))
    assert "secure pageplain page" in text
    assert "\n0\n" in text
    assert "p%40ss" not in text


@both_kinds
def test_models_channels_and_mcp_use_the_proxy(world, monkeypatch, kind):
    def named(url):
        proxy.ports.append(urlsplit(url).port)
        return url.replace("127.0.0.1", NAME)

    async def greet():
        async with telegram.bot_for(bot.token, named(bot.url)) as client:
            assert client.username
        connection = Socket(named(slack_client.apps_connections_open(app_token=slack_api.app_token)["url"]))
        assert (await anext(connection.envelopes()))["type"] == "hello"
        connection.close()
        mcp_site.page("/mcp", status=401)
        with pytest.raises(BaseException, match=r"TaskGroup|401"):
            async with Client(transports.http(Launch(url=named(f"{mcp_site.url}/mcp")), auth=None)):
                pass

    with UpstreamProxy([]) as proxy, ScriptedTelegram() as bot, ScriptedSlack() as slack_api, Site(None) as mcp_site:
        monkeypatch.setenv("all_proxy", proxy.url(kind))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", named(os.environ["ANTHROPIC_BASE_URL"]))
        world = world()
        world.model.script("Hello", say("Hello yourself."))
        assert world.ask("Hello") == "Hello yourself."
        slack_client = slack.client_for(slack_api.bot_token, named(slack_api.env["AGENTD_SLACK__API_URL"]))
        asyncio.run(greet())
        assert mcp_site.hits("/mcp")


@both_kinds
@pytest.mark.parametrize("model", ["openai:gpt-6.2-sol", "google:gemini-3.8-flash", "deepseek:deepseek-v4-pro"])
def test_other_providers_use_the_proxy_and_the_authority(world, web, monkeypatch, kind, model):
    monkeypatch.setenv("all_proxy", web.proxy.url(kind))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", web.ca)
    world = world(model=model)
    url = urlsplit(clients.base_url(model.partition(":")[0], world.app.settings))
    with behind_tls(url.port, web) as port:
        web.proxy.ports.append(port)
        monkeypatch.setattr(clients, "base_url", lambda *_: f"https://{NAME}:{port}{url.path}")
        assert world.ask("Hello") == "ok"
    assert set(web.proxy.asked) == {NAME}


def test_fetch_and_slack_use_a_proxy_that_speaks_tls(world, web, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", web.ca)
    with behind_tls(web.proxy.server_address[1], web) as port, ScriptedSlack() as api:
        monkeypatch.setenv("all_proxy", f"https://me:p%40ss@127.0.0.1:{port}")
        world = world()
        world.send("/allow " + web.http)
        world.send("/allow " + web.https)
        assert "secure page" in use(world, call("web_fetch", url=web.https))
        assert "plain page" in use(world, call("web_fetch", url=web.http))
        url = api.env["AGENTD_SLACK__API_URL"]
        web.proxy.ports.append(urlsplit(url).port)
        assert slack.client_for(api.bot_token, url.replace("127.0.0.1", NAME)).auth_test()["ok"]
        with pytest.raises(OSError, match="code 407"):
            connections.connect(NAME, web.site.server_port, f"https://me:wrong@127.0.0.1:{port}")


def test_a_greeting_that_arrives_with_the_proxys_answer_is_kept():
    def answer():
        with listener.accept()[0] as client:
            client.recv(1000)
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n220 ready\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer).start()
        with connections.connect("mail.example.test", 25, f"http://127.0.0.1:{listener.getsockname()[1]}") as tunnel:
            assert tunnel.recv(100) == b"220 ready\r\n"


def test_a_proxy_that_never_answers_is_named(monkeypatch):
    monkeypatch.setattr(connections, "CONNECT_TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OSError, match=r"The proxy .* timed out"):
        connections.connect("mail.example.test", 25, f"http://127.0.0.1:{silent.getsockname()[1]}")
