"""Secrets that text introduces by name: `password=…`, `"api_key": "…"`, `--token …`.

Prose and source code use the same words, so most of this is about telling them apart.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from sealtrail.capture.rules import names, values
from sealtrail.capture.rules.values import (
    GAP,
    MARK_BYTES,
    OPENING,
    QUOTE,
    SPACE,
    Rule,
    Span,
    compiled,
)

_SEPARATOR = (
    rf"(?:{QUOTE}\]?|\*\*|`)?{GAP}{{0,40}}"
    r"(?:: ?[\w&\[]{0,12}(?i:str(?:ing)?)\]?(?: \| None)? ?=|:\*\* |=>|:=|\?=|[:=]|%3[Dd])"
    rf"|\]=|%5[Dd]=|{QUOTE},"
)
_VERB = (
    r"(?: is generated)? for [^\s:]+:|(?: for [^\s:]+)? "
    r"(?:is|was|provided|(?:(?:has been |was |is )?(?:set|changed|reset) )?to|\|):?"
)
_SETTERS = "set|setx|setenv|config|env|arg"
_DIRECTIVE = "requirepass|masterauth|bindpw|rootpw"
_AFTER_USER = rf"(?:user|username|login) [^ ]+?{SPACE}+"

_NO_VALUES = values.one_of(
    "true false null none nil undefined yes no not n/a str string bytes int bool any secretstr"
    " optional required missing invalid incorrect expired unset empty a an the this that it is to"
    " and or for if at in your you we must should use see please enter field i pending approved"
    " denied granted declined oauth oauth2 option options flag too rejected raise return continue"
    " break"
)

# What plainly is no secret is refused here, so that it costs no turn of a loop in Python.
_NO_VALUE = rf"(?:{_NO_VALUES}|[|>][+-]?)\s(?![\w.~+/=-]{{20}})"
_NOTHING_FOLLOWS = (
    rf"""[ \t]{{0,40}}(?:(?:{QUOTE})?\[redacted\]|[a-z_]{{1,32}}:\s|(?:null|none)\b|{_NO_VALUE})"""
)
_ASSIGNED = compiled(rf"({names.LAST_WORD})({_SEPARATOR})(?!{_NOTHING_FOLLOWS})")
_SPACED = compiled(
    rf"({names.LAST_WORD})((?:{_VERB})?)[ \t]{{1,40}}(?![-=:\s]|\[redacted|{_NO_VALUE})"
)

_NAME_CHARACTERS = (string.ascii_letters + string.digits + "_.-").encode()
_BLANKS = compiled(r"[ \t]*")
_BLANKS_OR_LINES = compiled(r"(?:\s|\\{1,8}[nrt]){0,256}")
_YAML_TAG = compiled(r"(?:!![a-z]{1,16} |&[\w-]{1,64} )")
_NAME_QUOTE = compiled(QUOTE)
_END_OF_PROMPT = compiled(r"\)+(?:[\s.:;,]|\Z)| [+%] ")
_END_OF_PAIR = compiled(r"""\\*["'] ?[\])]""")
_TYPE = compiled(
    r"(?:[a-z_.]{1,40}\.)?(?:[A-Z][A-Za-z]{0,30})?"
    r"(?:(?:Auth|Cookies?|Credentials?)(?:[A-Z][a-z]{1,12}){0,2}"
    r"|(?:Token|Secret|Key)(?:Types?|Info|Config|Provider|Source|Store|Data|Like))"
    r"|(?:Access|Api|API|Bearer|Cancellation)?(?:Token|Key)"
)
_SCHEME = compiled(
    r"(?i:bearer|basic|token|digest|negotiate|ntlm|api-?key|bot|aws4-[\w-]+) +"
    r"|[A-Z][A-Za-z-]{1,20} (?=\[REDACTED\]|(?=[A-Za-z_-]{0,64}\d)[\w.~+/=-]{20})"
)
_SCALAR = compiled(r"""[^\s,\]})"'\\]{0,4096}""")
_HEADER = compiled(r"""(?:[^\r\n"'\\]+|(?<==)"[^"\r\n]*"){0,4096}""")
_EXPLANATION = compiled(r"(?: [\w-]{1,20}){0,3} (?:the|for|to|of|as|when|used|that) \w")
_MAY_BE_A_WORD = re.compile("(?i:pass|pw|secret|pin|psk)|^[A-Z_]+$")
_IDENTIFIER = compiled(r"[A-Za-z_][\w.]*")
_EXPRESSION_GOES_ON = compiled(r" (?:if|or|and|\+) ")
_ANNOTATION = compiled(
    r"(?:[a-z_.]{1,40}\.)?[A-Z][A-Za-z]{1,60}(?:\[[A-Za-z_\"]|<&?[A-Za-z]+>| [|=] |\) ->)"
)
_RESOURCE = compiled(r"[a-z]+(?:-[a-z]+|-v?\d{1,4})+")
_LITERAL = compiled(r"""["'\d]""")
_MORE_WORDS = compiled(r" [A-Za-z]")
_WORDS_TO_LINE_END = compiled(r"(?: [a-z]{1,32}){1,24}(?=[\r\n]|\\[rn]|\Z)")
# Mail providers issue passwords in this form. Any other word after `NAME=value` is a command.
_FOUR_BY_FOUR = compiled(
    r"[a-z]{4}(?! (?:sudo|make|bash|kill|halt|exec|eval|time|curl|wget|node|yarn))"
    r"(?: [a-z]{4}){3}(?![^\r\n\\\"'])"
)
_CODE = compiled(
    r"[A-Za-z_][A-Za-z_.]{0,80}(?:\((?:[)\"'\n]|\*\*|\w{1,40}=)|\[(?:[\"']|\d\]|str\b))"
    r"|[a-z_][\w.]{0,80}[(\[](?:[A-Za-z_.]{1,80}[\]),(\[]|\{)"
    r"|(?:self|this|cls|os|process|config|settings|args|request|req|var|data|secrets)\.[A-Za-z_]"
    r"|(?:[A-Z]{1,5}[a-z]{2,20}){1,4}(?:\.[a-z_]{1,40})?\([a-z_]{1,40}[,)]|\{[a-z_][\w.]{0,40}(?:![rs])?\}"
    r"|(?:await|new|lambda) |\$\(|\$?\{\{|\$\{[A-Za-z_]|<[A-Za-z_ -]{1,40}>|![A-Z][a-z]+ "
)
# Not `my_secret`, which is as likely to be the secret itself as a variable that holds it.
_VARIABLE = compiled(r"[A-Za-z_]+(?:\.[A-Za-z_]+)+|[A-Z]+(?:_[A-Z]+)+")
_WORD = compiled(r"[A-Za-z\x80-\xff][a-z\x80-\xff'-]{0,15}[.,!?:]?|[A-Z]{2,5}|\d{1,3}")
_NOT_A_VALUE = compiled(rf"(?i)(?:{_NO_VALUES}|[|>+-]*)\.?")
_MEMBER = compiled(r"""(?<![\w$-])([\w$-]{1,64})(?:\\{0,15}["'])? ?[:=] ?""")
_FLAT_LIST = compiled(r"\[[^\[\]{}]*\]")
_AFTER_SETTER = compiled(rf"(?i)(?:^|[\s:])(?:{_SETTERS})(?: -[\w-]+)* (?:\S*[/:])?\Z")
_ENDS_WITH_USER = compiled(rf"{_AFTER_USER}\Z")
_LAST_ON_LINE = compiled(r"""[^\s"\\]{1,256}(?:[\r\n"\\]|\Z)""")


