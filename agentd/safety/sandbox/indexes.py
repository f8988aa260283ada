"""The package indexes that pip, uv and npm use on this machine, and the same settings without credentials."""

import ast
import json
import netrc
import os
import re
import shutil
import subprocess
import sys
import tomllib
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from agentd.errors import UserError
from agentd.safety.addresses import Address

Kind = Literal["python", "npm"]
QUERY_TIMEOUT = 30
PIP_CONFIG, UV_CONFIG, NPM_CONFIG = "pip.conf", "uv/uv.toml", "npmrc"


@dataclass(frozen=True)
class Index:
    kind: Kind
    url: str  # without credentials, and ending in a slash
    authorization: str | None = field(default=None, repr=False)
    ca_file: str | None = None

    @property
    def address(self) -> Address:
        return Address.parse(self.url)


@dataclass(frozen=True)
class Configuration:
    indexes: list[Index]
    files: dict[str, str]  # by name, the installers' settings for a sandbox


def configured() -> Configuration:
    """Asking the installers takes about a second, so the answer is kept until their settings change."""
    home = Path.home()
    files = [*_uv_files(), _user_folder() / "pip/pip.conf", Path("/etc/pip.conf"), Path("/etc/xdg/pip/pip.conf")]
    files += [home / ".pip/pip.conf", home / ".npmrc", home / ".netrc"]
    relevant = re.compile(r"pip_|uv_|npm_|xdg_config|(home|path|netrc)$", re.IGNORECASE)
    variables = sorted(item for item in os.environ.items() if relevant.match(item[0]))
    return _configured(repr((variables, [_read(file) for file in files])))


@lru_cache(maxsize=1)
def _configured(_settings: str) -> Configuration:
    with ThreadPoolExecutor() as pool:
        parts = list(pool.map(lambda ask: ask(), (_pip, _uv, _npm)))
    indexes = [index for part in parts for index in part.indexes]
    # If two installers share an index, the entry with credentials serves both.
    indexes.sort(key=lambda index: not index.authorization)
    return Configuration(indexes, {name: text for part in parts for name, text in part.files.items()})


def uv_program() -> str:
    from uv import find_uv_bin

    return os.path.realpath(find_uv_bin())


def _pip() -> Configuration:
    pip = _which("pip3") or _which("pip")
    listed = dict(re.findall(r"(?m)^(\S+?)=(['\"].*)$", _ask(pip, "config", "list")))

    def setting(name: str) -> str:
        values = (listed.get(f"{section}.{name}") for section in (":env:", "install", "global"))
        return str(ast.literal_eval(next(filter(None, values), "''")))

    main = setting("index-url").split() or _default(r"--index-url <url>", _ask(pip, "install", "--help"))
    extra = setting("extra-index-url").split()
    lines = {"index-url": map(_public, main), "extra-index-url": map(_public, extra)}
    text = "".join(f"{name} = {value}\n" for name, urls in lines.items() if (value := " ".join(urls)))
    text += f"trusted-host = {' '.join(setting('trusted-host').split())}\n"
    indexes = [_python_index(url, ca_file=setting("cert") or None) for url in main + extra if _is_remote(url)]
    return Configuration(indexes, {PIP_CONFIG: f"[global]\ndisable-pip-version-check = true\n{text}"})


def _uv() -> Configuration:
    import tomlkit

    entries = _uv_entries()
    defaults = [entry for entry in entries if entry.get("default")][:1]
    entries = [entry for entry in entries if not entry.get("default")] + defaults
    built_in = [] if defaults else _default(r"--default-index <\w+>", _ask(uv_program(), "pip", "install", "--help"))
    indexes = [_python_index(url) for url in built_in]
    for entry in entries:
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", entry.get("name", "")).upper()
        login = os.environ.get(f"{prefix}_USERNAME", ""), os.environ.get(f"{prefix}_PASSWORD", "")
        if _is_remote(entry["url"]):
            indexes.append(_python_index(entry["url"], login))
    kept = ("name", "default", "explicit")
    public = [{"url": _public(entry["url"]), **{key: entry[key] for key in kept if key in entry}} for entry in entries]
    return Configuration(indexes, {UV_CONFIG: tomlkit.dumps({"index": public} if public else {})})


