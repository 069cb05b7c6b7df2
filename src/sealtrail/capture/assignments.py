"""Secrets that text introduces by name: `password=…`, `"api_key": "…"`, `--token …`.

Prose and source code use the same words, so most of this is about telling them apart.
"""

from __future__ import annotations

import re
import string

from sealtrail.capture import names

# Where a secret starts and ends, and perhaps a quote to put around its mark.
Span = tuple[int, int] | tuple[int, int, bytes]

MARK = "[REDACTED]"
MARK_BYTES = MARK.encode()

_GAP = r"(?:[ \t]|\\+t)*"
_QUOTE = r"""\\*["']"""
_SEPARATOR = (
    rf"(?:{_QUOTE}\]?|\*\*|`)?{_GAP}"
    r"(?:: ?(?:str|string|SecretStr) ?=|:\*\* |=>|:=|[:=]|%3[Dd])"
    r"|\]=|%5[Dd]="
    rf"|(?:{_QUOTE},?)?(?:[ \r\n\t]|\\+[nrt])*(?:{_QUOTE}[Vv]alue{_QUOTE}| value):"
    rf"|{_QUOTE},"
)
# For RE2. Like every trigger, these match both a text and its JSON encoding.
ASSIGNMENT = f"{names.ENDING}(?:{_SEPARATOR})"
OPTION = rf"--[A-Za-z0-9-]*{names.ENDING} +"
ELEMENT = rf"<[\w:-]*{names.ENDING}>"
SENTENCE = (
    r"((?i:pass(?:word|phrase|code)|api[ _]key|token|secret) (?:is|was|provided):? )"
    r"""(?:\\*["'`]|[^ ]*?[0-9])"""
)


def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


_NAME_CHARACTERS = (string.ascii_letters + string.digits + "_.-").encode()
_NAME_AND_SEPARATOR = _compile(rf"({names.ENDING})({_SEPARATOR})")
_SPACE = _compile(r"[ \t]*")
_SPACE_OR_LINES = _compile(r"(?:\s|\\+[nrt]){0,256}")
_NAME_QUOTE = _compile(_QUOTE)
_OPENING = _compile(r"""(?:Secret(?:Str|Bytes)\()?[bruf]?(\\{0,15})("{3}|'{3}|["'`])""")
_QUOTE_OR_LINE = _compile(r"""(?<!\\)(\\*)(["'`\n])""")
_BRACKET_OR_QUOTE = _compile(r"""[\[\](){}]|(?<!\\)\\*["']""")
_END_OF_PROMPT = _compile(r"\)+(?:[\s.:;,]|\Z)| [+%] ")
_END_OF_PAIR = _compile(r"""\\*["'] ?[\])]""")
_TYPE = _compile(
    r"(?:[a-z_.]{1,40}\.)?(?:[A-Z][A-Za-z]{0,30})?"
    r"(?:(?:Auth|Cookies?|Credentials?)(?:[A-Z][a-z]{1,12}){0,2}"
    r"|(?:Token|Secret|Key)(?:Types?|Info|Config|Provider|Source|Store|Data|Like))"
    r"|(?:Access|Api|API|Bearer|Cancellation)?(?:Token|Key)"
)
_SCHEME = _compile(r"(?i:bearer|basic|token|digest|negotiate|ntlm|api-?key|bot|aws4-[\w-]+) +")
# Punctuation is part of a bare value, unless it is followed by what follows a value.
_BARE = _compile(
    r"""(?:[^\s"'`\\&;,<]+|[&;,](?![\w.\[\]%-]{1,64}[=:]|[\s"'\\]|\Z)|["'`](?=\w)"""
    r"""|\\(?![nrt"'\\])|<(?![/a-z]{1,16}[ >])){0,4096}"""
)
_SCALAR = _compile(r"""[^\s,\]})"'\\]*""")
_HEADER = _compile(r"""(?:[^\r\n"'\\]+|(?<==)"[^"\r\n]*"){0,4096}""")
_MORE_WORDS = _compile(r" [A-Za-z]")
_WORDS_TO_LINE_END = _compile(r"(?: [a-z]{1,32}){1,24}(?=[\r\n]|\Z)")
_ELEMENT_TEXT = _compile(r"(?:<!\[CDATA\[)?([^<]*)</")
_PLACEHOLDER = _compile(
    r"(?:Bearer ?)?"
    r"(?:\[REDACTED\]|\*+|\.{3}|\$[A-Z_]+|\$?\{\{? ?[A-Za-z_.]+ ?\}?\}?|<[A-Za-z_ -]+>"
    r"|%s|\(optional\)|\[\]|\{\}|)"
)
_CODE = _compile(
    r"[A-Za-z_][A-Za-z_.]{0,80}(?:\((?:[)\"'\n]|\*\*|\w{1,40}=)|\[(?:[\"']|\d\]|str\b))"
    r"|[a-z_][\w.]{0,80}[(\[](?:[A-Za-z_.]{1,80}[\]),(\[]|\{)"
    r"|(?:self|this|cls|os|process|config|settings|args|request)\.[A-Za-z_]"
    r"|(?:await|new|lambda) |\$\(|\$?\{\{|<[A-Za-z_ -]{1,40}>"
)
# Not `my_secret`, which is as likely to be the secret itself as a variable that holds it.
_VARIABLE = _compile(r"[A-Za-z_]+(?:\.[A-Za-z_]+)+|[A-Z]+(?:_[A-Z]+)+")
_WORD = _compile(r"[A-Za-z\x80-\xff][a-z\x80-\xff'-]{0,15}[.!?:]?|\d{1,3}")
_EVERYDAY_NAME = _compile(names.EVERYDAY)
_NOT_A_VALUE = _compile(
    r"(?i)(?:true|false|null|none|nil|undefined|yes|no|not|n/a|str|string|bytes|int|bool|any"
    r"|secretstr|optional|required|missing|invalid|incorrect|expired|unset|empty|a|an|the|this"
    r"|that|it|is|to|and|or|for|if|at|in|your|you|we|must|should|use|see|please|enter|field"
    r"|i|pending|approved|denied|granted|declined|oauth2?)\.?"
)


