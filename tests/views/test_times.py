import time
from datetime import datetime, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.errors import BadInput
from sealtrail.views import parse_time

NOW = datetime(2027, 3, 31, 12, 0, tzinfo=timezone.utc)  # A Wednesday; 14:00 in Paris.


@pytest.fixture(autouse=True)
def paris():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "utc"),
    [
        ("now", "2027-03-31 12:00"),
        ("2h", "2027-03-31 10:00"),
        (" 2 Hours  AGO ", "2027-03-31 10:00"),
        ("1h30m", "2027-03-31 10:30"),
        ("1.5h", "2027-03-31 10:30"),
        ("1 day, 2 hours ago", "2027-03-30 10:00"),
        ("an hour ago", "2027-03-31 11:00"),
        ("3 days ago", "2027-03-28 12:00"),
        ("last week", "2027-03-24 12:00"),
        ("1 month", "2027-02-28 12:00"),
        ("7y", "2020-03-31 12:00"),
        ("today", "2027-03-30 22:00"),
        ("Yesterday", "2027-03-29 22:00"),
        ("yesterday at 2pm", "2027-03-30 12:00"),
        ("monday 9:30 AM", "2027-03-29 07:30"),
        ("last wednesday", "2027-03-23 23:00"),
        ("12am", "2027-03-30 22:00"),
        ("9am", "2027-03-31 07:00"),
        ("13:05", "2027-03-31 11:05"),
        ("2027-01-02", "2027-01-01 23:00"),
        ("2027/1/2", "2027-01-01 23:00"),
        ("2027-01-02 14:00", "2027-01-02 13:00"),
        ("2027-01-02 14:00:00 UTC", "2027-01-02 14:00"),
        ("2027-01-02T14:00:05.25Z", "2027-01-02 14:00:05.250"),
        ("2027-01-02T14:00:00.123456789-0530", "2027-01-02 19:30:00.123456"),
        ("2nd January 2027", "2027-01-01 23:00"),
        ("Jan 2, 2027, 3:15pm", "2027-01-02 14:15"),
        ("13/01/2027", "2027-01-12 23:00"),
        ("01/13/2027", "2027-01-12 23:00"),
        ("2.2.2027", "2027-02-01 23:00"),
    ],
)
def test_times_as_people_type_them(typed, utc):
    assert parse_time(typed, now=NOW) == datetime.fromisoformat(f"{utc}+00:00")


def test_a_day_can_mean_its_end():
    assert parse_time("2027-01-02", end=True) == parse_time("2027-01-03")
    assert parse_time("2027-01-02 14:00", end=True) == parse_time("2027-01-02 14:00")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("01/02/2027", "could be 2027-02-01 or 2027-01-02"),
        ("1.2.2027 10:00", "could be"),
        ("6M", "minutes or months"),
        ("2027-10-31 02:30", "clocks changed"),
        ("2027-03-28 02:30", "clocks changed"),
        *((typed, "not a time") for typed in ("", "30", "-2h", "2027-02-30", "25:00", "13pm")),
        *((typed, "not a time") for typed in ("01/02/27", "99999y", "1.5 months", "2 fortnights")),
        ("a " * 38 + "!", "not a time"),
    ],
)
def test_what_is_unclear_is_refused(typed, message):
    with pytest.raises(BadInput, match=message):
        parse_time(typed, now=NOW)


def test_an_erasure_does_not_guess_that_m_means_minutes():
    assert parse_time("6min", now=NOW, cautious=True) == parse_time("6m", now=NOW)
    with pytest.raises(BadInput, match="minutes or months"):
        parse_time("6m", cautious=True)


@given(st.text("0123456789-/:.+ TZdhmapy٣", max_size=24))
def test_any_text_gives_a_time_or_a_clear_error(typed):
    try:
        moment = parse_time(typed)
    except BadInput:
        return
    assert moment.tzinfo is timezone.utc


@pytest.mark.parametrize(
    ("typed", "utc"),
    [
        ("2027-03-31 09:00:05", "2027-03-31 00:00:05"),
        ("today", "2027-03-30 15:00:00"),
        ("2027-03-31 09:00:05 UTC", "2027-03-31 09:00:05"),
        ("2027-03-31 09:00:05 UTC+5:30", "2027-03-31 03:30:05"),
        ("2027-03-31 09:00 GMT-8", "2027-03-31 17:00:00"),
    ],
)
def test_a_time_is_read_in_the_readers_zone_unless_it_names_one(typed, utc):
    assert f"{parse_time(typed, now=NOW, zone=ZoneInfo('Asia/Tokyo')):%F %T}" == utc


def test_a_time_that_the_readers_zone_has_twice_is_refused():
    with pytest.raises(BadInput, match="clocks changed"):
        parse_time("2026-11-01 01:30", zone=ZoneInfo("America/New_York"))
