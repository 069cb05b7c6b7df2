"""Secrets that text introduces by name: `password=…`, `"api_key": "…"`, `--token …`.

Prose and source code use the same words, so most of this is about telling them apart.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from sealtrail.capture.rules import language, names, values
from sealtrail.capture.rules.matching import NAMED, Rule, near
from sealtrail.capture.rules.names import Test
from sealtrail.capture.rules.values import (
    GAP,
    MARK_BYTES,
    OPENING,
    QUOTE,
    SPACE,
    Span,
    compiled,
)

_SEPARATOR = (
    rf"(?:{QUOTE}\]?|\*\*|`|\[\d*\])?{GAP}{{0,40}}"
    r"(?:(?:: ?[\w&\[]{0,12}|(?i:as) | )(?i:str(?:ing)?)\]?(?: \| None)? ?="
    r"|:\*\* |:</\w+>|=>|:=|\?=|<- |[:=]|%3[Dd])"
    rf"|\]=|%5[Dd]=|{QUOTE},"
)
_VERB = (
    r"(?: is generated)? for (?:the (?:\w+ )?)?[^\s:]+:| \([\w ]+\):|'s|(?: for [^\s:]+)? "
    r"(?:is|was|provided|(?:(?:has been |was |is )?(?:set|changed|reset) )?to|\|):?"
)
_SETTERS = "set|setx|setenv|config|env|arg"
# In `reset-password ann`, the name is a command, and what it acts on follows.
_ACTIONS = ("set-", "get-", "reset", "delete", "revoke", "rotate")
_DIRECTIVE = "requirepass|masterauth|bindpw|rootpw"
_AFTER_USER = rf"(?i:user|username|login) [^ ]+?{SPACE}+"

# What plainly is no secret is refused here, so that it costs no turn of a loop in Python.
_NO_VALUE = (
    rf"(?:{values.one_of(f'{language.STARTS} {language.STATES}')}|[|>][+-]?)\s(?![\w.~+/=-]{{20}})"
)
_NOTHING_FOLLOWS = (
    r"(?<=:)[=:]|(?<==)(?:>|=(?![^\s=]{8})|~ )"
    rf"|[ \t]{{0,40}}(?:(?:{QUOTE})?\[redacted\]|[a-z_]{{1,32}}:\s|(?:null|none)\b|&str ?="
    rf"|{_NO_VALUE})"
)
_ASSIGNED = compiled(rf"({names.LAST_WORD})({_SEPARATOR})(?!{_NOTHING_FOLLOWS})")
_SPACED = compiled(
    rf"({names.LAST_WORD})((?:{_VERB})?)[ \t]{{1,40}}"
    rf"(?![-=:\s]|[<>|&]+\s|\[redacted|{_NO_VALUE}|{names.LAST_WORD} is )"
)

_NAME_CHARACTERS = (string.ascii_letters + string.digits + "_.-").encode()
# Most secrets are one word of letters and digits, which needs none of the tests for code or prose.
_USUAL_VALUE = compiled(
    r""" ?(["'])?(?=[A-Za-z]{1,64}\d|\d{1,64}[A-Za-z])(?!AWS4)"""
    r"""([\w!#%*+@^-]{6,512})(?(1)\1|(?!\S))"""
)
_TO_VALUE = compiled(r"[ \t]*(?:(?<=\s)(?:!![a-z]{1,16}|&[\w-]{1,64}) )?")  # Past a YAML tag.
_TO_JSON_VALUE = compiled(r"(?:\s|\\{1,8}[nrt]){0,256}")
_END_OF_PROMPT = compiled(r"\)+(?:[\s.:;,]|\Z)| [+%] ")
_END_OF_PAIR = compiled(r"""\\*["'] ?[\])]|\\*["'], ?\\*["'](?:User|Machine)""")
_SCHEME = compiled(
    r"(?i:bearer|basic|token|digest|negotiate|ntlm|api-?key|bot|aws4-[\w-]+) +"
    r"|[A-Z][A-Za-z-]{1,20} (?=\[REDACTED\]|(?=[A-Za-z_-]{0,64}\d)[\w.~+/=-]{20})"
)
_SCALAR = compiled(r"""[^\s,\]})"'\\]{0,4096}""")
_HEADER = compiled(r"""(?:[^\r\n"'\\]+|(?<==)"[^"\r\n]*"){0,4096}""")
_CHOSEN_BY_PEOPLE = re.compile("(?i:pass|pw|secret|pin|psk|cv[vc])|^[A-Z_]+$")
_MORE_WORDS = compiled(r""",? [A-Za-z(][^\r\n"\\]{0,60}""")
_WORDS_TO_LINE_END = compiled(r"(?: [a-z]{1,32}){1,24}(?=[\r\n]|\\[rn]|\Z)")
# Mail providers issue passwords in this form. Any other word after `NAME=value` is a command.
_FOUR_BY_FOUR = compiled(
    r"[a-z]{4}(?! (?:sudo|make|bash|kill|halt|exec|eval|time|curl|wget|node|yarn))"
    r"(?: [a-z]{4}){3}(?![^\r\n\\\"'])"
)
_TYPE = compiled(
    r"(?!My)[\w.]{0,60}(?:Token|Secret|Key|Auth|Cookie|Credential)s?(?:[A-Z][a-z]{0,12}){0,2}[):,]*"
)
_IDENTIFIER = compiled(rf"{language.IDENTIFIER}(?:\.{language.IDENTIFIER}){{0,6}}")
_VARIABLE = compiled(
    rf"{language.NAME}|pwd?|value|credentials|hashed"
    r"|(?=.*(?i:_|pass|token|secret|key|auth|cookie)).+\..+"
)
_STATEMENT_GOES_ON = compiled(r"[,;)]| ?\}| (?:if|or|and|\+|\?\?|\|\|) ")
_WORD = compiled(r"[A-Za-z\x80-\xff][a-z\x80-\xff'-]{0,15}[.,!?:]?|[A-Z]{2,5}(?:-[a-z]+)?|\d{1,3}")
_MEMBER = compiled(r"""(?<![\w$-])([\w$-]{1,64})(?:\\{0,15}["'])? ?[:=] ?""")
_FLAT_LIST = compiled(r"\[[^\[\]{}]*\]")
_SHORTHAND = compiled(r"\{[\w, ]+\}")
_ITEM = compiled(r"""[^\s,"'\\\[\]()][^,"'\\\[\]()\n]*""")
_AFTER_SETTER = compiled(rf"(?i)(?:^|[\s:])(?:{_SETTERS})(?: -[\w-]+)* (?:\S*[/:])?\Z")
_AFTER_LOGIN = compiled(rf"(?:{_AFTER_USER}(?<!and )(?:[/,] |and )?| with (?:the )?)\Z")
_STARTS_LINE = compiled(r"(?:\A|\n)[ \t]*(?:[a-z][\w-]* +){0,2}\Z")
_IS_CHANGED = compiled(r"(?i)\b(?:(?:re)?set|changed?)\b")
_LAST_ON_LINE = compiled(r"""[^\s"\\]{1,256}(?:[\r\n"\\]|\Z)""")


def _assigned(text: bytes) -> Iterator[Span]:
    """`name=value` and `name: value`, with either in quotes."""
    done = described = 0
    for found in near(_ASSIGNMENT, _ASSIGNED, text):
        start, end = found.span(1)
        if start < done:
            continue
        before, name = _whole_name(text, start, end)
        if not (is_secret := names.test_for(name)):
            continue
        separator, end = found[2], found.end()
        if separator == b":" and before.endswith((b"/", b":")) and not before.endswith(b" /"):
            continue  # a path, an ARN, or the user in a URL
        usual = separator in (b"=", b":", b'":') and _USUAL_VALUE.match(text, end)
        if usual and (usual[1] or len(separator) == 1) and is_secret(usual[2]):
            done = usual.end()
            yield usual.span(2)
            continue
        quote = separator.rstrip(b"]:=>, \t") if separator[0] in b"\\\"'" else b""
        at = values.end_of(_TO_JSON_VALUE if quote else _TO_VALUE, text, end)
        span: Span | None
        if opening := OPENING.match(text, at):
            span = _in_quotes(text, before, name, separator, opening)
        elif (
            separator.endswith(b",")
            or text.startswith(MARK_BYTES, at)
            or language.is_code(text, at)
        ):
            continue
        elif text.startswith((b"[", b"{", b"("), at) and not language.is_jumbled(text, at):
            if at < described or not names.hides_all(name):
                continue
            end = values.closing_bracket(text, at)
            if (members := _secret_members(text, at, end, name, separator)) is not None:
                described = end
                yield from members
                continue
            span = at, end, quote + MARK_BYTES + quote
        elif quote:
            scalar = text[at : values.end_of(_SCALAR, text, at)]
            done = at + len(scalar)
            is_code = language.is_no_value(scalar) or _is_variable(text, at, name, b" =", scalar)
            if not is_code and is_secret(scalar):
                yield at, done, quote + MARK_BYTES + quote
            continue
        else:
            span = _unquoted(text, before, name, separator, at, is_secret)
        if span:
            done = span[1]
            yield span


def _spaced(text: bytes) -> Iterator[Span]:
    """`--password hunter2`, `config set token hunter2`, `PASSWORD 'hunter2'`, `password is …`."""
    done = 0
    for found in near(SPACED.trigger, _SPACED, text):
        start, end = found.span(1)
        if start < done:
            continue
        before, name = _whole_name(text, start, end)
        if not (is_secret := names.test_for(name)):
            continue
        verb, at = found[2], found.end()
        span: Span | None
        if opening := OPENING.match(text, at):
            span = values.quoted(text, opening)
            value = text[span[0] : span[1]] if span else b""
            if names.EVERYDAY.fullmatch(name) and not verb and not values.is_like_a_password(value):
                continue
            if opening[2] == b"`" and (
                b"(" in value or language.is_code(value, 0) or language.is_common(value)
            ):
                continue  # Markdown's code
            if name[0] != "-" and _closes_string(text, before, opening):
                continue
        else:
            value = values.bare(text, at, within=128)
            if not verb and (name[0] == "-" or _is_set(text, before, name, at, value)):
                if value in (b"TOKEN", b"PASSWORD") or language.is_no_value(value):
                    continue
            elif before.endswith(b"/") or not _is_told(text, before, name, verb, at, value):
                continue
            span = None if language.is_code(text, at) else _whole_value(text, at, value)
        if span and is_secret(value[:512]):
            done = span[1]
            yield span


def _is_told(text: bytes, before: bytes, name: str, verb: bytes, at: int, word: bytes) -> bool:
    """`password is hunter2` tells a secret, and `password is weak` does not."""
    if name.lower().endswith(("pin", "code", "cvv", "cvc", "otp")):
        return len(word) >= 3 + (name[0] not in "cC") and word.rstrip(b".").isdigit()
    if len(word) < 6:
        return False
    if names.EVERYDAY.fullmatch(name) and not (
        name.lower() == "pass" and _AFTER_LOGIN.search(before)
    ):
        if not verb:
            return (
                len(word) >= 16 and values.looks_random(word) and bool(values.ODD_PART.search(word))
            )
        return values.looks_random(word)
    if values.looks_random(word):
        return bool(verb) or len(word) >= 8
    if not word.rstrip(b".,").isalpha() or language.is_common(word):
        return False
    if verb.endswith(b":") or not verb:
        return bool(_LAST_ON_LINE.match(text, at) and (verb or _AFTER_LOGIN.search(before)))
    return "pass" in name.lower() and (verb != b" to" or _IS_CHANGED.search(before) is not None)


def _is_set(text: bytes, before: bytes, name: str, at: int, word: bytes) -> bool:
    """Whether this is `config set name value`, or a line of a file with no `=` in its syntax."""
    if " " in name or name.startswith(_ACTIONS) or names.EVERYDAY.fullmatch(name):
        return False
    is_setting = not name.isalpha() or not (name.islower() or name.istitle())
    if (is_setting or b"config" in before.lower()) and _AFTER_SETTER.search(before):
        return True
    if re.fullmatch(_DIRECTIVE, name):
        return True
    is_line = (
        is_setting
        and "-" not in name
        and _LAST_ON_LINE.match(text, at)
        and _STARTS_LINE.search(before)
    )
    is_value = len(word) >= 6 and word[-1:] not in b":." and b"://" not in word
    return bool(is_line) and is_value and not language.is_common(word)


def _whole_name(text: bytes, start: int, end: int) -> tuple[bytes, str]:
    """What comes just before the name that ends in `text[start:end]`, and that name."""
    head = text[start - 48 if start > 48 else 0 : start]
    before = head.rstrip(_NAME_CHARACTERS)
    if len(before) == len(head):
        if before[-1:] == b" ":
            first = before[len(before[:-1].rstrip(_NAME_CHARACTERS)) :]
            if first[:-1].rpartition(b"-")[2].lower() in names.FIRST_WORDS:
                return before[: -len(first)], (first + text[start:end]).decode()
        return before, text[start:end].decode()
    name = head[len(before) :] + text[start:end]
    if before[-1:] == b"\\" and name[:1] in b"nrt":
        return b"\n", name[1:].decode()
    return before, name.decode()


def _whole_value(text: bytes, at: int, start: bytes) -> Span:
    """Judging a value by its first bytes alone keeps the work linear when values are refused."""
    return at, at + len(start if len(start) < 100 else values.bare(text, at))


def _in_quotes(
    text: bytes, before: bytes, name: str, separator: bytes, opening: re.Match[bytes]
) -> Span | None:
    is_pair = separator.endswith(b",") and not name.startswith("--")
    if is_pair and not before.rstrip(b"\\\"'b# ").endswith((b"(", b"[")):
        return None
    if len(opening[2]) == 3 and separator.endswith(b":"):
        return None  # A docstring follows a signature.
    if separator == b"=" and opening[2] == b"`":
        return None  # A shell runs it.
    if separator[0] not in b"\\\"'" and _closes_string(text, before, opening):
        return None
    if not (span := values.quoted(text, opening)):
        return None
    value = text[span[0] : span[1]]
    if is_pair and (not _END_OF_PAIR.match(text, span[1]) or names.is_second_name(value)):
        return None  # `("Cookie", "…")` is a pair, and a list of names is not.
    return span if names.is_secret(name, value) else None


def _closes_string(text: bytes, before: bytes, quote: re.Match[bytes]) -> bool:
    """In `input("Password: ")` the quote ends a string, and starts none."""
    if _END_OF_PROMPT.match(text, end := quote.end()):
        return True
    is_last = text[end : end + 1] in b" ,;&|\r\n"
    return is_last and before.rpartition(b"\n")[2].count(quote[0]) % 2 == 1


def _secret_members(
    text: bytes, start: int, end: int, name: str, separator: bytes
) -> list[Span] | None:
    """What to hide of a bracketed value that is not itself the secret. None if it is."""
    if end - start < 512:
        whole = text[start:end]
        is_code = (separator.endswith(b" =") or _SHORTHAND.fullmatch(whole)) and not re.search(
            rb"""["'\d]""", whole
        )
        items = [whole] if whole[:1] == b"{" else _ITEM.findall(whole)
        if is_code or not names.is_value(whole) or not any(names.is_secret(name, i) for i in items):
            return []  # auth = (user, password)
    spans: list[Span] = []
    is_description, at = False, start
    while member := _MEMBER.search(text, at, end):
        key, at = member[1].decode(), member.end()
        is_description = is_description or bool(names.describes(key))
        if text.startswith((b"{", b"["), at):
            listed = _FLAT_LIST.match(text, at, end)
            span = listed and values.unless_placeholder(text, *listed.span())
        else:
            span = values.word(text, at)
        if span:
            value, at = text[span[0] : span[1]], span[1]
            if names.is_secret_member(name, key, value) and not language.is_remark(value):
                spans.append(span)
    return spans if is_description else None


def _unquoted(
    text: bytes, before: bytes, name: str, separator: bytes, at: int, is_secret: Test
) -> Span | None:
    if scheme := _SCHEME.match(text, at):
        at = scheme.end()
        if scheme[0].lower().startswith((b"digest", b"aws4")):
            return values.unless_placeholder(text, at, values.end_of(_HEADER, text, at))
    word = values.bare(text, at, within=128)
    after = at + len(word)
    if scheme:
        is_token = not language.is_code(text, at) and names.is_value(word)
        return _whole_value(text, at, word) if is_token and not language.is_no_value(word) else None
    if word.startswith(b"=") and not values.is_like_a_password(word[1:]):
        return None  # A comparison, or a package's version.
    if separator == b"=" and text[at - 1] in b" \t" and not values.looks_random(word):
        return None  # TOKEN= make
    if grouped := _FOUR_BY_FOUR.match(text, at):
        return grouped.span()
    if b"=" in word and name.lower().endswith("cookie"):
        return at, values.end_of(_HEADER, text, at)
    if separator.endswith((b":", b"* ")) and _WORD.fullmatch(word):
        is_key = before.rstrip(b" \t")[-1:] in b"\n"  # As in YAML.
        if (more := _MORE_WORDS.match(text, after)) and _is_prose(name, is_key, word, more[0]):
            return None  # The secret: start early. api_key: Key for the service.
        if is_key:
            word = text[at : values.end_of(_WORDS_TO_LINE_END, text, after)]
    if language.is_no_value(word) or not word.strip(b"|>+-") or not is_secret(word):
        return None
    return None if _is_variable(text, at, name, separator, word) else _whole_value(text, at, word)


def _is_prose(name: str, is_key: bool, word: bytes, more: bytes) -> bool:
    if names.EVERYDAY.fullmatch(name):
        return True
    if word.isdigit():
        return more.strip(b", ").split()[0].rstrip(b".,").endswith(b"s")  # 12 characters
    is_issued = not _CHOSEN_BY_PEOPLE.search(name) and not name.endswith(("phrase", "s", "ic"))
    if is_issued and len(word) > 3 and not (is_key and word.islower()):
        return True  # No machine issues a word as a key.
    if is_key and word.islower() and not is_issued:
        return language.is_remark(word + more)  # Any other words could be a passphrase.
    return (language.is_common(word) or not word.islower()) and language.is_prose(word + more)


def _is_variable(text: bytes, at: int, name: str, separator: bytes, word: bytes) -> bool:
    """Whether a value without quotes is a variable or a type. A password can be any word."""
    if not _IDENTIFIER.fullmatch(word.rstrip(b"):")):
        return False
    may_be_word = _CHOSEN_BY_PEOPLE.search(name)
    if separator.endswith(b":") and not may_be_word and _TYPE.fullmatch(word):
        return True
    goes_on = _STATEMENT_GOES_ON.match(text, at + len(word))
    if not separator.endswith((b" =", b":=", b"=>")) and (not goes_on or goes_on[0] == b";"):
        return False
    return bool(
        name.lower()
        .replace("-", "_")
        .endswith(word.lower().lstrip(b"_").decode())  # f(password=password)
        or _VARIABLE.fullmatch(word)
        or (goes_on and len(goes_on[0]) > 2)
        or not (may_be_word or values.looks_random(word) or separator.endswith(b":"))
    )


_TO_LINE_END = r"""[^ ]+(?:$|[\r\n"\\])"""
SPACED = Rule(
    rf"{names.ENDING}(?:{_VERB})?{GAP}+(?:[brufEN]?{QUOTE}|`|[^ ]*{values.UNLIKE_A_WORD}|Secret)"
    rf"|{names.ENDING}(?:{_VERB})[^ ]* {_TO_LINE_END}|(?i:pass\w*)(?:{_VERB}) [A-Za-z]{{6}}"
    rf"|(?:[\w-]|with (?:the )?|{_AFTER_USER}(?:[/,] |and )?){names.ENDING}{GAP}+{_TO_LINE_END}"
    rf"|(?:{_DIRECTIVE}){GAP}"
    rf"|(?:{values.WORD_START}-|(?i:{_SETTERS})(?: -[\w-]+)* )[^ ]*{names.ENDING}{GAP}",
    _spaced,
    (NAMED,),
)
_ASSIGNMENT = (
    rf"{names.ENDING}(?:{_SEPARATOR})"
    rf"|(?i:{names.LAST_HINT})(?:{QUOTE})?(?: ?[:=]|,) ?(?:{QUOTE})?{values.LIKE_A_KEY}"
)
RULES = (Rule(_ASSIGNMENT, _assigned), SPACED)
