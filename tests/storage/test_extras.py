import importlib.util
import subprocess
import sys
import zipfile

import pytest

from agentd.errors import UserError
from agentd.storage import extras


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """An empty environment stands in for agentd's, and a folder for the package index."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    with zipfile.ZipFile(tmp_path / "tiny_extra-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny_extra.py", "")
        wheel.writestr("tiny_extra-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny-extra\nVersion: 1.0\n")
        wheel.writestr("tiny_extra-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny_extra-1.0.dist-info/RECORD", "")
    run = subprocess.run

    def elsewhere(command, **options):
        command[command.index("--python") + 1] = tmp_path / "env"
        return run([*command, "--no-index", "--find-links", tmp_path], **options)

    monkeypatch.setattr(subprocess, "run", elsewhere)
    monkeypatch.syspath_prepend(next((tmp_path / "env").glob("lib/*/site-packages")))


def test_requirements_come_from_the_package():
    assert any(requirement.startswith("faster-whisper") for requirement in extras.requirements("voice"))
    assert extras.is_installed("dev")


def test_a_missing_extra_is_installed(environment, monkeypatch):
    monkeypatch.setattr(extras, "requirements", lambda extra: ["tiny-extra>=1"])
    assert not extras.is_installed("tiny")
    extras.ensure("tiny")
    assert extras.is_installed("tiny")


def test_beside_a_read_only_environment_it_goes_into_the_home(environment, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTD_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("AGENTD_LOCAL_DIR", raising=False)
    monkeypatch.setattr(extras.os, "access", lambda path, mode: False)
    monkeypatch.setattr(extras, "requirements", lambda extra: ["tiny-extra>=1"])
    (outdated := extras.folder().with_name("older")).mkdir(parents=True)
    with pytest.raises(UserError, match="read-only"):
        extras.ensure("browser")
    extras.ensure("tiny")
    assert extras.is_installed("tiny") and not outdated.exists()
    assert importlib.util.find_spec("tiny_extra").origin.startswith(str(tmp_path / "home/local/extras"))


def test_a_failure_names_its_cause_and_the_command(environment, monkeypatch):
    monkeypatch.setattr(extras, "requirements", lambda extra: ["tiny-extra>=2"])
    with pytest.raises(UserError, match=r"tiny-extra.*`agentd install tiny`"):
        extras.ensure("tiny")
