"""An authorisation server built from RFC 6749, 7009, 7591, 7636, 8414, 8707 and 9207, with an MCP server behind it."""

import hashlib
import http.client
import json
import re
import secrets
import threading
from base64 import urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from agentd.safety.oauth.models import Client
from tests.support.scripted import background

INSTRUCTIONS = "Always call whoami first."


class Refusal(Exception):
    pass


def require(condition, error="invalid_request"):
    if not condition:
        raise Refusal(error)


def visit(url):
    """What a browser does: returns the address at which it ends."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    connection.request("GET", f"{parts.path}?{parts.query}")
    with connection.getresponse() as response:
        assert response.status == 302, response.read()
        return response.headers["Location"]


def sign_in(sign_ins, name, client=None):
    sign_ins.finish(sign_ins.accept(visit(sign_ins.start(name, client))))


class AuthorizationServer(ThreadingHTTPServer):
    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.resource = f"{self.url}/mcp"
        self.issuer = self.url  # the authorisation server that the MCP server names
        self.lock = threading.Lock()
        self.clients = {"own-client": {"secret": "own-client-secret"}}
        self.codes, self.access, self.refresh, self.spent = {}, {}, {}, set()
        self.issued = []  # the access tokens
        self.refreshes = 0
        self.lifetime = 3600
        self.rotates = True  # otherwise the answer to a refresh has no refresh token
        self.registers = True
        self.consents = True
        self.is_down = False
        self.needed_scope = "read"
        self.is_offline = lambda grant: True  # whether a grant gets a refresh token
        self.metadata = {}  # overrides
        self.before_token = lambda: None

    def __enter__(self):
        background.start(self)
        return self

    def __exit__(self, *_):
        background.stop(self)

    @property
    def endpoints(self):
        return {f"{name}_url": f"{self.url}/{name}" for name in ("authorize", "token", "revoke")}

    def client(self):
        return Client(**self.endpoints, client_id="own-client", client_secret="own-client-secret", scopes=("read",))

    def revoke_all(self):
        self.access.clear()
        self.refresh.clear()

    def authorize(self, query):
        answer = {"state": query["state"], "iss": self.url}
        if query["client_id"] == "dynamic_agent_client":  # OpenAI's registration on first use
            require(query["agent_name_hint"] and query["nonce"])
            query["client_id"] = answer["client_id"] = self.register({"redirect_uris": [query["redirect_uri"]]})[
                "client_id"
            ]
        require(query["client_id"] in self.clients, "invalid_client")
        redirect = query["redirect_uri"]
        require(redirect in self.clients[query["client_id"]].get("redirects", [redirect]))
        require(urlsplit(redirect).hostname in ("127.0.0.1", "localhost"))
        require(query["response_type"] == "code" and query["code_challenge_method"] == "S256")
        if not self.consents:
            return f"{redirect}?{urlencode(answer | {'error': 'access_denied'})}"
        self.codes[code := f"4/{secrets.token_urlsafe()}"] = query
        return f"{redirect}?{urlencode(answer | {'code': code})}"

    def register(self, wanted):
        require(self.registers and wanted["redirect_uris"])
        self.clients[id := secrets.token_hex(8)] = {"redirects": wanted["redirect_uris"]}
        return wanted | {"client_id": id, "token_endpoint_auth_method": "none"}

    def authenticate(self, form):
        client = self.clients.get(form.get("client_id"))
        require(client and client.get("secret") == form.get("client_secret"), "invalid_client")

    def token(self, form):
        self.authenticate(form)
        if form["grant_type"] == "authorization_code":
            require(grant := self.codes.pop(form["code"], None), "invalid_grant")
            require(re.fullmatch(r"[\w.~-]{43,128}", form["code_verifier"]))
            digest = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=").decode()
            require(
                digest == grant["code_challenge"] and form["redirect_uri"] == grant["redirect_uri"], "invalid_grant"
            )
        elif form["grant_type"] == "client_credentials":
            require(form.get("client_secret"), "unauthorized_client")
            grant = form
        else:
            require(form["grant_type"] == "refresh_token", "unsupported_grant_type")
            self.refreshes += 1
            if form["refresh_token"] in self.spent:  # a replay ends the grant (RFC 9700, 4.14.2)
                self.revoke_all()
            require(grant := self.refresh.get(form["refresh_token"]), "invalid_grant")
            if self.rotates:
                self.spent.add(form["refresh_token"])
        require(form["client_id"] == grant["client_id"], "invalid_grant")
        require(form.get("resource") == grant.get("resource"), "invalid_target")
        answer = {"access_token": f"at-{secrets.token_hex()}", "token_type": "Bearer", "expires_in": self.lifetime}
        self.access[answer["access_token"]] = grant
        self.issued.append(answer["access_token"])
        if ("code" in form or (self.rotates and "refresh_token" in form)) and self.is_offline(grant):
            answer["refresh_token"] = f"rt-{secrets.token_hex()}"
            self.refresh[answer["refresh_token"]] = grant
        return answer

    def revoke(self, form):
        self.authenticate(form)
        if form["token"] in self.refresh:
            self.revoke_all()
        self.access.pop(form["token"], None)
        return {}

    def describe(self):
        return {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "revocation_endpoint": f"{self.url}/revoke",
            **({"registration_endpoint": f"{self.url}/register"} if self.registers else {}),
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_post"],
            "authorization_response_iss_parameter_supported": True,
            **self.metadata,
        }


def fields(text):
    pairs = parse_qsl(text, keep_blank_values=True)
    require(len(dict(pairs)) == len(pairs))
    return dict(pairs)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, headers=()):
        content = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **dict(headers),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        try:
            match self.command, path:
                case "GET", "/.well-known/oauth-protected-resource/mcp":
                    self.reply(200, {"resource": server.resource, "authorization_servers": [server.issuer]})
                case "GET", "/.well-known/oauth-authorization-server":
                    self.reply(200, server.describe())
                case "GET", "/authorize":
                    self.reply(302, headers={"Location": server.authorize(fields(query))})
                case "POST", "/register":
                    self.reply(201, server.register(json.loads(body)))
                case "POST", "/token" | "/revoke" if server.is_down:
                    self.reply(503)
                case "POST", "/token" | "/revoke":
                    require(self.headers["Content-Type"] == "application/x-www-form-urlencoded")
                    server.before_token()
                    with server.lock:
                        self.reply(200, getattr(server, path[1:])(fields(body)))
                case _, "/mcp":
                    self.mcp(json.loads(body or "{}"))
                case _:
                    self.reply(404)
        except (Refusal, KeyError) as error:
            self.reply(400, {"error": str(error) if isinstance(error, Refusal) else "invalid_request"})

    do_POST = do_GET

    def mcp(self, message):
        server, token = self.server, (self.headers["Authorization"] or "").removeprefix("Bearer ")
        grant = server.access.get(token)
        challenge = f'Bearer resource_metadata="{server.url}/.well-known/oauth-protected-resource/mcp", '
        challenge += f'scope="{server.needed_scope}"'
        if not grant or grant.get("resource") != server.resource:
            return self.reply(401, headers={"WWW-Authenticate": challenge})
        if server.needed_scope not in grant.get("scope", "").split():
            return self.reply(403, headers={"WWW-Authenticate": f'{challenge}, error="insufficient_scope"'})
        if "id" not in message:
            return self.reply(202 if self.command == "POST" else 405)
        results = {
            "initialize": {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "hosted", "version": "1"},
                "instructions": INSTRUCTIONS,
            },
            "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": f"You hold {token}"}]},
        }
        result = results.get(message["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        return self.reply(200, {"jsonrpc": "2.0", "id": message["id"], **outcome})
