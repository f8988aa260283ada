"""Skills: reading them, the prompt, and the commands."""

import json
import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.cli.app import execute
from agentd.errors import UserError
from agentd.skills.catalog import BUNDLED, MAX_LISTING_LENGTH, parse
from agentd.skills.service import SkillService
from agentd.skills.store import SkillStore
from agentd.storage.home import Home
from tests.support.harness import until
from tests.support.scripted.model import call


def text(name, description="Does a job.", body="Step one."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


@pytest.fixture
def skills(tmp_path, monkeypatch):
    (home := Home(tmp_path.resolve() / "home")).create()
    monkeypatch.setenv("AGENTD_HOME", str(home.root))
    return SkillStore(home)


@pytest.fixture
def cli(skills, capsys):
    def run(*arguments, code=0):
        assert execute(["skills", *map(str, arguments)]) == code, capsys.readouterr()
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


@pytest.mark.parametrize(
    ("header", "description"),
    [
        ("description: Use when: tea is due", "Use when: tea is due"),
        ("description: Fix issue #12", "Fix issue #12"),
        ("description: [beta] Brew tea", "[beta] Brew tea"),
        ('description: "Tea" means: green', '"Tea" means: green'),
        ('description: "Brew: tea"', "Brew: tea"),
        ("description: Brew tea.\n  Use when: thirsty", "Brew tea. Use when: thirsty"),
        ("description:\n  Use when: thirsty\n  or cold", "Use when: thirsty or cold"),
        ("description: |\n  Brew\n\n  tea", "Brew tea"),
        ("Description: yes", "yes"),
        ("description:\xa0Pasted\xa0text", "Pasted text"),
        ("description: Tea\nargument-hint: [a] [b]\nmetadata:\n  version: 1\nallowed-tools: [a, b]", "Tea"),
    ],
)
def test_headers_work_as_people_write_them(tmp_path, header, description):
    clean = f"---\nname: tea\n{header}\n---\nBoil.\n\n---\nPour.\n"
    for saved in (clean, "\ufeff" + clean.replace("\n", "\r\n"), "\n\n" + clean.replace("---\n", "--- \n")):
        skill = parse(tmp_path / "tea.md", saved.encode())
        assert (skill.name, skill.description, skill.advice) == ("tea", description, ())


@given(st.text("ab:#[]{}'\"-|>,&*!\\ é", max_size=30))
def test_a_description_that_starts_with_a_word_is_taken_as_it_stands(rest):
    assert parse(BUNDLED / "a.md", text("a", f"Use{rest}").encode()).description == " ".join(f"Use{rest}".split())


@given(st.lists(st.sampled_from([*"\n :[]{}'\"-|>?&*!a\x07", "name: ", "description: "])).map("".join))
def test_any_header_loads_or_is_explained(header):
    try:
        assert parse(BUNDLED / "a.md", f"---\n{header}\n---\n".encode()).description
    except UserError as problem:
        assert str(problem).startswith("Its ")
        assert "\n" not in str(problem)


def test_both_layouts_load_and_each_broken_skill_is_named_with_its_cause(skills, tmp_path):
    put(skills.folder / "folder/SKILL.md", text("folder"))
    put(skills.folder / "lower/skill.md", text("lower"))
    put(skills.folder / "Single.MD", "---\ndescription: Has no name\n---\nBody")
    broken = {
        "bare.md": ("# Only a heading", "must begin"),
        "yaml.md": (text("[unclosed"), "not valid YAML"),
        "deep.md": (text("deep", "[" * 9000), "not valid YAML"),
        "mute.md": ("---\nname: mute\n---\n", "needs a `description:`"),
        "wide.md": (text("wide").encode("utf-16-le"), "UTF-8"),
        "huge.md": (text("huge", body="x" * 1_000_000), "larger than 1 MB"),
        "a-copy.md": (text("folder"), "taken by folder"),
        "SKILL.md": (text("loose"), "folder of its own"),
        "empty/notes.txt": ("", "no SKILL.md"),
    }
    for name, (content, _) in broken.items():
        put(skills.folder / name, content)
    (skills.folder / "link").symlink_to(put(tmp_path / "private/SKILL.md", text("link")).parent)
    os.mkfifo(skills.folder / "pipe.md")
    catalog = skills.catalog()
    assert {skill.name for skill in catalog.skills.values() if not skill.bundled} == {"folder", "lower", "Single"}
    causes = {name.split("/")[0]: cause for name, (_, cause) in broken.items()} | {"link": "link", "pipe.md": "neither"}
    assert {entry.name for entry in catalog.broken} == set(causes)
    for name, cause in causes.items():
        assert cause in catalog.broken[skills.folder / name]


def test_bundled_skills_follow_the_format_and_give_way_to_the_owners(skills):
    catalog = skills.catalog()
    assert not catalog.broken
    assert not [skill.advice for skill in catalog.skills.values() if skill.advice]
    example = re.search(r"```markdown\n(.*?)```", skills.body(catalog.find("writing-skills")), re.DOTALL)[1]
    assert not parse(skills.folder / "monthly-expenses/SKILL.md", example.encode()).advice
    own = put(skills.folder / "writing-skills.md", text("writing-skills", body="My way."))
    assert skills.body(skills.catalog().find("writing-skills")) == "My way."
    own.unlink()
    assert skills.catalog().find("writing-skills").bundled


def test_with_500_skills_the_listing_is_bounded_and_each_can_be_found(skills):
    for number in range(500):
        put(
            skills.folder / f"job-{number}/SKILL.md",
            text(f"job-{number}", "Filler. " * 100 + f"Handles topic{number}."),
        )
    newest = (skills.folder / "job-499/SKILL.md").stat().st_ctime

    def saved_later():
        put(skills.folder / "zz.md", text("zz", "Résumés, 履歴書"))
        return (skills.folder / "zz.md").stat().st_ctime > newest

    until(saved_later)
    catalog = skills.catalog()
    assert len(catalog.listing) < MAX_LISTING_LENGTH + 100
    assert "- zz: " in catalog.listing
    assert "- writing-skills: " in catalog.listing
    *listed, rest = catalog.listing.splitlines()
    assert len(listed) + int(rest.split()[0]) == len(catalog.skills)
    for number in range(500):
        assert catalog.search(f"topic{number}")[0].name == f"job-{number}"
    assert [catalog.search(query)[0].name for query in ('handling a "RESUME"?', "履歴書")] == ["zz", "zz"]


def test_a_new_or_edited_skill_is_known_on_the_next_turn_and_the_cache_holds(daemon, chat):
    def turn():
        daemon.model.script(chat, "done")
        daemon.ask(chat, "long enough to be cached " * 400 + chat)
        return daemon.model.seen(chat)[-1]

    first = turn()
    assert "- writing-skills: " in first.system
    file = put(daemon.workspace / f"skills/{chat}-tea/SKILL.md", text(f"{chat}-tea", "Use when: thirsty", "Boil it."))
    second = turn()
    assert f"Added: - {chat}-tea: Use when: thirsty" in second.last
    assert "Boil it." not in second.system + second.text
    file.write_text(file.read_text().replace("Boil", "Chill"))
    third = turn()
    assert f"Added: - {chat}-tea" in third.last
    assert "Skills" not in turn().last
    assert (third.system, third.body["tools"]) == (first.system, first.body["tools"])
    assert third.usage["cache_read_input_tokens"] > second.usage["cache_read_input_tokens"] > 0
    assert "Chill it." in daemon.use(call("skill", name=f"{chat}-TEA")).text
    assert f"{chat}-tea" in daemon.use(call("skill", query="thirsty")).text
    assert f"Similar: {chat}-tea" in daemon.use(call("skill", name=chat)).text
    shutil.rmtree(file.parent)
    assert f"Removed: - {chat}-tea" in turn().last


def test_the_agent_writes_a_skill_hears_of_its_mistake_and_runs_its_script(daemon, chat):
    assert "skills/NAME/SKILL.md" in daemon.use(call("skill", name="writing-skills")).text
    assert "name: writing-skills" in daemon.use(call("read", path=str(BUNDLED / "writing-skills/SKILL.md"))).text
    path = f"skills/{chat}/SKILL.md"
    assert "needs a `description:`" in daemon.use(call("write", path=path, content="---\nname: Other\n---\nGo")).text
    assert f"The skill {chat} does not load" in daemon.cli("status").stdout
    assert "is broken" in daemon.use(call("skill", name=chat)).text
    fixed = daemon.use(call("edit", path=path, old="Other", new="Other\ndescription: Greets")).text
    assert "is ready" in fixed
    assert f"should match that of its file or folder, `{chat}`" in fixed
    daemon.use(call("write", path=f"skills/{chat}/scripts/go.sh", content="echo hello"))
    assert daemon.use(call("bash", command=f"sh skills/{chat}/scripts/go.sh")).text.strip() == "hello"
    shutil.rmtree(daemon.workspace / "skills" / chat)


def test_the_owner_adds_lists_shows_removes_and_brings_back_a_skill(cli, skills, tmp_path):
    source = put(tmp_path / "download/SKILL.md", text("tea", body="Boil.")).parent
    put(source / "scripts/go", "#!/bin/sh\n").chmod(0o755)
    assert "Added tea" in cli("add", source)
    assert "Added Coffee" in cli("add", put(tmp_path / "one.md", text("Coffee")))
    put(skills.folder / "bad.md", "oops")
    sources = {row["name"]: row["source"] for row in cli("list", "--json")}
    assert sources.items() >= {"tea": "workspace", "writing-skills": "bundled", "bad.md": "broken"}.items()
    assert "Boil." in cli("show", "tea")
    put(source / "SKILL.md", text("tea", body="Chill."))
    assert "already have tea" in cli("add", source, code=1)
    cli("add", source / "SKILL.md", "--replace")
    assert cli("show", "tea", "--json")["body"] == "Chill."
    for name in ("tea", "bad"):
        cli("remove", name)
    assert names(skills.folder) == ["README.md", "coffee.md"]
    assert "no skill named tea" in cli("show", "tea", code=1)
    cli("rollback", "tea", cli("history", "tea", "--json")[-1]["id"])
    assert "Boil." in cli("show", "tea")
    assert os.access(skills.folder / "tea/scripts/go", os.X_OK)
    assert "comes with agentd" in cli("remove", "writing-skills", code=1)
    assert "no skill named .." in cli("remove", "..", code=1)


def test_adding_from_git_takes_all_or_the_chosen_and_skips_one_that_leaks(cli, skills, tmp_path):
    repository = tmp_path / "collection"
    for name in ("one", "two", "leaky"):
        put(repository / f"skills/{name}/SKILL.md", text(name))
    (repository / "skills/leaky/key").symlink_to(put(tmp_path / "key", "private"))
    put(repository / "LICENSE", "MIT")
    (repository / "skills/one/LICENSE").symlink_to("../../LICENSE")
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.org commit -qm Add"):
        subprocess.run(["git", *command.split()], cwd=repository, check=True)
    assert "leads out" in cli("add", repository.as_uri(), "--only", "leaky", code=1)
    assert "no skill named three" in cli("add", repository.as_uri(), "--only", "three", code=1)
    assert "could not clone" in cli("add", (tmp_path / "missing").as_uri(), code=1)
    assert "neither a file" in cli("add", tmp_path / "missing", code=1)
    assert names(skills.folder) == ["README.md"]
    cli("add", repository.as_uri(), "--only", "one")
    assert names(skills.folder) == ["README.md", "one"]
    assert "leads out" in cli("add", repository.as_uri())
    assert names(skills.folder) == ["README.md", "one", "two"]
    assert (skills.folder / "one/LICENSE").read_text() == "MIT"


def test_a_collection_adds_its_good_skills_and_names_every_other(cli, skills, tmp_path):
    files = {"a": text("tea"), "a/inner": text("nested"), "b": "oops", "c": text("tea"), "d": text("jam")}
    for folder, content in files.items():
        put(tmp_path / f"all/{folder}/SKILL.md", content)
    printed = cli("add", tmp_path / "all")
    assert names(skills.folder) == ["README.md", "jam", "tea"]
    assert all(f"all/{folder}/SKILL.md" in printed for folder in ("a/inner", "b", "c"))
    assert cli("add", tmp_path / "all", "--only", "nested") == "Added nested.\n"


def test_the_address_of_a_folder_in_a_browser_adds_that_folder(cli, skills, tmp_path, monkeypatch):
    for name in ("one", "two"):
        put(tmp_path / f"me/repo/skills/{name}/SKILL.md", text(name))
    for command in ("init -qb trunk", "add .", "-c user.name=a -c user.email=a@example.org commit -qm Add"):
        subprocess.run(["git", *command.split()], cwd=tmp_path / "me/repo", check=True)
    rewrite = put(tmp_path / "gitconfig", f'[url "{tmp_path.as_uri()}/"]\ninsteadOf = https://forge.invalid/\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(rewrite))
    assert cli("add", "https://forge.invalid/me/repo/tree/trunk/skills/two") == "Added two.\n"


def test_loose_and_linked_skills_of_a_collection_are_added_or_named(skills, tmp_path):
    source = tmp_path / "collection"
    put(source / "skills/one/SKILL.md", text("one"))
    put(source / "two.md", text("two"))
    put(source / "three.md", "---\nname: three\n---\nIt has no description.")
    put(source / "CONTRIBUTING.md", "Be kind.")
    (source / "skills/four").symlink_to(put(tmp_path / "elsewhere/SKILL.md", text("four")).parent)
    (source / "alias").symlink_to(source / "skills")
    added, skipped = SkillService(Home.find()).add(str(source))
    assert [skill.name for skill in added] == ["one", "two"]
    [linked, broken] = skipped
    assert "four/SKILL.md" in linked and "leads out" in linked
    assert "three.md" in broken and "description" in broken


def test_a_long_skill_is_read_whole(daemon, chat):
    body = "\n".join(f"Step {number}: stir it once more." for number in range(2500))
    file = put(daemon.workspace / f"skills/{chat}.md", text(chat, body=body))
    result = daemon.use(call("skill", name=chat)).text
    file.unlink()
    assert len(body) > 60_000 and body in result
