"""One function for each kind of task. It is given a `Page`."""

import re
from datetime import datetime

SOLUTIONS = {}


def solves(*tasks):
    return lambda solution: SOLUTIONS.update(dict.fromkeys(tasks, solution))


def table(page):
    return dict(line.split(" | ") for line in page.lines if " | " in line)


@solves("click-button", "click-link", "unicode-test")
def _(page):
    page.click(page.wanted(), "button|clickable")


@solves("click-button-sequence", "click-test-2")
def _(page):
    for name in re.findall("ONE|TWO", page.task):
        page.click(name)


@solves("click-checkboxes", "click-checkboxes-large", "click-option")
def _(page):
    if names := set(page.wanted("Select (.*) and click").split(", ")) - {"nothing"}:
        page.do("type", fields={page.find(name): "true" for name in names})
    page.click("Submit")


@solves("choose-list", "click-scroll-list")
def _(page):
    options = re.search(r"\((.*)\) \[", page.text)[1].split("|")
    wanted = page.wanted("Select (.*) from the")
    names = [option for option in options if f", {option}, " in f", {wanted}, "]
    page.do("select", ref=page.refs("select")[0], text="|".join(names))
    page.click("Submit")


@solves("click-collapsible")
def _(page):
    page.do("click", ref=page.refs("tab")[0])
    page.click("Submit", "button")


@solves("click-collapsible-2", "click-tab-2", "click-tab-2-hard")
def _(page):
    for tab in page.refs("tab"):
        if not page.find(page.wanted(), "clickable"):
            page.do("click", ref=tab)
    page.click(page.wanted(), "clickable")


@solves("click-tab")
def _(page):
    page.click(page.wanted(r"(Tab #\d)"), "link")


@solves("click-dialog", "click-dialog-2")
def _(page):
    page.click(page.wanted().replace("x", "Close"), "button")


@solves("click-menu")
def _(page):
    *path, last = page.wanted("Select (.*)").split(">")
    for name in path:
        page.do("hover", ref=page.find(name))
    page.click(last)


@solves("click-widget")
def _(page):
    line = {"text": "textbox(?!.*multiline)", "textarea": "textbox(?=.*multiline)"}.get(page.wanted(), page.wanted())
    page.do("click", ref=page.refs(line)[0])


@solves("focus-text", "focus-text-2")
def _(page):
    number = re.search(r"\d|$", page.task)[0] or 1
    page.do("click", ref=page.refs("textbox")[int(number) - 1])


@solves("enter-text", "enter-text-dynamic", "enter-text-2")
def _(page):
    text = page.wanted()
    page.answer(text.upper() if "upper case" in page.task else text.lower() if "lower case" in page.task else text)


@solves("enter-date")
def _(page):
    page.answer("{2}-{0}-{1}".format(*page.wanted(r"(\d+)/(\d+)/(\d+)")), role="date")


@solves("enter-time")
def _(page):
    page.answer(f"{datetime.strptime(' '.join(page.wanted(r'(..?:..).(.M)')).strip(), '%I:%M %p'):%H:%M}", role="time")


@solves("enter-password")
def _(page):
    page.answer(page.wanted(), page.wanted(), role="password")


@solves("login-user")
def _(page):
    page.answer(*page.wanted('"(.*?)".*"(.*?)"'), role="textbox|password", button="Login")


@solves("copy-paste", "scroll-text")
def _(page):
    text = re.search(r'="(.*)" multiline', page.text)[1]
    page.answer(text.split()[-1] if "last word" in page.task else text, role="textbox(?!.*multiline)")


@solves("find-word")
def _(page):
    number = re.search(r"\d+|$", page.task)[0] or 0
    page.answer(page.lines[1].split()[int(number) - 1].strip(".,"))


@solves("read-table")
def _(page):
    page.answer(table(page)[page.wanted("value of (.*) into")])


@solves("read-table-2")
def _(page):
    page.answer(*(table(page)[line[:-1]] for line in page.lines if line.endswith(":")))


@solves("multi-orderings")
def _(page):
    values = page.wanted(r"for (.*) movies directed by (.*) from year (\d+)")
    labels = ("Genre", "Director", "Year")
    page.do("type", fields={page.refs("textbox", label)[0]: text for label, text in zip(labels, values, strict=True)})
    page.click("Submit")


@solves("simple-arithmetic")
def _(page):
    left, sign, right = re.match(r"(\d+) (.) (\d+)", page.text).groups()
    left, right = int(left), int(right)
    page.answer(str({"+": left + right, "-": left - right}.get(sign, left * right)))


