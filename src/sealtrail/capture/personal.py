"""Personal data that has a form: e-mail addresses, phone numbers, IBANs and IP addresses.

Each is reduced to one spelling before it is replaced, so that its pseudonyms link.
"""

from __future__ import annotations

import base64
import ipaddress
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import Any

from sealtrail.capture.exact import unescapings
from sealtrail.capture.rules.matching import Rule, any_of, shape
from sealtrail.capture.rules.structure import Changes
from sealtrail.capture.rules.values import QUOTE, Span, compiled, replaced
from sealtrail.capture.scanner import Scanner

Digest = Callable[[bytes], str]
"""A keyed hash, in hexadecimal."""
PSEUDONYM = re.compile(r"\[(?:EMAIL|PHONE|IBAN|IP):[a-z2-7]{16}\]")

_Found = tuple[int, int, bytes] | None  # Its start, its end, and its kind with its one spelling.
_PHONE_NAME = r"(?i:phone|mobile|tel|telefon|cell|fax|msisdn|whatsapp)(?i:[_ -]?(?:number|no))?"
_is_phone_name = re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z])|tele){_PHONE_NAME}\Z").search
# Latin, Greek and Cyrillic letters, as UTF-8 or as JSON escapes.
_LETTER = r"[A-Za-z0-9]|[\xc3-\xd4][\x80-\xbf]|\\+u0(?:0[c-fC-F]|[1-4][0-9a-fA-F])[0-9a-fA-F]"
_START = r"(?:^|\\+[bfnrt]|\\+u[0-9a-fA-F]{4}|%[0-9A-F]{2}|[^A-Za-z0-9])"
_BETWEEN_DIGITS = r"(?:[ ./()-]|\xc2\xa0)"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FILE_TYPES = (b".png", b".jpg", b".jpeg", b".gif", b".svg", b".webp", b".service")
_IN_LONGER_NUMBER = compiled(r"(?<=\d[.-])|(?<=\b\d{4} )0")
_NUMBER_GOES_ON = compiled(r"[.-]\d")
_PART_FOLLOWS = compiled(r"\.\d")
_AFTER_VERSION = compiled(
    "(?i)(?<===)|(?<=[a-z]/)|" + "|".join(f"(?<=version[\"':= ]{{{n}}})" for n in range(6))
)
_GROUP = compiled(r"\(0\)|[0-9A-Za-z]+")
_DATE = compiled(r"\d\d?[./-]\d\d?[./-](?:19|20)\d\d\b")


def _email(text: bytes, start: int, end: int) -> _Found:
    address = text[start:end]
    if address.startswith(b"git@") or address.endswith(_FILE_TYPES):
        return None
    spelled = address.decode(errors="replace")
    spelled = unescapings(spelled)[-1] if "\\" in spelled else spelled
    spelled = spelled.replace("%40", "@").replace("%2B", "+")
    return start, end, b"EMAIL:" + spelled.casefold().encode(errors="replace")


def _starts_of(value: bytes) -> Iterator[tuple[int, str]]:
    """A match may have run on into the next number or word, so it may end after any group.

    This gives each such end, with the letters and digits up to it.
    """
    compact = ""
    for group in _GROUP.finditer(value):
        compact += "" if group[0] == b"(0)" else group[0].decode()
        yield group.end(), compact


@cache
def _plan(code: str) -> tuple[Collection[int], Callable[[str], object]] | None:
    """The lengths of a calling code's numbers, and a test for a prefix that is only dialled."""
    from phonenumbers import PhoneMetadata, region_code_for_country_code

    region = region_code_for_country_code(int(code))
    plan = PhoneMetadata.metadata_for_region_or_calling_code(int(code), region)
    if plan is None or plan.general_desc is None:
        return None
    prefix = re.compile(plan.national_prefix_for_parsing or "0")
    return plan.general_desc.possible_length, prefix.match


def _international_phone(text: bytes, start: int, end: int) -> _Found:
    """The longest reading that is valid, or else the longest of a possible length.

    Parsing and validating are slow, so each is done only where it could change the answer.
    """
    import phonenumbers

    if text.startswith(b"0", start) and _IN_LONGER_NUMBER.match(text, start):
        return None
    possible = []
    for size, digits in _starts_of(text[start:end]):
        digits = digits.removeprefix("00")
        if 8 <= len(digits) <= 15 and (number := _if_possible(digits)):
            possible.append((start + size, number))
    if not possible:
        return None
    valid = (one for one in possible[::-1] if phonenumbers.is_valid_number(one[1]))
    end, number = next(valid, possible[-1]) if len(possible) > 1 else possible[0]
    return start, end, b"PHONE:%d" % number.national_number


