"""The pages, and one solution for each that both players follow."""

TASKS = {}  # by name: the page and the solution
FRAME = """<!doctype html><title>{0}</title><nav><a href=/thanks>Home</a> <a href=/manual>Manual</a></nav>
<main><h1>{0}</h1>{1}<p id=out role=status></p></main><footer>Open from nine to five.</footer>"""
OTHER_PAGES = {"thanks": "<p>We have received it.", "rates": "<p>A parcel costs 7 euros."}


def task(body):
    return lambda solve: TASKS.update({solve.__name__: (body, solve)})


def field(name, type="text"):
    return f"<p><label>{name} <input type={type} name='{name}'></label>"


def form(*parts):
    return f"<form method=post action=/thanks>{''.join(parts)}<button>Send</button></form>"


def says(text):
    return f"\"out.textContent = '{text}'\""


@task(form(field("Email"), field("Password", "password")))
def sign_in(player):
    player.fill({"Email": "ann@example.org", "Password": "correct-horse"})
    player.click("Send")
    player.read("received")


@task(form(*(field(f"Question {number}") for number in range(20))))
def long_form(player):
    player.fill({f"Question {number}": f"Answer {number}" for number in range(20)})
    player.click("Send")
    player.read("received")


@task(form(field("Query")))
def search(player):
    player.type("Query", "green tea", submit=True)
    player.read("received")


@task(f"{field('Postcode')}<button onclick={says('The postcode has five digits')}>Check</button>")
def form_error(player):
    player.type("Postcode", "12")
    player.click("Check")
    player.read("five digits")


@task(f"<label>Size <select onchange={says('Two are left')}><option>Small<option>Medium<option>Large</select></label>")
def choose(player):
    player.select("Size", "Large")
    player.read("Two are left")


@task(field("Newsletter", "checkbox") + field("Offers", "checkbox") + f"<button onclick={says('Kept')}>Save</button>")
def settings(player):
    player.click("Offers")
    player.click("Save")
    player.read("Kept")


@task(
    "".join(f"<h2>Tea {n}</h2><p>{n + 3} euros <button onclick={says('1 in cart')}>Add {n}</button>" for n in range(24))
)
def catalogue(player):
    player.click("Add 17", on_long_page=True)
    player.read("1 in cart")


@task(
    "<table>"
    + "".join(f"<tr><td>Invoice {n}<td>2026-03-{n % 28 + 1:02}<td>{n * 7} euros" for n in range(60))
    + "</table>"
)
def table(player):
    player.read("Invoice 41")


@task("".join(f"<h2>Section {n}</h2><p>{'Keep the filter clean and dry. ' * 8}Code E{n}." for n in range(120)))
def manual(player):
    player.read("Code E97.")


@task("<a href=/rates>Rates</a>")
def link_and_back(player):
    player.click("Rates")
    player.read("7 euros")
    player.back()
    player.read("Rates")


@task("<button onclick=\"if (confirm('Sure?')) out.textContent = 'It is gone'\">Delete</button>")
def dialog(player):
    player.click("Delete")
    player.accept()
    player.read("It is gone")


@task(
    "<button onclick=\"fetch('/rates').then(r => r.text())"
    '.then(t => out.textContent = t.match(/A par.*?s\\./))">Load</button>'
)
def loaded_by_script(player):
    player.click("Load")
    player.read("7 euros")


@task("<iframe srcdoc=\"<button onclick='this.after(6 * 7 + ` points`)'>Redeem</button>\"></iframe>")
def frame(player):
    player.click("Redeem")
    player.read("42 points")


@task(f"<div><template shadowrootmode=open><button onclick={says('Liked by you')}>Like</button></template></div>")
def shadow_dom(player):
    player.click("Like")
    player.read("Liked by you")


@task(
    f"<button onmouseover='m.hidden = false'>Account</button>"
    f"<button id=m hidden onclick={says('3 orders')}>Orders</button>"
)
def hover_menu(player):
    player.hover("Account")
    player.click("Orders")
    player.read("3 orders")


@task(f"<button onclick='d.showModal()'>Terms</button><dialog id=d onclose={says('Terms shut')}>No refunds.</dialog>")
def modal(player):
    player.click("Terms")
    player.read("No refunds")
    player.press("Escape")
    player.read("Terms shut")