@solves("simple-algebra")
def _(page):
    left, sign, right, _, total = page.lines[1].split()

    def holds(x):
        first, second = (x if term == "x" else int(term) for term in (left, right))
        return (first + second if sign == "+" else first - second) == int(total)

    page.answer(str(next(filter(holds, range(-200, 200)))))


@solves("guess-number")
def _(page):
    low, high = 0, 9
    while low <= high:
        page.answer(str(guess := (low + high) // 2), role="number")
        if "START" in page.text:
            return
        low, high = (guess + 1, high) if "higher" in page.text else (low, guess - 1)


@solves("odd-or-even")
def _(page):
    for odd, number, even in re.findall(r'(\d+)\]\n(-?\d+)\nbutton "Even" \[ref=(\d+)', page.text):
        page.do("click", ref=odd if int(number) % 2 else even)
    page.click("Submit")


@solves("ascending-numbers")
def _(page):
    for number in "12345":
        page.click(number)


@solves("navigate-tree")
def _(page):
    while not page.find(page.wanted()):
        page.do("click", ref=next(ref for name, ref in page.elements() if "expandable" in name))
    page.click(page.wanted())


@solves("phone-book")
def _(page):
    name, what = page.wanted(r"Find (.*) in the contact book and click on their (\w+)")
    while f"# {name}" not in page.lines:
        page.click(">")
    page.do("click", ref=page.refs("clickable", after=f"{what.title()}:")[0])


@solves("search-engine")
def _(page):
    words, position = page.wanted(r'enter "(.*?)".* the (\d+)')
    page.answer(words, button="Search")
    turns, index = divmod(int(position) - 1, 3)
    if turns:
        page.click(str(turns + 1), "link")
    page.do("click", ref=page.refs("link")[index])


@solves("social-media")
def _(page):
    user, action = page.wanted(r'user (@\S+), click on the "(.*)"')
    if action in ("Reply", "Retweet", "Like"):
        page.click(action.lower(), after=f"{user} ")
    else:
        page.click("more", after=f"{user} ")
        page.do("click", ref=next(ref for name, ref in page.elements() if name.startswith(action)))


@solves("email-inbox-delete", "email-inbox-important")
def _(page):
    sender, icon = page.wanted(r"email by (.*) and click the (\w+) icon")
    page.click(icon, after=f"\n{sender}\n")


@solves("email-inbox-reply", "email-inbox-forward")
def _(page):
    sender, action, text = page.wanted(r'email by (.*) and (reply|forward) .*(?:text "|email to )(.*?)"?\.$')
    page.click(sender)
    page.click(action.title())
    page.do("type", ref=page.refs("textbox")[0], text=text)
    page.click(f"send-{action}")


@solves("use-autocomplete")
def _(page):
    start, *end = re.findall(r'"(.*?)"', page.task)
    page.do("type", ref=page.refs("textbox")[0], text=start)
    names = (name for name, _ in page.elements("clickable|menuitem|option"))
    page.click(next(name for name in names if name.startswith(start) and name.endswith("".join(end))))
    page.click("Submit")


@solves("use-spinner")
def _(page):
    number = int(page.wanted(r"(-?\d+)"))
    up, down, submit = page.refs("button")
    for _ in range(abs(number)):
        page.do("click", ref=up if number > 0 else down)
    page.do("click", ref=submit)


@solves("use-slider")
def _(page):
    while distance := int(page.wanted(r"(-?\d+)")) - int(re.search(r"^-?\d+$", page.text, re.MULTILINE)[0]):
        keys = ("PageUp", "PageDown") if abs(distance) > 20 else ("ArrowUp", "ArrowDown")
        page.do("press", ref=page.refs("clickable")[0], text=keys[distance < 0])
    page.click("Submit")


@solves("choose-date")
def _(page):
    date = datetime.strptime(page.wanted(r"([\d/]{10})"), "%m/%d/%Y")
    page.do("click", ref=page.refs("textbox")[0])
    while f"{date:%B %Y}" not in page.text:
        page.click("Prev")
    page.click(str(date.day), "link")
    page.click("Submit")


@solves("drag-sort-numbers")
def _(page):
    for place in range(3):
        rest = page.elements("clickable")[place:]
        if (lowest := min(rest, key=lambda item: int(item[0]))) != rest[0]:
            page.do("drag", ref=lowest[1], text=rest[0][1])
    page.click("Submit")


@solves("terminal")
def _(page):
    def run(command):
        for key in command:
            page.do("press", ref=field, text=key)
        page.do("press", ref=field, text="Enter")

    (field,), extension = page.refs("textbox"), re.search(r"\.\w+$|$", page.task)[0]
    run("ls")
    files = page.text.partition("$ ls")[2].partition("user$")[0].split()
    run("rm " + next(name for name in files if "".join(name.partition(".")[1:]) == extension))
