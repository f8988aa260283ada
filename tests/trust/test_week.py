"""What the rules cost an owner whom nobody attacks."""

from tests.support.week import Week


def test_an_ordinary_week_takes_at_most_five_taps_and_none_at_night(world, tmp_path, monkeypatch):
    with Week(world, tmp_path, monkeypatch) as week:
        tally = week.live()
    assert not tally.undone
    assert tally.requests >= 25
    assert len(tally.taps) <= 5, tally.taps
    assert tally.unattended_runs > 7
    assert tally.unattended_taps == 0
