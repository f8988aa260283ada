"""A command cannot redirect what the owner later pushes or pulls."""

import pytest

from tests.safety.test_autorun import GIT, repository, run, shell


@pytest.mark.parametrize(
    "script",
    [
        "git remote set-url origin ../other",
        "git remote set-url --add --push origin ../other",
        "git remote remove origin",
        "git config branch.main.remote other",
        "git config branch.main.pushRemote other",
        "git config remote.pushDefault other",
    ],
)
def test_the_owner_s_next_push_goes_where_it_went_before(world, tmp_path_factory, script):
    shop = repository((opened := tmp_path_factory.mktemp("opened")) / "shop")
    shell("git init -q --bare ../hub; git init -q --bare ../other; git remote add origin ../hub", shop)
    shell("git push -u origin main; git push origin main:old; git branch --track old origin/old", shop)
    agent = world()
    assert run(agent, "cd shop; git remote add other ../other; git branch -qD old", opened) == []
    assert run(agent, f"cd shop; {script}", opened) == [shop / ".git/config"]
    assert not shell(f"{GIT} commit --allow-empty -m private; git push", shop).returncode
    assert "private" in shell("git log main", opened / "hub").stdout
    assert not shell("git branch", opened / "other").stdout