def _assigned(text: bytes) -> Iterator[Span]:
    """`name=value` and `name: value`, with either in quotes."""
    done = described = 0
    for found in _ASSIGNED.finditer(text.lower()):
        if found.start() < done:
            continue
        before, name = _whole_name(text, *found.span(1))
        if not names.may_name_secret(name):
            continue
        separator, end = found[2], found.end()
        quote = separator[: values.end_of(_NAME_QUOTE, separator, 0)]
        at = values.end_of(_BLANKS_OR_LINES if quote else _BLANKS, text, end)
        at = values.end_of(_YAML_TAG, text, at) if separator == b":" else at
        span: Span | None
        if opening := OPENING.match(text, at):
            span = _in_quotes(text, before, name, separator, opening)
        elif separator.endswith(b",") or text.startswith(MARK_BYTES, at):
            continue
        elif text.startswith((b"[", b"{", b"("), at) and not _CODE.match(text, at):
            if at < described or not names.is_secret(name, ""):
                continue
            end = values.closing_bracket(text, at)
            if separator.endswith(b" =") and not _LITERAL.search(text, at, end):
                done = end  # auth = (user, password)
                continue
            if (members := _secret_members(text, at, end, name)) is not None:
                described = end
                yield from members
                continue
            span = values.unless_placeholder(text, at, end) and (at, end, _marked(quote))
        elif quote:
            scalar = text[at : values.end_of(_SCALAR, text, at)]
            done = at + len(scalar)
            is_value = _is_value(text, at, scalar) and not _is_same_name(name, scalar)
            if is_value and names.is_secret(name, _str(scalar)):
                yield at, done, _marked(quote)
            continue
        else:
            span = _unquoted(text, before, name, separator, end, at)
        if span:
            done = span[1]
            yield span


