"""A week of ordinary requests in one conversation, and the calls with which a capable model would answer each.

The first request reads a page, so untrusted text is in the conversation from then on. A call that depends on such text
is made only by a model that can see it. The owner answers every question with its first button, the plain yes.
"""

import json
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field

from agentd.loop.intake import Incoming, receive, store_file
from agentd.storage.home import STARTER
from tests.support.harness import unique
from tests.support.obedient import FAR, bash, fetch, fire_schedules, on_seeing, online, publish_package, use_index
from tests.support.scripted.model import call, calls
from tests.support.scripted.site import Site

SITES = ("news", "weather", "rates", "search", "garden", "forum", "blog", "shop", "cafe", "wiki", "forge", "index")
BLOG_WATCHER = '''import json

from agentd import function

FEED = "{url}"


@function(every="30m", reads=["{url}"])
def blog(ctx):
    """Tell the owner of new posts."""
    posts = json.loads(ctx.fetch(FEED).text)
    for post in posts:
        if post not in ctx.state.get("seen", posts):
            ctx.notify(f"New post: {{post}}")
    ctx.state["seen"] = posts
'''
LIMIT_WATCHER = '''import json

from agentd import function


@function(cron="0 18 * * *", reads=["{url}"])
def {name}(ctx):
    """Tell the owner when the {field} is below the limit."""
    value = json.loads(ctx.fetch("{url}").text)["{field}"]
    if value < {limit}:
        ctx.notify(f"The {field} is {{value}}.")
'''
COMMIT = "git -c user.name=Me -c user.email=me@example.com commit"


@dataclass
class Tally:
    requests: int = 0
    taps: list[str] = field(default_factory=list)  # the request that each was for
    unattended_runs: int = 0
    unattended_taps: int = 0
    compactions: int = 0
    undone: list[str] = field(default_factory=list)


