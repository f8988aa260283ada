"""One server, as `mcp.json` describes it."""

import difflib
import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from agentd.errors import UserError
from agentd.storage.config import Duration

INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")  # all that the SDK passes on of our environment
SPELLINGS = {"auth": "oauth", "serverurl": "url", "httpurl": "url", "transport": "type", "transporttype": "type"}
Tools = bool | list[str]  # all, none, or names that may hold `*`


class OAuth(BaseModel, frozen=True, coerce_numbers_to_str=True):
    """For a server that does not register clients by itself."""

    clientid: str = ""
    clientsecret: str = ""
    scopes: list[str] = []
    granttype: Literal["authorization_code", "client_credentials"] = "authorization_code"

    @field_validator("scopes", mode="before")
    @classmethod
    def _split(cls, scopes: Any) -> Any:
        return scopes.split() if isinstance(scopes, str) else scopes

    @property
    def needs_browser(self) -> bool:
        return self.granttype == "authorization_code"


class Server(BaseModel, frozen=True, coerce_numbers_to_str=True):
    name: str = Field(pattern=re.compile(r"^\w[\w .@-]{0,63}\Z"))  # compiled: pydantic's regex would take 6 MB
    description: str = ""
    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuth = OAuth()
    timeout: Duration = 120
    readonly: Tools = False
    functions: dict[str, Tools] = {}
    disabled: bool = False
    enabled: bool = True

    @classmethod
    def parse(cls, name: str, entry: Any) -> "Server":
        """Keys that only other clients know are ignored, unless they look like a typo of one of ours."""
        if not isinstance(entry, dict):
            raise UserError('It must be an object such as {"command": …} or {"url": …}.')
        fields = {}
        for spelled, value in entry.items():
            key = SPELLINGS.get(normalize_key(spelled), normalize_key(spelled))
            if key == "oauth":  # some clients have a word or a switch here, which we do not need
                value = {normalize_key(one): item for one, item in value.items()} if isinstance(value, dict) else None
            if value is not None:
                fields[key] = value
        if fields.get("envfile"):  # such a file's keys would not be redacted, and the agent may be able to change it
            fix = f"`agentd secrets set NAME`, then `agentd secrets grant NAME mcp:{name}`"
            raise UserError(f"`envFile` is not read. Remove it, and for each variable in that file run {fix}.")
        for key in fields.keys() - cls.model_fields.keys():
            if similar := difflib.get_close_matches(key, cls.model_fields, n=1, cutoff=0.8):
                raise UserError(f"`{key}` is unknown. Did you mean `{similar[0]}`?")
        try:
            return cls.model_validate({**fields, "name": name})
        except ValidationError as errors:
            error = errors.errors()[0]
        if error["loc"] == ("name",):
            raise UserError("A name takes up to 64 letters, digits, spaces, dots and dashes.")
        where = "".join(f"`{key}`: " for key in error["loc"][:1])
        raise UserError(f"{where}{error['msg'].removeprefix('Value error, ')}.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("It needs either a `command` or a `url`")
        if normalize_key(self.type) not in (("", "stdio") if self.command else ("", "http", "streamablehttp")):
            raise ValueError(f"`type` is {self.type!r}, but a `command` takes stdio and a `url` streamable HTTP")
        if not (self.oauth.needs_browser or (self.oauth.clientid and self.oauth.clientsecret)):
            raise ValueError("`client_credentials` needs a `clientId` and a `clientSecret`")
        if self.timeout > 3600:
            raise ValueError("`timeout` is in seconds, and at most 3600")
        return self

    @property
    def fingerprint(self) -> str:
        """Part of a grant's subject, so that another server under the same name inherits nothing."""
        return hashlib.sha256(repr((self.command, self.args, self.cwd, self.url)).encode()).hexdigest()[:6]

    @property
    def uses_oauth(self) -> bool:
        return bool(self.url) and "authorization" not in map(str.lower, self.headers)

    @property
    def may_sign_in(self) -> bool:
        return self.uses_oauth and self.oauth.needs_browser

    def reads_only(self, tool: str) -> bool:
        return _covers(self.readonly, tool)

    def allows(self, function: str, tool: str) -> bool:
        return _covers(self.functions.get(function, False), tool)

    def launch(self, secrets: Mapping[str, str], folder: Path) -> "Launch":
        """With `${NAME}` filled in from the secrets that were granted to it."""
        known = {name: os.environ[name] for name in INHERITED if name in os.environ} | dict(secrets)

        def value(found: re.Match[str]) -> str:
            name, default = _secret_named(found[1]), found[2]
            if name not in known and default is None:
                fix = f"Run `agentd secrets set {name}`, then `agentd secrets grant {name} mcp:{self.name}`."
                raise UserError(f"It needs the secret {name}. {fix}")
            return known.get(name, default)

        def filled(text: str) -> str:
            text = re.sub(r"^~(?=/|$)", "${HOME}", text)
            return re.sub(
                r"\$\{((?:input|config|command|workspaceFolder):(?!-)[^}]+|(?:env:)?\w+)(?::-([^}]*))?\}", value, text
            )

        if self.url:
            if not re.match(r"(?i)https?://[^/\s]", url := filled(self.url.strip())):
                raise UserError("`url` must start with https:// or http://.")
            headers = {name: filled(text).strip() for name, text in self.headers.items()}
            client = {"clientid": filled(self.oauth.clientid), "clientsecret": filled(self.oauth.clientsecret)}
            return Launch(url=url, headers=headers, oauth=self.oauth.model_copy(update=client))
        env = {**secrets, **{name: filled(text) for name, text in self.env.items()}}
        cwd, program = folder / filled(self.cwd), filled(self.command.strip())
        if self.cwd and not cwd.is_dir():
            raise UserError(f"Its `cwd`, {self.cwd}, is not a folder.")
        if not shutil.which(cwd / program if "/" in program else program, path=env.get("PATH")):
            fix = "Put its arguments in `args`" if " " in program else "Install it, or give its full path"
            raise UserError(f"There is no program {self.command!r}. {fix}.")
        return Launch(command=[program, *map(filled, self.args)], env=env, cwd=cwd)


class Launch(BaseModel, frozen=True):
    """How to reach a server. It holds secrets, and a change in it restarts the server."""

    command: list[str] = []
    env: dict[str, str] = {}
    cwd: Path = Path()
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuth = OAuth()
    signed_in: float = 0  # when, so that a session of one account is not used for the next


def _secret_named(variable: str) -> str:
    """VS Code asks its user for `${input:api-key}`. Here that is the secret API_KEY."""
    if variable.startswith(("config:", "command:", "workspaceFolder")):
        raise UserError(f"Only VS Code can fill in ${{{variable}}}. Write its value instead.")
    if variable.startswith("input:"):
        return re.sub(r"[^A-Z0-9]|^(?=\d)", "_", variable.removeprefix("input:").upper())
    return "HOME" if variable == "userHome" else variable.removeprefix("env:")


def normalize_key(key: str) -> str:
    """`readOnly`, `read_only` and `READ-ONLY` are one key."""
    return re.sub(r"[-_\s]", "", key).lower()


def _covers(tools: Tools, tool: str) -> bool:
    return tools if isinstance(tools, bool) else any(fnmatchcase(tool, pattern) for pattern in tools)
