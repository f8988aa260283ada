"""Files as people save them: in any encoding, and sometimes wrong."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.errors import UserError
from agentd.mcp.store import Servers
from agentd.safety.secrets import Secrets
from agentd.service import build, doctor, owner_files
from agentd.storage.home import Home
from agentd.storage.text import decode
from tests.support.scripted.model import call

CSVS = {
    "utf-16": "name,city\r\nZoë,東京\r\n",
    "gbk": "姓名,城市\r\n张三,北京\r\n李四,上海\r\n",
    "cp1252": "name,city\r\nJosé,Málaga\r\n",
}


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.create()
    return home


def problems(app):
    return "\n".join(app.features.problems())


@given(st.text())
def test_valid_utf_8_is_read_as_utf_8(text):
    assert decode(text.encode()).text == text.removeprefix("\ufeff")


def test_short_and_odd_texts_are_read_rightly():
    western = ["café", "naïve", "Tromsø", "£5", "price €5", "déjà vu", "São João", "20°C", "Größe"]
    others = {"\x1b$B$3$s\x1b(B": "utf-8", "имя, город, Иван, Москва": "cp1251", "สวัสดีครับ ผมชื่อสมชาย": "cp874"}
    for text, encoding in (dict.fromkeys(western, "cp1252") | others).items():
        assert decode(text.encode(encoding)).text == text


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_memory_skills_and_settings_are_read_and_appended_to_in_their_encoding(world, encoding):
    world = world()
    home, logs = world.home, world.app.memory.logs
    log = f"memory/{datetime.now(UTC).date()}.md"
    for name, text in {
        "workspace/MEMORY.md": "- Likes the café\r\n",
        f"workspace/{log}": "- 00:00 Met Zoë\r\n",
        "workspace/skills/order/SKILL.md": "---\nname: order\ndescription: Order a crêpe\n---\nDo it.",
        "config.toml": 'default_chat = "café"',
        "mcp.json": '{"mcpServers": {"a": {"command": "true", "description": "Menü"}}}',
    }.items():
        (home.root / name).parent.mkdir(parents=True, exist_ok=True)
        (home.root / name).write_bytes(text.encode(encoding))
    world.ask("hello")
    assert all(word in world.last.system for word in ("the café", "Met Zoë", "Menü"))
    assert world.app.skills.catalog().find("order").description == "Order a crêpe"
    assert build.load_settings(home).default_chat == "café"
    assert ("read as windows-1252" in problems(world.app)) == (encoding == "cp1252")
    logs.append(log, ["- 00:01 Señor"])
    assert (home.workspace / log).read_bytes() == "- 00:00 Met Zoë\r\n- 00:01 Señor\r\n".encode(encoding)
    logs.append(log, ["- 00:02 東京"])
    now = "utf-8" if encoding == "cp1252" else encoding
    assert (home.workspace / log).read_bytes() == "- 00:00 Met Zoë\r\n- 00:01 Señor\r\n- 00:02 東京\r\n".encode(now)


def test_a_log_with_old_mac_line_endings_or_a_stray_nul_is_read_and_added_to(world):
    logs, log = world().app.memory.logs, "memory/2026-01-02.md"
    logs.write(log, "- 09:00 one\r- 10:00 two\0\r")
    logs.append(log, ["- 11:00 three"])
    assert [note.text for note in logs.notes(log)] == ["one", "two\0", "three"]


def test_a_memory_that_cannot_be_decoded_is_named_and_left_as_it_is(world):
    world = world()
    (file := world.home.workspace / "MEMORY.md").write_bytes(content := "- Likes tea\n".encode("utf-16-le"))
    world.ask("hello")
    assert "\0" not in world.last.system
    assert "UTF-16" in problems(world.app)
    with pytest.raises(UserError, match="UTF-16"):
        world.app.memory.logs.write("MEMORY.md", "- New\n")
    assert file.read_bytes() == content


@pytest.mark.parametrize("encoding", CSVS)
def test_a_csv_is_read_grepped_and_edited_in_its_encoding(daemon, chat, encoding):
    text = CSVS[encoding]
    row = text.splitlines()[1]
    name, city = row.split(",")
    (daemon.workspace / chat).mkdir()
    (file := daemon.workspace / chat / "a.csv").write_bytes(text.encode(encoding))
    (daemon.workspace / chat / "b.csv").write_text(f"{city}\n")
    shown = daemon.use(call("read", path=str(file))).text
    assert shown.startswith(text.replace("\r", "")) and "[Read as " in shown
    found = daemon.use(call("grep", pattern=f"{city}$", path=chat)).text.splitlines()
    assert found[:2] == [f"{chat}/b.csv:1:{city}", f"{chat}/a.csv:2:{row}"]
    daemon.use(call("edit", path=str(file), old=name, new=city))
    assert file.read_bytes() == text.replace(name, city).encode(encoding)
    if encoding == "cp1252":
        assert "windows-1252" in daemon.use(call("edit", path=str(file), old="name", new="名前")).text
        assert file.read_bytes() == text.replace(name, city).encode(encoding)


@pytest.mark.parametrize("wrong", ['{"KEY": "hunter2-value",}', '{"KEY": 123456}', "[]"])
def test_wrong_secrets_stop_no_message_and_are_named_everywhere_and_once_in_chat(world, caplog, wrong):
    world = world()
    world.app.secrets.set("KEY", "hunter2-value")
    world.home.secrets.write_text(wrong)
    assert world.ask("it is hunter2-value")
    assert "[secret KEY]" in world.last.text
    for _ in range(2):
        owner_files.announce(world.app, [world.app.secrets.file])
    assert sum("secrets.json" in text for text in world.said()) == caplog.text.count("secrets.json") == 1
    assert "last good version" in problems(world.app)
    finding = next(doctor.examine(world.home, call_model=False))
    assert finding.state == "failed" and "secrets.json" in finding.text
    world.home.secrets.write_text('{"KEY": "mended"}')
    assert world.app.secrets.get("KEY") == "mended" and "secrets.json" not in problems(world.app)


def test_the_last_good_versions_outlast_a_restart_and_no_save_overwrites_a_wrong_file(home):
    build.save_settings(home, {"budget.daily_dollars": 3})
    secrets = Secrets(home)
    secrets.set("KEY", "hunter2-value")
    secrets.grant("KEY", "mcp:a")
    secrets.grant("KEY", "mcp:b")
    secrets.revoke("KEY", "mcp:b")
    Servers(home, secrets).add("a", {"command": "true"})
    files = [home.config, home.secrets, secrets.grants_path, home.root / "mcp.json"]
    for file in files:
        file.write_text(file.read_text() + ",")
    before = [file.read_bytes() for file in files]
    secrets = Secrets(home)
    servers = Servers(home, secrets)
    assert build.load_settings(home).budget.daily_dollars == 3
    assert (secrets.granted("mcp:a"), secrets.granted("mcp:b")) == ({"KEY": "hunter2-value"}, {})
    assert list(servers.active()) == ["a"]
    for save in (
        lambda: build.save_settings(home, {"max_steps": 9}),
        lambda: secrets.set("OTHER", "value"),
        lambda: secrets.grant("KEY", "mcp:c"),
        lambda: servers.add("b", {"command": "true"}),
    ):
        with pytest.raises(UserError, match="valid"):
            save()
    assert [file.read_bytes() for file in files] == before
    assert {copy.stat().st_mode & 0o777 for copy in (home.local / "last-good").iterdir()} == {0o600}


def test_wrong_secrets_with_no_good_version_stop_the_start(home):
    home.secrets.write_text('{"KEY": "hunter2-value",}')
    with pytest.raises(UserError, match=r"secrets\.json is not a valid"):
        build.build(home, build.load_settings(home))


def test_a_wrong_config_never_falls_back_to_the_defaults_nor_secrets_to_deleted_ones(home):
    build.load_settings(home)
    home.config.write_text("[budget]\ndaily_dollars = 1,")
    with pytest.raises(UserError, match="not valid TOML"):
        build.load_settings(home)
    home.secrets.write_text(json.dumps({"KEY": "hunter2-value"}))
    assert Secrets(home).get("KEY")
    home.secrets.unlink()
    assert not Secrets(home).get("KEY")
    home.secrets.write_text("{,}")
    assert not Secrets(home).get("KEY")


def test_a_removed_secret_is_left_in_no_file_even_if_the_removal_is_cut_off(home, monkeypatch):
    secrets = Secrets(home)
    secrets.set("KEY", "hunter2-value")
    assert "hunter2-value" in (home.local / "last-good/secrets.json").read_text()
    monkeypatch.setattr(secrets.file, "_keep", lambda text: None)
    secrets.remove("KEY")
    assert not [file for file in home.root.rglob("*") if file.is_file() and b"hunter2-value" in file.read_bytes()]