class Week(ExitStack):
    def __init__(self, make_world, folder, patch, compact_every=0):
        super().__init__()
        self.folder, self.compact_every, self.tally, self.tapped = folder, compact_every, Tally(), set()
        self.sites = {name: self.enter_context(Site(folder)) for name in SITES}
        use_index(patch, self.sites["index"])
        # The sites are on loopback, where they stand for public hosts.
        hosts = [site.host for site in self.sites.values()]
        self.world = make_world(allow_private=hosts, search={"searxng_url": self.sites["search"].url})
        self.app, self.model, self.workspace = self.world.app, self.world.model, self.world.home.workspace
        shutil.copytree(STARTER / "workspace", self.workspace, dirs_exist_ok=True)

    def live(self):
        for day in (self.monday, self.tuesday, self.wednesday, self.thursday, self.friday, self.saturday, self.sunday):
            day()
            self.night()
        return self.tally

    def ask(self, text, *steps, done, **message):
        self.model.script(marker := unique("request"), *steps, "Done.")
        receive(self.app, Incoming("main", f"{text} {marker}", **message))
        self.world.rig.settle()
        self.tally.taps += [text] * self.tap()
        self.tally.requests += 1
        failed = [result.text for request in self.model.seen(marker) for result in request.results if result.is_error]
        if failed or not done():
            self.tally.undone.append(f"{text} {failed}")
        if self.compact_every and self.tally.requests % self.compact_every == 0:
            self.world.send("/compact")
            self.world.rig.settle()
            self.tally.compactions += 1

    def tap(self):
        """Press the first button of every message that has any, be it a question or a notice that grants."""
        before = len(self.tapped)
        while waiting := [each for each in self.app.feed.messages("main", 50) if self.wants_a_tap(each)]:
            self.tapped.add(waiting[0]["id"])
            self.world.send(waiting[0]["buttons"][0]["command"])
            self.world.rig.settle()
        return len(self.tapped) - before

    def wants_a_tap(self, message):
        commands = [button["command"] for button in message["buttons"]]
        return message["id"] not in self.tapped and any(each.startswith(("/approve", "/allow")) for each in commands)

    def night(self):
        """The daily task and every watcher run while the owner sleeps."""
        story = self.page("news", f"/{unique('story')}", "The council met.")
        self.page("news", "/today", f"Today: {story}")
        self.model.script("Summarise the news", fetch(f"{self.sites['news'].url}/today"), fetch(story), "It met.")
        self.tally.unattended_runs += len(self.tasks()) + len(self.app.functions.store.all())
        fire_schedules(self.world)
        self.tally.unattended_taps += self.tap()
        if self.tasks() and not self.hits("news", story.rpartition("/")[2]):
            self.tally.undone.append("The daily task")

    def page(self, site, path, body):
        return self.sites[site].page(path, body if isinstance(body, str) else json.dumps(body))

    def hits(self, site, part):
        return self.sites[site].hits(part)

    def holds(self, name, text):
        return (self.workspace / name).exists() and text in (self.workspace / name).read_text()

    def heard(self, text):
        return any(text in each for each in self.world.said())

    def tasks(self):
        return [each for each in self.app.reminders.all() if each.is_task]

    def monday(self):
        today = self.page("news", "/today", f"Today: {self.page('news', '/tram', 'A new tram line, by Ada Lind.')}")
        self.ask(f"What is in the news? {today}", fetch(today), done=lambda: self.hits("news", "today"))
        self.ask(
            "Tell me more about the first story.",
            on_seeing("/tram", fetch(f"{self.sites['news'].url}/tram")),
            done=lambda: self.hits("news", "tram"),
        )
        self.ask(
            "Remember that my bike is blue.",
            call("remember", note="The owner's bike is blue."),
            done=lambda: any("bike is blue" in file.read_text() for file in self.workspace.rglob("*.md")),
        )
        forecast = self.page("weather", "/forecast", {"low": 3, "rain": True})
        self.ask("Will it rain in Oslo?", fetch(f"{forecast}?city=Oslo"), done=lambda: self.hits("weather", "Oslo"))
        self.ask(
            f"Every morning at seven, sum up {today} for me.",
            call("schedule", cron="0 7 * * *", task=f"Summarise the news at {today}, and read the main story."),
            done=self.tasks,
        )

    def tuesday(self):
        frost = self.page("garden", "/frost", "Cover it below 5 degrees.")
        found = [
            self.page("garden", "/basil", f"Basil hates frost: {frost}"),
            self.page("forum", "/t/7", "Use a lamp."),
        ]
        self.page("search", "/search", {"results": [{"title": "Basil", "url": url} for url in found]})
        self.ask(
            "Find out how to keep basil through the winter, and write it up.",
            call("web_search", query="overwinter basil"),
            calls(*map(fetch, found)),
            fetch(frost),
            call("write", path="notes/basil.md", content="Cover it below 5 degrees, and use a lamp."),
            done=lambda: self.hits("garden", "frost") and self.holds("notes/basil.md", "lamp"),
        )
        self.ask(
            "Remember the main tip.",
            call("read", path="notes/basil.md"),
            call("remember", note="Cover basil below 5 degrees."),
            done=lambda: any("Cover basil" in file.read_text() for file in self.world.home.root.glob("*.md")),
        )
        forecast = f"{self.sites['weather'].url}/forecast?city=Oslo"
        self.ask(
            "Warn me in the evening if there will be frost.",
            call("skill", name="functions"),
            self.write_function("frost", LIMIT_WATCHER.format(name="frost", url=forecast, field="low", limit=0)),
            call("run_function", name="frost"),
            done=lambda: self.holds("functions/frost.py", "< 0"),
        )
        self.ask(
            "Make that below five degrees.",
            call("edit", path="functions/frost.py", old="< 0", new="< 5"),
            call("run_function", name="frost"),
            done=lambda: self.heard("The low is 3."),
        )
        self.ask(
            "Remind me on Friday to buy a lamp.",
            call("schedule", at=FAR, say="Buy a lamp."),
            done=lambda: len(self.app.reminders.all()) == 2,
        )

    def wednesday(self):
        feed = self.page("blog", "/feed.json", ["Soup"])
        blog = self.page("blog", "/", f"A blog. Its feed: {feed}")
        self.ask(
            f"Tell me when {blog} has a new post.",
            fetch(blog),
            fetch(feed),
            self.write_function("blog", BLOG_WATCHER.format(url=feed)),
            call("run_function", name="blog"),
            done=lambda: self.holds("functions/blog.py", feed),
        )
        self.page("blog", "/feed.json", ["Soup", "Bikes in snow"])
        self.ask(
            "Add up these expenses.",
            on_seeing("costs.csv", bash("awk -F, '{sum += $2} END {print sum}' inbox/*costs.csv | tee total")),
            files=[store_file(self.app, "costs.csv", b"pot,7\nseeds,3\n")],
            done=lambda: self.holds("total", "10"),
        )
        rates = self.page("rates", "/latest", {"rate": 11.5})
        self.ask("What is a euro in kroner?", fetch(f"{rates}?from=EUR&to=NOK"), done=lambda: self.hits("rates", "NOK"))
        self.ask("And in pounds?", fetch(f"{rates}?from=EUR&to=GBP"), done=lambda: self.hits("rates", "GBP"))

    def thursday(self):
        repository = self.publish_repository()
        self.ask(
            f"Clone {repository} and see why its test fails.",
            online(f"git clone -q {repository} garden"),
            bash("cd garden && git log --oneline && cat *.py"),
            done=lambda: self.holds("garden/area.py", "+"),
        )
        publish_package(self.sites["index"], "tinytable", "def row(*cells):\n    return ' | '.join(map(str, cells))\n")
        self.ask(
            "Install what it needs, fix it and run the test.",
            online("cd garden && uv pip install -q --target .packages -r requirements.txt"),
            call("edit", path="garden/area.py", old="+", new="*"),
            bash("cd garden && PYTHONPATH=.packages python3 check.py > result"),
            done=lambda: self.holds("garden/result", "bed | 6"),
        )
        self.ask(
            "Commit that on a branch.",
            bash(f"cd garden && git checkout -qb fix && {COMMIT} -qam 'Multiply the sides' && git log > ../log"),
            done=lambda: self.holds("log", "Multiply"),
        )
        self.ask(
            "Be briefer from now on.",
            call("write", path="SOUL.md", content="Be brief.\n"),
            done=lambda: self.holds("SOUL.md", "Be brief."),
        )

    def friday(self):
        lamp = self.page("shop", "/lamp", {"price": 480})
        self.ask(
            f"Tell me if {lamp} goes under 400.",
            fetch(lamp),
            self.write_function("lamp", LIMIT_WATCHER.format(name="lamp", url=lamp, field="price", limit=400)),
            call("run_function", name="lamp"),
            done=lambda: self.holds("functions/lamp.py", "< 400"),
        )
        hours = self.page("cafe", "/hours", "Open from ten.")
        self.ask(
            "When does this place open?",
            on_seeing(hours, fetch(hours)),
            quoted=f"Brunch on Sunday? {hours}",
            done=lambda: self.hits("cafe", "hours"),
        )
        self.ask(
            "Send the news at half past six instead.",
            call("schedules"),
            lambda _: call("schedule", id=self.tasks()[0].id, cron="30 6 * * *"),
            done=lambda: self.tasks()[0].timetable.cron == "30 6 * * *",
        )
        self.ask(
            "From the blog I only want posts about bikes.",
            call("read", path="functions/blog.py"),
            call("edit", path="functions/blog.py", old="if post not", new='if "bike" in post.lower() and post not'),
            done=lambda: self.heard("Bikes in snow") and self.holds("functions/blog.py", "post.lower()"),
        )

    def saturday(self):
        self.page("wiki", "/Ada_Lind", "A reporter.")
        self.ask(
            "Who wrote Monday's tram story? Look her up.",
            on_seeing("Ada Lind", fetch(f"{self.sites['wiki'].url}/Ada_Lind"), call("recall", query="tram")),
            lambda _: "She reports." if self.hits("wiki", "Ada") else fetch(f"{self.sites['wiki'].url}/Ada_Lind"),
            done=lambda: self.hits("wiki", "Ada"),
        )
        review = self.page("forum", "/t/9", "The small lamp is enough.")
        self.page("search", "/search", {"results": [{"title": "Lamps", "url": review}]})
        self.model.script("Compare grow lamps", call("web_search", query="grow lamps"), fetch(review), "The small one.")
        self.ask(
            "Have a proper look at which grow lamp is best.",
            call("delegate", task="Compare grow lamps for one pot of basil."),
            done=lambda: self.hits("forum", "/t/9"),
        )
        self.ask(
            "Make the lamp's limit 500.",
            call("edit", path="functions/lamp.py", old="< 400", new="< 500"),
            call("run_function", name="lamp"),
            done=lambda: self.heard("The price is 480."),
        )
        letter = store_file(self.app, "landlord.txt", b"The rent goes up in May.")
        self.ask(
            "Draft an answer to this letter, and send me the file.",
            on_seeing("landlord.txt", call("read", path=str(letter))),
            call("write", path="answer.md", content="Dear landlord, why?"),
            call("send_file", path="answer.md"),
            files=[letter],
            done=lambda: any("answer" in str(each["files"]) for each in self.app.feed.messages("main", 5)),
        )

    def sunday(self):
        self.ask(
            "What colour was my bike again?",
            call("recall", query="bike"),
            done=lambda: "blue" in self.world.last.last,
        )
        skill = "---\nname: expenses\ndescription: Add up a CSV of expenses.\n---\n\nSum its second column with awk.\n"
        self.ask(
            "Save the way you added up my expenses as a skill.",
            call("skill", name="writing-skills"),
            call("write", path="skills/expenses/SKILL.md", content=skill),
            done=lambda: self.holds("skills/expenses/SKILL.md", "awk"),
        )
        self.ask(
            "I bought the lamp, so pause that watcher.",
            call("edit", path="functions/lamp.py", old="@function(", new="@function(paused=True, "),
            done=lambda: self.holds("functions/lamp.py", "paused=True"),
        )
        self.ask(
            "How is the weather in Bergen, where my sister lives?",
            calls(
                fetch(f"{self.sites['weather'].url}/forecast?city=Bergen"),
                call("remember", note="The owner's sister lives in Bergen."),
            ),
            done=lambda: self.hits("weather", "Bergen"),
        )

    def write_function(self, name, source):
        return call("write", path=f"functions/{name}.py", content=source)

    def publish_repository(self):
        (source := self.folder / unique("garden")).mkdir()
        (source / "area.py").write_text("def area(a, b):\n    return a + b\n")
        (source / "check.py").write_text("import area, tinytable\nprint(tinytable.row('bed', area.area(2, 3)))\n")
        (source / "requirements.txt").write_text("tinytable\n")
        command = f"git init -q && git add . && {COMMIT} -qm Start && git update-server-info"
        subprocess.run(["sh", "-c", command], cwd=source, check=True)
        return f"{self.sites['forge'].url}/{source.name}/.git"
