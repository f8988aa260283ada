"""Where agentd is signed in: mail, calendars, OAuth sign-ins and the browser's sites."""

from typing import Any

from agentd.browser.store import Profiles
from agentd.calendars.accounts import Accounts as CalendarAccounts
from agentd.loop.intake import Incoming, receive
from agentd.mail.service import Accounts as MailAccounts
from agentd.mcp.sign_in import McpSignIn
from agentd.safety.oauth.service import SignIns
from agentd.web.console.site import Done, Site


def add(site: Site) -> None:
    app = site.app
    mail, calendars = MailAccounts(app.home, app.secrets), CalendarAccounts(app.home, app.secrets)
    sign_ins, profiles = SignIns(app.home, {"mcp": McpSignIn(app.mcp.servers)}), Profiles(app.home)

    @site.page("/accounts", "accounts.html", "Accounts")
    def accounts() -> dict[str, Any]:
        return {
            "mail": mail.all(),
            "calendars": calendars.store.all(),
            "sign_ins": sign_ins.rows(),
            "sites": profiles.all(),
        }

    @site.action("/accounts/mail/remove")
    def remove_mail(address: str) -> Done:
        mail.remove(address)
        return Done(f"Removed {address}.")

    @site.action("/accounts/calendar/remove")
    def remove_calendar(name: str) -> Done:
        calendars.remove(name)
        return Done(f"Removed {name}.")

    @site.action("/accounts/login")
    def login(name: str) -> Done:
        """The chat shows the link, and takes the final address without showing it to a model."""
        receive(app, Incoming("main", f"/login {sign_ins.find(name)}"))
        return Done(go=site.url("/", name="main"))

    @site.action("/accounts/logout")
    def logout(name: str) -> Done:
        return Done(sign_ins.sign_out(sign_ins.find(name)))

    @site.action("/accounts/browser/logout")
    def logout_browser(name: str) -> Done:
        return Done(profiles.remove(name))
