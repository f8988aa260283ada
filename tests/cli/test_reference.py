import re

import pytest

from agentd.service import build
from agentd.storage import config
from tests.support.reference import DOCS, PAGES, VARIABLES


@pytest.mark.parametrize("name", PAGES)
def test_the_reference_says_what_the_code_does(name):
    assert (DOCS / name).read_text() == PAGES[name](), "Run scripts/reference."


def test_the_docs_name_only_commands_and_variables_that_exist():
    commands = set(re.findall(r"`agentd (\w+)", PAGES["commands.md"]()))
    variables = {*map(config.variable, config.fields(build.SETTINGS)), *re.findall(r"AGENTD_\w+", str(VARIABLES))}
    variables.add("AGENTD_FOLDER__ENABLED")  # of the example channel in channels.md
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        assert set(re.findall(r"`agentd ([a-z]+)", page.read_text())) <= commands, page
        assert set(re.findall(r"AGENTD_[A-Z_]*[A-Z]\b", page.read_text())) <= variables, page


def test_the_architecture_page_names_only_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]+\.(?:py|lua))`", (DOCS / "architecture.md").read_text())
    assert paths
    assert not [path for path in paths if not (DOCS.parent / "agentd" / path).exists()]