def _uv_entries() -> list[dict[str, Any]]:
    """As `[[index]]` tables, in order of priority. uv has no command that prints its settings in a stable form."""
    entries: list[dict[str, Any]] = []
    for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        for word in os.environ.get(variable, "").split():
            name, url = re.findall(r"^(?:([\w.-]+)=)?(.+)", word)[0]
            is_default = variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
            entries.append({"url": url, "default": is_default, **({"name": name} if name else {})})
    for file in _uv_files():
        try:
            settings = tomllib.loads(_read(file))
        except tomllib.TOMLDecodeError:
            continue  # uv itself tells the owner, and other commands must still run
        for table in (settings, settings.get("pip", {})):
            entries += [entry for entry in table.get("index", []) if "url" in entry]
            entries += [{"url": url} for url in table.get("extra-index-url", [])]
            entries += [{"url": table["index-url"], "default": True}] if "index-url" in table else []
    return entries


def _uv_files() -> list[Path]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(folder, UV_CONFIG) for folder in (str(_user_folder()), *system, "/etc")]


def _npm() -> Configuration:
    settings = json.loads(_ask(_which("npm"), "config", "list", "--json") or "{}")
    registries = {key: url for key, url in settings.items() if re.fullmatch(r"(@.+:)?registry", key)}
    # npm prints no credentials, so they are read from the files that it names.
    text = "\n".join(_read(Path(settings[key])) for key in ("globalconfig", "userconfig") if settings.get(key))
    text = re.sub(r"\$\{(\w+)\??\}", lambda name: os.environ.get(name[1], ""), text)
    logins = {key: value.strip().strip("'\"") for key, value in re.findall(r"(?m)^\s*(//\S+?)\s*=(.*)$", text)}
    logins |= {name[11:]: value for name, value in os.environ.items() if name.lower().startswith("npm_config_//")}
    indexes = [
        Index("npm", _base(url), _npm_authorization(url, logins), settings.get("cafile"))
        for url in registries.values()
        if _is_remote(url)
    ]
    lines = [f"{key}={_public(url)}" for key, url in registries.items()]
    lines += ["audit=false", "update-notifier=false"]  # an audit uploads the list of dependencies
    return Configuration(indexes, {NPM_CONFIG: "\n".join(lines) + "\n"})


def _npm_authorization(url: str, logins: dict[str, str]) -> str | None:
    """The login for the registry's path, or for the nearest path above it."""
    place = _base(url).partition(":")[2]
    while place := place.rpartition("/")[0]:
        for prefix in (f"{place}/:", f"{place}:"):
            if token := logins.get(f"{prefix}_authToken"):
                return f"Bearer {token}"
            if encoded := logins.get(f"{prefix}_auth"):
                return f"Basic {encoded}"
            with suppress(KeyError, ValueError):
                return _basic(logins[f"{prefix}username"], b64decode(logins[f"{prefix}_password"]).decode())
    return _basic(*_login_in(url))


def _python_index(url: str, login: tuple[str, str] = ("", ""), ca_file: str | None = None) -> Index:
    authorization = _basic(*_login_in(url)) or _basic(*login)
    with suppress(OSError, netrc.NetrcParseError):
        if not authorization and (saved := netrc.netrc(os.environ.get("NETRC")).hosts.get(Address.parse(url).host)):
            authorization = _basic(saved[0], saved[2])
    return Index("python", _base(url), authorization, ca_file)


def _login_in(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return unquote(parts.username or ""), unquote(parts.password or "")


def _basic(user: str, password: str) -> str | None:
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}" if user or password else None


def _public(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url, count=1)


def _base(url: str) -> str:
    return _public(url).rstrip("/") + "/"


def _is_remote(url: str) -> bool:
    with suppress(UserError):
        return url.startswith(("http://", "https://")) and bool(Address.parse(url))
    return False


def _default(option: str, help_text: str) -> list[str]:
    """The first address that an installer's help gives after an option."""
    return re.findall(rf"(?s){option}.*?(https://[^\s>)]+)", help_text)[:1]


def _which(name: str) -> str | None:
    folders = [folder for folder in os.get_exec_path() if folder.startswith("/")]
    return shutil.which(name, path=":".join([*folders, f"{sys.base_prefix}/bin"]))


def _ask(program: str | None, *arguments: str) -> str:
    """What it prints, or nothing if it is missing or broken. It runs in `/`, where no command can leave settings."""
    if program:
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(
                [program, *arguments],
                cwd="/",
                env={**os.environ, "COLUMNS": "1000"},
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                text=True,
                timeout=QUERY_TIMEOUT,
            )
    return ""


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text("utf-8-sig", errors="replace")
    return ""
