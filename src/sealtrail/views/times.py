"""Times as people type them."""

from __future__ import annotations

import calendar
import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo

from sealtrail.errors import BadInput

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "wk", "wks", "week", "weeks"), 7 * 86400),
}
_MONTHS = {
    **dict.fromkeys(("mo", "mos", "month", "months"), 1),
    **dict.fromkeys(("y", "yr", "yrs", "year", "years"), 12),
}
_PART = re.compile(r"(\d+(?:\.\d+)?|an? ) ?([a-z]+)(?:,? (?:and )?)?")
_AGE = re.compile(rf"(?P<parts>(?:{_PART.pattern})+?)(?: ?ago)?")
_CLOCK = re.compile(
    r"(?:^|,? (?:at )?|(?<=\d)t)(?P<hour>\d\d?)(?=:| ?[ap]m)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" ?(?P<half>[ap]m)? ?"
    r"(?:(?:utc|gmt)?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?|(?P<utc>z|utc|gmt))?$"
)
_NUMERIC_DATE = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4})")
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_LONGEST = 80


def parse_time(
    text: str,
    *,
    now: datetime | None = None,
    end: bool = False,
    cautious: bool = False,
    zone: tzinfo | None = None,
) -> datetime:
    """Read "2h", "3 days ago", "yesterday", "monday 9am" or "2027-01-02 14:00", as aware UTC.

    A time that names no zone is in `zone`, or else local. A day means its start, or with `end`, its
    end. What could mean two times is refused. With `cautious`, for what cannot be undone, so is
    "6m".
    """
    now = now or datetime.now(timezone.utc)
    typed = " ".join(text.lower().split())
    try:
        if len(typed) > _LONGEST:
            raise ValueError(typed)
        if re.search(r"\d ?[Mm]\b" if cautious else r"\d ?M\b", text):
            raise BadInput(f"{text!r} could mean minutes or months. Write `min` or `months`.")
        moment = _age(typed, now) or _day_and_clock(typed, now.astimezone(zone).date(), end, zone)
        return moment.astimezone(timezone.utc)
    except BadInput:
        raise
    except (ValueError, OverflowError, OSError):
        raise BadInput(
            f"{text[:_LONGEST]!r} is not a time. Write an age such as 2h or '3 days ago', a day"
            " such as yesterday or 2027-01-02, or '2027-01-02 14:00'."
        ) from None


def _age(typed: str, now: datetime) -> datetime | None:
    if typed == "now":
        return now
    age = _AGE.fullmatch(re.sub("^last (?=hour$|week$|month$|year$)", "a ", typed))
    parts = _PART.findall(age["parts"]) if age else []
    if not parts or not all(unit in _SECONDS or unit in _MONTHS for _, unit in parts):
        return None
    for amount, unit in parts:
        count = 1.0 if amount.startswith("a") else float(amount)
        if unit in _SECONDS:
            now -= timedelta(seconds=count * _SECONDS[unit])
        else:
            now = _months_before(now, count * _MONTHS[unit])
    return now


def _months_before(moment: datetime, months: float) -> datetime:
    if not months.is_integer():
        raise ValueError(months)
    year, month = divmod(moment.year * 12 + moment.month - 1 - int(months), 12)
    days = calendar.monthrange(year, month + 1)[1]
    return moment.replace(year=year, month=month + 1, day=min(moment.day, days))


def _day_and_clock(typed: str, today: date, end: bool, zone: tzinfo | None) -> datetime:
    clock = _CLOCK.search(typed)
    if clock is None:
        return datetime.combine(_day(typed, today) + timedelta(days=end), time(), zone)
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + 12 * (clock["half"] == "pm")
    micro = int((clock["fraction"] or "").ljust(6, "0")[:6])
    at = time(hour, int(clock["minute"] or 0), int(clock["second"] or 0), micro)
    moment = datetime.combine(_day(typed[: clock.start()] or "today", today), at, zone)
    if clock["sign"] or clock["utc"]:
        offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
        return moment.replace(tzinfo=timezone(-offset if clock["sign"] == "-" else offset))
    if moment.timestamp() != moment.replace(fold=1).timestamp():
        raise BadInput(f"The clocks changed around {typed!r}. Add its offset, such as +01:00.")
    return moment


def _day(typed: str, today: date) -> date:
    if typed in ("today", "yesterday"):
        return today - timedelta(days=typed == "yesterday")
    for number, weekday in enumerate(_WEEKDAYS):
        if typed.removeprefix("last ") in (weekday, weekday[:3]):
            back = (today.weekday() - number) % 7
            return today - timedelta(days=back or 7 * typed.startswith("last "))
    if numeric := _NUMERIC_DATE.fullmatch(typed):
        first, second, year = int(numeric[1]), int(numeric[3]), int(numeric[4])
        if first != second and 0 < min(first, second) <= max(first, second) <= 12:
            raise BadInput(
                f"{typed!r} could be {date(year, second, first)} or {date(year, first, second)}."
                " Write the one that you mean."
            )
        return date(year, min(first, second), max(first, second))
    plain = re.sub(r"(?<=\d)(st|nd|rd|th)\b|,", "", typed)
    for spelling in _DATES:
        try:
            return datetime.strptime(plain, spelling).date()
        except ValueError:
            continue
    raise ValueError(typed)
