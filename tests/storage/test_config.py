import pytest

from agentd.durable.schedules import Timetable
from agentd.errors import UserError
from agentd.service import build
from agentd.storage.home import Home


def load(folder, text):
    Home(folder).config.write_bytes(text.encode())
    return build.load_settings(Home(folder))


def test_a_file_works_as_people_save_and_type_it(tmp_path):
    settings = load(tmp_path, '\ufeffTimezone = "europe/oslo"\r\n\r\n[Heartbeat]\r\nevery = "1h 30m"')
    assert (settings.timezone, settings.heartbeat.every) == ("Europe/Oslo", 5400)
    assert Timetable(cron="@daily", zone="europe/oslo").upcoming(0, 1)[0].tzinfo == settings.zone


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[budget]\ndaily_dolars = 5", "config.toml. Did you mean `budget.daily_dollars`"),
        ('openai_url = "localhost:11434"', "`openai_url` in .*config.toml"),
        ("a = " + "[" * 3000, "config.toml is not valid TOML"),
    ],
    ids=["unknown", "wrong", "deep"],
)
def test_a_bad_setting_names_its_key_and_file(tmp_path, text, words):
    with pytest.raises(UserError, match=words):
        load(tmp_path, text)


def test_a_variable_that_names_a_whole_section_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTD_HTTP", "localhost:8420")
    with pytest.raises(UserError, match="AGENTD_HTTP__PORT"):
        load(tmp_path, "")


@pytest.mark.parametrize(
    ("slip", "meant"), [("HTTP_PORT", "HTTP__PORT"), ("MODLE", "MODEL"), ("TELEGRAM_OWNERS", "TELEGRAM__OWNERS")]
)
def test_a_mistyped_variable_is_named_and_an_unrelated_one_is_left_alone(tmp_path, monkeypatch, slip, meant):
    for unrelated in ("SERVICE_HOST", "PORT", "TOKEN", "URL"):
        monkeypatch.setenv(f"AGENTD_{unrelated}", "x")
    assert load(tmp_path, "").http.port == 8420
    monkeypatch.setenv(f"AGENTD_{slip}", "1")
    with pytest.raises(UserError, match=f"AGENTD_{slip}. Did you mean AGENTD_{meant}"):
        load(tmp_path, "")