def _if_possible(digits: str) -> Any:
    import phonenumbers

    for size in (1, 2, 3):
        if plan := _plan(digits[:size]):
            break
    else:
        return None
    lengths, has_prefix = plan
    national = digits[size:]
    if national[0] != "0" and not has_prefix(national):
        is_possible = len(national) in lengths
        return is_possible and phonenumbers.PhoneNumber(int(digits[:size]), int(national))
    try:
        number = phonenumbers.parse(f"+{digits}")
    except phonenumbers.NumberParseException:
        return None
    return phonenumbers.is_possible_number_with_reason(number) == 0 and number


def _national_phone(text: bytes, start: int, end: int) -> _Found:
    """Its digits after any prefix: the same that its international form is known by."""
    if _IN_LONGER_NUMBER.match(text, start) or _NUMBER_GOES_ON.match(text, end):
        return None
    digits = re.sub(rb"\D", b"", text[start:end])
    if not 7 <= len(digits) <= 15 or _DATE.match(text, start):
        return None
    digits = digits[1:] if len(digits) == 11 and digits.startswith(b"1") else digits.lstrip(b"0")
    return start, end, b"PHONE:" + digits


def _with_trunk_prefix(text: bytes, start: int, end: int) -> _Found:
    found = _national_phone(text, start, end)
    return found if found and 8 <= len(found[2]) - len(b"PHONE:") <= 11 else None


def _iban(text: bytes, start: int, end: int) -> _Found:
    from stdnum import iban

    length = _iban_length(text[start : start + 2].upper().decode())
    for size, compact in _starts_of(text[start:end]) if length else ():
        if len(compact) == length and iban.is_valid(compact, check_country=False):
            return start, start + size, b"IBAN:" + compact.upper().encode()
    return None


@cache
def _iban_length(country: str) -> int:
    from stdnum import numdb

    layout = numdb.get("iban").info(country)[0][1].get("bban", "")  # such as 8!n10!n
    return 4 + sum(map(int, re.findall(r"\d+", layout))) if layout else 0


def _ip_address(text: bytes, start: int, end: int) -> _Found:
    if text.endswith(b".", 0, start) and _IN_LONGER_NUMBER.match(text, start):
        return None
    if _PART_FOLLOWS.match(text, end) or _AFTER_VERSION.match(text, start):
        return None
    if b"." in (value := text[start:end]):  # The pattern allows only one spelling of these.
        is_nobodys = value.startswith((b"127.", b"255.")) or value == b"0.0.0.0"
        return None if is_nobodys else (start, end, b"IP:" + value)
    try:
        address = ipaddress.IPv6Address(value.decode())
    except ValueError:
        return None
    return start, end, b"IP:" + str(address).encode()


_RULES = (
    shape(
        r"(?:\\+[bfnrt]|\\+u00[0-7][0-9a-fA-F]|%[0-9A-F]{2})?"
        rf"((?:{_LETTER}|_)(?:{_LETTER}|[._+-]|%2B|'[A-Za-z])*(?:@|%40|\\+u0040)"
        rf"(?:(?:{_LETTER}|-)+\.)+(?:xn--[a-z0-9]+|[A-Za-z]{{2,}}))",
        _email,
    ),
    shape(
        rf"{_START}([A-Za-z]{{2}}\d\d(?:[ -]?[A-Za-z0-9]{{4}}){{2,7}}(?: ?[A-Za-z0-9]{{1,4}})?)\b",
        _iban,
    ),
    shape(
        rf"{_START}((?:\+ ?|00)[1-9](?:{_BETWEEN_DIGITS}{{0,2}}\d){{6,17}})\b", _international_phone
    ),
    shape(
        rf"{_START}((?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{{3}}[ .-]\d{{4}})\b",
        _national_phone,
    ),
    shape(
        rf"{_START}(\(?0[1-9]\d{{0,3}}(?:\) ?|[ ./-])\d{{2,8}}(?:[ .-]\d{{2,4}}){{0,3}})\b",
        _with_trunk_prefix,
    ),
    shape(
        rf"(?:{_START}|(?i:tele)){_PHONE_NAME}(?:{QUOTE}|[ :=.])+"
        rf"(\(?\d(?:{_BETWEEN_DIGITS}{{0,2}}\d){{6,14}})\b",
        _national_phone,
    ),
    shape(rf"{_START}({_OCTET}(?:\.{_OCTET}){{3}})\b", _ip_address),
    shape(rf"{_START}([23fF][0-9a-fA-F]{{3}}(?:::?[0-9a-fA-F]{{1,4}}){{1,7}}(?:::)?)", _ip_address),
)


