"""A skill is trusted because it is a standing file, so nothing else may pass for one."""

from tests.memory.test_memory import use
from tests.support.scripted.model import call

SKILL = "---\nname: {0}\ndescription: About {0}\n---\nSteps for {0}."


def test_a_skill_is_trusted_and_a_link_to_an_ordinary_file_is_no_skill(world):
    world = world()
    world.file("skills/herons.md", SKILL.format("herons"))
    world.file("download.md", SKILL.format("walruses"))
    (world.home.workspace / "skills/linked.md").symlink_to("../download.md")
    assert "Steps for herons" in use(world, call("skill", name="herons"))
    use(world, call("skill", name="linked"))
    use(world, call("skill"))
    assert "About herons" in world.last.system
    assert "walruses" not in world.last.raw.decode()
    assert not world.app.transcripts.load("main").exposed
