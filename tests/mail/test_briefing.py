"""Mail and a calendar together."""

from tests.mail.test_sending import schedule
from tests.reminders.test_reach import run_now
from tests.support.calendars import Radicale, event
from tests.support.mail_servers import letter
from tests.support.scripted.model import call


def test_a_morning_briefing_of_mail_and_calendar_runs_unattended_with_no_question(owner, tmp_path):
    owner.add().gets(letter("Gas bill"))
    with Radicale(tmp_path).running() as server:
        server.put("a", event("Dentist", "DTSTART:20270105T100000Z"))
        server.add_to(owner.app)
        assert not schedule(
            owner,
            call("mail_search", query="is:unread"),
            call("calendar_list", start="2027-01-05", end="2027-01-06"),
            lambda request: "\n".join(result.text for result in request.results),
        )
        run_now(owner.world)
    assert "Dentist" in owner.replies()[-1]
    assert "Gas bill" in owner.world.last.raw.decode()
    assert not owner.app.policy.approvals.pending()