def assigned(text: bytes, start: int, end: int) -> Span | None:
    """The value after the name and separator at `text[start:end]`, if it is a secret."""
    if text.startswith(MARK_BYTES, end):
        return None
    found = _NAME_AND_SEPARATOR.fullmatch(text, start, end)
    assert found is not None
    before, name = _whole_name(text, start, found.end(1))
    if not names.is_secret_name(name.decode("latin-1")):
        return None
    separator = found[2]
    quote = separator[: _end(_NAME_QUOTE, separator, 0)]
    at = _end(_SPACE_OR_LINES if quote else _SPACE, text, end)

    if opening := _OPENING.match(text, at):
        if separator.endswith(b","):
            return _second_of_pair(text, before, name, opening)
        if not quote and _closes_prompt(text, before, opening):
            return None
        return _quoted(text, opening)
    if separator.endswith(b",") or text.startswith(MARK_BYTES, at):
        return None
    if text[at : at + 1] in (b"[", b"{", b"(") and not _CODE.match(text, at):
        end = _closing_bracket(text, at)
        return (at, end, quote) if _unless_placeholder(text, at, end) else None
    if quote:
        stop = _end(_SCALAR, text, at, within=256)
        is_value = not _NOT_A_VALUE.fullmatch(text, at, stop) and not _CODE.match(text, at)
        return (at, _end(_SCALAR, text, at), quote) if is_value and stop > at else None
    if text[end - 1 : end + 1] in (b"==", b"::"):
        return None  # token == other, token::Kind
    if separator == b":" and before.endswith((b"/", b":")):
        return None  # a path, an ARN, or the user in a URL
    if separator == b"=" and at > end and not _looks_random(text, at):
        return None  # TOKEN= make
    if name.upper() in (b"PWD", b"OLDPWD") and text.startswith(b"/", at):
        return None
    return _unquoted(text, at, name, separator, starts_line=before.rstrip(b" \t")[-1:] in b"\n")


def after_option(text: bytes, start: int, end: int) -> Span | None:
    """`--password hunter2`"""
    option = text[start:end].rstrip().decode()
    if not names.is_secret_name(option) or option.startswith("--no-"):
        return None
    if opening := _OPENING.match(text, end):
        return _quoted(text, opening)
    word = text[end : _end(_BARE, text, end, within=32)]
    if word.startswith(b"-") or word in (b"option", b"flag", b"TOKEN", b"PASSWORD"):
        return None
    return _unquoted(text, end, b"", b"")


def in_element(text: bytes, start: int, end: int) -> Span | None:
    """`<password>hunter2</password>`"""
    found = _ELEMENT_TEXT.match(text, end)
    if found and names.is_secret_name(text[start + 1 : end - 1].decode()):
        return _unless_placeholder(text, *found.span(1))
    return None


def in_sentence(text: bytes, start: int, end: int) -> Span | None:
    """`my password is hunter2`, but not `my password is weak`."""
    if opening := _OPENING.match(text, end):
        return _quoted(text, opening)
    return _unquoted(text, end, b"", b"") if _looks_random(text, end) else None


def _end(pattern: re.Pattern[bytes], text: bytes, at: int, within: int | None = None) -> int:
    found = pattern.match(text, at, len(text) if within is None else at + within)
    return found.end() if found else at


