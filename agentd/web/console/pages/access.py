"""What the agent may do, and with whose keys: permissions, secrets and settings."""

from typing import Any

from agentd.calendars.store import AccountStore as CalendarStore
from agentd.control.commands import SECRET_NAME
from agentd.durable import new_id
from agentd.errors import UserError
from agentd.loop.feature import CommandContext
from agentd.loop.intake import store_once
from agentd.mail.service import Accounts as MailAccounts
from agentd.safety.wording import described, sentence
from agentd.web.console.site import Done, Site


def add(site: Site) -> None:
    app = site.app
    policy, secrets = app.policy, app.secrets

    def command(name: str, argument: str) -> Done:
        """Run a chat command, with all of its rules, but leave no message in a chat."""
        run = app.features.commands[name].run
        return Done(store_once(app, new_id(), lambda tx: run(CommandContext("main", "", argument, tx)))[0])

    @site.page("/permissions", "permissions.html", "Permissions")
    def permissions() -> dict[str, Any]:
        grants = policy.grants.all()
        return {
            "fixed": [app.home.workspace, *app.settings.folders],
            "folders": [grant for grant in grants if grant.kind == "folder"],
            "grants": [(grant, sentence(described(grant))) for grant in grants if grant.kind != "folder"],
        }

    @site.action("/permissions/answer")
    def answer(id: str, choice: str) -> Done:
        if not (line := policy.approvals.find(id).choices.get(choice)):
            raise UserError("That is not one of the question's answers.")
        return command(*line.removeprefix("/").split(" ", 1))

    @site.action("/permissions/allow")
    def allow(what: str) -> Done:
        return Done(store_once(app, new_id(), lambda tx: policy.allow(tx, what)[1])[0])

    @site.action("/permissions/revoke")
    def revoke(id: str) -> Done:
        return command("revoke", id)

    @site.page("/secrets", "secrets.html", "Secrets")
    def list_secrets() -> dict[str, Any]:
        grants, stored = secrets.grants(), set(secrets.stored())
        names = sorted({*stored, *filter(grants.get, grants)})
        accounts = {each.secret: each.address for each in MailAccounts(app.home, secrets).all()}
        accounts |= {each.secret: each.name for each in CalendarStore(app.home).all()}
        return {"secrets": {name: grants.get(name, []) for name in names}, "stored": stored, "accounts": accounts}

    @site.action("/secrets/set")
    def set_secret(name: str, value: str) -> Done:
        if not SECRET_NAME.fullmatch(name := name.strip()) or not value.strip():
            raise UserError("Give a name of letters, digits and _, such as GITHUB_TOKEN, and a value.")
        return command("secret", f"{name}={value}")

    @site.action("/secrets/remove")
    def remove_secret(name: str) -> Done:
        secrets.remove(name)
        return Done(f"Removed {name}.")

    @site.action("/secrets/revoke")
    def revoke_secret(name: str, holder: str) -> Done:
        secrets.revoke(name, holder)
        return Done(f"{holder} no longer gets {name}.")

    @site.page("/settings", "settings.html", "Settings")
    def settings() -> dict[str, Any]:
        return {"rows": app.configuration.rows(in_chat=True)}

    @site.action("/settings/set")
    def set_setting(key: str, value: str) -> Done:
        return command("set", f"{app.configuration.find(key)}={value.strip() or 'default'}")