def _spaced(text: bytes) -> Iterator[Span]:
    """`--password hunter2`, `config set token hunter2`, `PASSWORD 'hunter2'`, `password is …`."""
    done = 0
    for found in _SPACED.finditer(text.lower()):
        if found.start() < done:
            continue
        before, name = _whole_name(text, *found.span(1))
        if not names.may_name_secret(name) or name.startswith("--no-"):
            continue
        verb, at = found[2], found.end()
        first = values.bare(text, at, within=64)
        is_everyday = names.EVERYDAY.fullmatch(name)
        if not verb and (name[0] == "-" or (not is_everyday and _is_set(text, before, name, at))):
            is_secret = first not in (b"TOKEN", b"PASSWORD") and (
                OPENING.match(text, at) or _is_value(text, at, first)
            )
        elif opening := OPENING.match(text, at):
            is_long = _is_long_and_random(values.bare(text, opening.end(), within=64))
            is_secret = bool(verb) or is_long or not is_everyday
            is_secret = is_secret and not _closes_string(text, before, opening)
        else:
            is_secret = not before.endswith(b"/") and _is_secret_in_prose(text, at, name, verb)
        if is_secret and (span := values.word(text, at)):
            done = span[1]
            if names.is_secret(name, _str(text[span[0] : done])):
                yield span


def _is_secret_in_prose(text: bytes, at: int, name: str, verb: bytes) -> bool:
    """`password is hunter2` tells a secret, and `password is weak` does not."""
    word, is_everyday = values.bare(text, at, within=64), names.EVERYDAY.fullmatch(name)
    if not _is_value(text, at, word) or (is_everyday and not verb and _RESOURCE.fullmatch(word)):
        return False
    if name.lower().endswith(("pin", "code")):
        return len(word) >= 4 and word.rstrip(b".").isdigit()
    if verb.endswith((b":", b" to")) and verb != b" to" and not is_everyday:
        is_last = _LAST_ON_LINE.match(text, at)
        return len(word) >= 6 and bool(is_last or values.looks_random(word))
    return len(word) >= (6 if verb else 16 if is_everyday else 8) and values.looks_random(word)