def _whole_name(text: bytes, start: int, end: int) -> tuple[bytes, bytes]:
    """What comes just before the name that ends in `text[start:end]`, and that name."""
    head = text[max(0, start - names.LONGEST) : start]
    before = head.rstrip(_NAME_CHARACTERS)
    name = head[len(before) :] + text[start:end]
    if before.endswith(b"\\") and name[:1] in b"nrt" and len(head) > len(before):
        return b"\n", name[1:]
    for word in (b"unexpected ", b"prior "):
        if before.lower().endswith(word):
            return before, word + name
    return before, name


def _second_of_pair(
    text: bytes, before: bytes, name: bytes, opening: re.Match[bytes]
) -> Span | None:
    """`("Cookie", "…")` and `"--token", "…"`, but not a longer list of names."""
    if name.startswith(b"--"):
        return _quoted(text, opening)
    span = _quoted(text, opening) if before.rstrip(b"\\\"'b").endswith((b"(", b"[")) else None
    return span if span and _END_OF_PAIR.match(text, span[1]) else None


def _closes_prompt(text: bytes, before: bytes, quote: re.Match[bytes]) -> bool:
    """In `input("Password: ")` the quote ends a string, and starts none."""
    if _END_OF_PROMPT.match(text, quote.end()):
        return True
    return before.endswith(quote[0]) and text[quote.end() : quote.end() + 1] in b" ,\n"


def _looks_random(text: bytes, at: int) -> bool:
    word = text[at : _end(_BARE, text, at, within=64)]
    has_both = re.search(rb"[0-9]", word) and re.search(rb"[A-Za-z]", word)
    return len(word) >= 6 and bool(has_both) and not re.match(rb"\d+-[a-z]+|[A-Z_]+=", word)


def _is_annotation(name: bytes, word: bytes) -> bool:
    """`auth: AuthType`. A password can be any word, so none is taken for a type."""
    return b"pass" not in name.lower() and bool(_TYPE.fullmatch(word.removesuffix(b"):")))


def _unless_placeholder(text: bytes, start: int, end: int) -> Span | None:
    if end - start < 80 and _PLACEHOLDER.fullmatch(text[start:end].strip()):
        return None
    return start, end


def _quoted(text: bytes, opening: re.Match[bytes]) -> Span | None:
    return _unless_placeholder(text, opening.end(), _closing_quote(text, opening))


def _closing_quote(text: bytes, opening: re.Match[bytes]) -> int:
    """Where the string ends, however often it was escaped; or its line, if it is not closed."""
    escapes, quote = len(opening[1]), opening[2]
    for found in _QUOTE_OR_LINE.finditer(text, opening.end()):
        if found[2] == b"\n" and len(quote) == 1 and not found[1]:
            return found.start()
        if text.startswith(quote, found.start(2)) and len(found[1]) % (2 * escapes + 2) == escapes:
            return found.start(2) - escapes
    return len(text)


def _closing_bracket(text: bytes, at: int) -> int:
    depth = 0
    while found := _BRACKET_OR_QUOTE.search(text, at):
        at = found.end()
        if opening := _OPENING.match(text, found.start()):
            at = _closing_quote(text, opening) + len(opening[1]) + len(opening[2])
        elif found[0] in b"[{(":
            depth += 1
        elif found[0] in b"]})" and (depth := depth - 1) == 0:
            return _end(_SCALAR, text, at) if text[at : at + 1].isalnum() else at
    return len(text)


def _unquoted(
    text: bytes, at: int, name: bytes, separator: bytes, starts_line: bool = False
) -> Span | None:
    if scheme := _SCHEME.match(text, at):
        at = scheme.end()
        if scheme[0].lower().startswith((b"digest", b"aws4")):
            return _unless_placeholder(text, at, _end(_HEADER, text, at))
    # Judging by the first bytes alone keeps the work linear when values are refused.
    first = text[at : _end(_BARE, text, at, within=128)]
    word = first.rstrip(b")]}>")
    if (
        text.startswith(MARK_BYTES, at)
        or not word.strip(b"|>-")
        or _PLACEHOLDER.fullmatch(word)
        or _NOT_A_VALUE.fullmatch(word)
        or _CODE.match(text, at)
        or (separator == b":" and not scheme and _is_annotation(name, word))
    ):
        return None
    if name.lower().endswith(b"cookie") and b"=" in word:
        return at, _end(_HEADER, text, at)
    after = at + len(word)
    is_argument = separator == b"=" and text[after : after + 1] in (b",", b")")
    if (is_argument or separator == b" =") and (
        name.lower().endswith(word.lower())
        or (_VARIABLE.fullmatch(word) and names.is_secret_name(word.decode()))
    ):
        return None  # connect(password=password), token = user.token
    if separator.endswith(b":") and not scheme and _WORD.fullmatch(word):
        if _EVERYDAY_NAME.fullmatch(name) and _MORE_WORDS.match(text, after):
            return None  # The secret: start early
        if starts_line:
            return at, _end(_WORDS_TO_LINE_END, text, after)
    value = text[at : _end(_BARE, text, at)]
    return at, at + len(value.rstrip(b")]}>"))