@cache
def _triggers() -> Callable[[bytes], Sequence[int] | None]:
    in_data = rf'{_PHONE_NAME}":"?[(\d]'
    return any_of([*_RULES, Rule(in_data)])


def _found_in(text: bytes) -> list[Span]:
    """Of those that overlap, the first and then the longest."""
    hits = (hit for hit in _triggers()(text) or () if hit < len(_RULES))
    found = [span for hit in hits for span in _RULES[hit].find(text)]
    return sorted(found, key=lambda span: (span[0], -span[1]))


def _as_phone(value: str) -> Span | None:
    """The number, where something other than its form says that this text is one."""
    text = value.strip().encode(errors="replace")
    is_number = re.fullmatch(rb"[\d ./()-]{7,24}", text) and not text.startswith(b"00")
    return _national_phone(text, 0, len(text)) if is_number else None


def _stand_in(span: Span, digest: Digest | None) -> bytes:
    assert len(span) == 3
    kind = span[2].partition(b":")[0]
    if digest is None:
        return b"[%b]" % kind
    keyed = bytes.fromhex(digest(b"pseudonym\n" + span[2]))
    return b"[%b:%b]" % (kind, base64.b32encode(keyed[:10]).lower())


def _besides(taken: list[Span], text: bytes, digest: Digest | None) -> Iterator[Span]:
    """Spans for the personal data that is not part of a secret, as in `password@host`."""
    secrets, done = sorted(taken, reverse=True), 0
    stand_ins: dict[object, bytes] = {}  # A log names the same few people again and again.
    for span in _found_in(text):
        while secrets and secrets[-1][0] < span[1]:
            done = max(done, secrets.pop()[1])
        if span[0] >= done:
            done = span[1]
            if span[-1] not in stand_ins:
                stand_ins[span[-1]] = _stand_in(span, digest)
            yield span[0], done, stand_ins[span[-1]]


def pseudonymized(text: str, digest: Digest) -> list[str]:
    """The ways in which a trail with pseudonyms may have stored this text, other than as it is."""
    raw = text.encode(errors="replace")
    spellings = {replaced(raw, _besides([], raw, digest))}
    if phone := _as_phone(text):
        spellings.add(_stand_in(phone, digest))
    return [spelling.decode() for spelling in spellings - {raw}]


class PersonalScanner(Scanner):
    """Finds what another scanner does, and personal data. Without a digest, only its kind stays."""

    def __init__(self, secrets: Scanner, digest: Digest | None) -> None:
        self._secrets, self._digest = secrets, digest
        self.known, self.lookahead = secrets.known, secrets.lookahead
        self._clean = set()
        personal = _triggers()
        self.suspects = lambda text: secrets.suspects(text) or personal(text)

    def spans(self, text: bytes) -> list[Span]:
        spans = self._secrets.spans(text)
        return [*spans, *_besides(spans, text, self._digest)]

    def in_mapping(self, items: Sequence[tuple[Any, Any]]) -> Changes:
        changes = self._secrets.in_mapping(items)
        for index, (key, item) in enumerate(items):
            is_short = type(item) is str or (type(item) is int and item.bit_length() < 64)
            is_named = is_short and type(key) is str and _is_phone_name(key[-32:])
            if is_named and (phone := _as_phone(str(item))):
                changes[index] = _stand_in(phone, self._digest).decode()
        return changes

    def in_list(self, items: Sequence[Any], may_be_pair: bool, room: int) -> Changes:
        return self._secrets.in_list(items, may_be_pair, room)