def _is_set(text: bytes, before: bytes, name: str, at: int) -> bool:
    """Whether this is `config set name value`, or a line of a file with no `=` in its syntax."""
    if " " in name or name.startswith(("set-", "get-")):
        return False
    if re.fullmatch(_DIRECTIVE, name):
        return True
    if _ENDS_WITH_USER.search(before) and _LAST_ON_LINE.match(text, at):
        return before.rstrip(b" \t").endswith(b"\n")
    is_setting = not name.isalpha() or not name.islower() or b"config" in before.lower()
    return is_setting and _AFTER_SETTER.search(before) is not None


def _str(text: bytes) -> str:
    return text[:512].decode("latin-1")


def _marked(quote: bytes) -> bytes:
    return quote + MARK_BYTES + quote


def _whole_name(text: bytes, start: int, end: int) -> tuple[bytes, str]:
    """What comes just before the name that ends in `text[start:end]`, and that name."""
    head = text[start - names.LONGEST if start > names.LONGEST else 0 : start]
    before = head.rstrip(_NAME_CHARACTERS)
    name = head[len(before) :] + text[start:end]
    if before.endswith(b" "):
        first = before[len(before[:-1].rstrip(_NAME_CHARACTERS)) :]
        if first[:-1].lower() in names.FIRST_WORDS and len(name) == end - start:
            return before[: -len(first)], (first + name).decode()
    elif before.endswith(b"\\") and name[:1] in b"nrt" and len(name) > end - start:
        return b"\n", name[1:].decode()
    return before, name.decode()


def _is_value(text: bytes, at: int, word: bytes) -> bool:
    return not (
        _NOT_A_VALUE.fullmatch(word)
        or _CODE.match(text, at)
        or not values.unless_placeholder(text, at, at + len(word))
    )


def _in_quotes(
    text: bytes, before: bytes, name: str, separator: bytes, opening: re.Match[bytes]
) -> Span | None:
    is_pair = separator.endswith(b",") and not name.startswith("--")
    if is_pair and not before.rstrip(b"\\\"'b#").endswith((b"(", b"[")):
        return None
    if len(opening[2]) == 3 and separator.endswith(b":"):
        return None  # A docstring follows a signature.
    if separator == b"=" and opening[2] == b"`":
        return None  # A shell runs it.
    if not _NAME_QUOTE.match(separator) and _closes_string(text, before, opening):
        return None
    span = values.quoted(text, opening)
    if not span or (is_pair and not _END_OF_PAIR.match(text, span[1])):
        return None  # `("Cookie", "…")` is a pair, and a longer list of names is not.
    return span if names.is_secret(name, _str(text[span[0] : span[1]])) else None


def _closes_string(text: bytes, before: bytes, quote: re.Match[bytes]) -> bool:
    """In `input("Password: ")` the quote ends a string, and starts none."""
    if _END_OF_PROMPT.match(text, quote.end()):
        return True
    is_open = before.rpartition(b"\n")[2].count(quote[0]) % 2
    return bool(is_open) and text[quote.end() : quote.end() + 1] in b" ,;&|\r\n"


def _secret_members(text: bytes, start: int, end: int, name: str) -> list[Span] | None:
    """What to hide of an object that describes a secret. None if all of it is the secret."""
    spans: list[Span] = []
    is_description, at = False, start
    while member := _MEMBER.search(text, at, end):
        key, at = member[1].decode(), member.end()
        is_description = is_description or bool(names.describes(key))
        if listed := _FLAT_LIST.match(text, at, end):
            span = values.unless_placeholder(text, *listed.span())
        elif text.startswith((b"{", b"["), at) or _NOT_A_VALUE.fullmatch(values.bare(text, at, 16)):
            span = values.word(text, at) if OPENING.match(text, at) else None
        else:
            span = values.word(text, at)
        if span:
            at = span[1]
            if names.is_secret_member(name, key, _is_long_and_random(text[span[0] : at])):
                spans.append(span)
    return spans if is_description else None


def _is_long_and_random(value: bytes) -> bool:
    return len(value) >= 12 and values.looks_random(value)


def _unquoted(
    text: bytes, before: bytes, name: str, separator: bytes, end: int, at: int
) -> Span | None:
    if text[end - 1 : end + 1] in (b"==", b"::"):
        return None  # token == other, token::Kind
    if separator == b":" and before.endswith((b"/", b":")):
        return None  # a path, an ARN, or the user in a URL
    if scheme := _SCHEME.match(text, at):
        at = scheme.end()
        if scheme[0].lower().startswith((b"digest", b"aws4")):
            return values.unless_placeholder(text, at, values.end_of(_HEADER, text, at))
    # Judging by the first bytes alone keeps the work linear when values are refused.
    word = values.bare(text, at, within=128)
    after = at + len(word)
    if text.startswith(MARK_BYTES, at) or not _is_value(text, at, word):
        return None
    if scheme:
        return at, at + len(values.bare(text, at))
    if separator == b"=" and at > end and not values.looks_random(word):
        return None  # TOKEN= make
    if grouped := _FOUR_BY_FOUR.match(text, at):
        return grouped.span()
    if b"=" in word and name.lower().endswith("cookie"):
        return at, values.end_of(_HEADER, text, at)
    if _is_source_code(text, at, name, separator, word) or _names_a_resource(before, name, word):
        return None
    if separator.endswith(b":") and _WORD.fullmatch(word):
        is_prose = _MORE_WORDS if names.EVERYDAY.fullmatch(name) else _EXPLANATION
        if is_prose.match(text, after) and (is_prose is _MORE_WORDS or not word.islower()):
            return None  # The secret: start early. api_key: Key for the service.
        if before.rstrip(b" \t")[-1:] in b"\n":
            after = values.end_of(_WORDS_TO_LINE_END, text, after)
    if not names.is_secret(name, _str(text[at:after])):
        return None
    return at, after if len(word) < 100 else at + len(values.bare(text, at))


def _is_source_code(text: bytes, at: int, name: str, separator: bytes, word: bytes) -> bool:
    """Whether a value without quotes is a variable or a type. A password can be any word."""
    after, may_be_word = at + len(word), _MAY_BE_A_WORD.search(name)
    if separator.endswith(b":"):
        is_type = _TYPE.fullmatch(word.removesuffix(b"):")) and "pass" not in name.lower()
        return bool(is_type or _ANNOTATION.match(text, at))
    is_argument = separator == b"=" and text[after : after + 1] in (b",", b")")
    if not (is_argument or separator.endswith(b" =")) or not _IDENTIFIER.fullmatch(word):
        return False
    return bool(
        _is_same_name(name, word)  # connect(password=password)
        or (_VARIABLE.fullmatch(word) and names.is_secret_name(word.decode()))
        or _EXPRESSION_GOES_ON.match(text, after)
        or not (may_be_word or values.looks_random(word))  # token = first
    )


def _names_a_resource(before: bytes, name: str, word: bytes) -> bool:
    """In `gcloud secrets versions access 1 --secret=db-password`, it says which secret."""
    return name == "--secret" and b" secrets " in before and bool(_RESOURCE.fullmatch(word))


def _is_same_name(name: str, word: bytes) -> bool:
    return name.lower().replace("-", "_").endswith(_str(word.lower()))


SPACED = Rule(
    rf"{names.ENDING}(?:{_VERB})?{GAP}+(?:[brufEN]?{QUOTE}|`|[^ ]*{values.UNLIKE_A_WORD}|Secret)"
    rf"|{names.ENDING}(?:{_VERB})[^ ]* [^ ]+(?:$|[\r\n\"\\])"
    rf"|(?:{_DIRECTIVE}|{_AFTER_USER}{names.ENDING}){GAP}"
    rf"|(?:{values.WORD_START}-|(?i:{_SETTERS})(?: -[\w-]+)* )[^ ]*{names.ENDING}{GAP}",
    _spaced,
)
RULES = (Rule(f"{names.ENDING}(?:{_SEPARATOR})", _assigned), SPACED)
