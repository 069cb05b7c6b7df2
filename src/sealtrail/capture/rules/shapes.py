"""Secrets that one pattern finds: by their own form, or by a fixed phrase before them."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import re2

from sealtrail.capture.rules import names, values
from sealtrail.capture.rules.values import (
    MARK_BYTES,
    QUOTE,
    SPACE,
    WORD_START,
    Rule,
    Span,
    compiled,
)

Locate = Callable[[bytes, int, int], Span | None]
"""Given where a pattern's group matched, says where the secret is."""

_PROVIDER_KEYS = {
    "OpenAI, Anthropic and others": r"sk-(?:proj|ant|or|svcacct|admin|live|test|lf)-[\w-]{8,}",
    "Stripe": r"[sr]k_(?:live|test)_\w{8,}|whsec_[\w+/=]{16,}",
    "GitHub": r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}",
    "GitLab": r"gl(?:pat|rt|dt|ptt|cbt)-[\w-]{16,}",
    "Slack": r"xox[abceprs]-[\w-]{10,}|xapp-\d-[\w-]{10,}",
    "AWS": r"(?:AKIA|ASIA)[A-Z0-9]{16,}",
    "Google": r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",
    "Hugging Face, Groq, Replicate, xAI, Perplexity": r"(?:hf_|gsk_|r8_|xai-|pplx-)[^\W_]{28,}",
    "npm, Shopify, Notion, Linear": r"(?:npm_|shp(?:at|ss|ca|pa)_|ntn_|lin_api_|sk_)[^\W_]{28,}",
    "DigitalOcean, Supabase, RubyGems, New Relic": r"(?:do[opr]_v1_|sbp_|rubygems_|NRAK-)"
    r"[^\W_]{27,}",
    "PyPI, NVIDIA, Tavily, LangSmith, Pinecone": r"(?:pypi-AgE|nvapi-|tvly-|lsv2_|pcsk_)[\w-]{24,}",
    "Vault, Docker, Doppler, Grafana": r"(?:hv[sb]\.|dckr_pat_|dp\.(?:pt|st)\.|glsa_)[\w-]{24,}",
    "Postman, Square, Tailscale, Brevo": r"(?:PMAK-|sq0(?:atp|csp)-|tskey-|xkeysib-)[\w-]{22,}",
    "Atlassian, Sentry, PlanetScale": r"(?:ATATT3|sntry[su]_|pscale_(?:tkn|pw)_)[\w=+/-]{24,}",
    "SendGrid": r"SG\.[\w-]{16,}\.[\w-]{16,}",
    "Databricks": r"dapi[0-9a-f]{32,}",
    "Telegram": r"\d{8,10}:AA[\w-]{32,}",
    "age": r"AGE-SECRET-KEY-1[A-Z0-9]{20,}",
    "JSON Web Tokens": r"eyJ[\w-]{8,}={0,2}\.[\w=-]*\.[\w.=-]*|eyJ[\w-]{8,}={0,2}\.eyJ[\w=-]*",
    "password hashes": r"\$(?:2[aby]\$\d\d|argon2id?\$v=\d+|apr1|[56y])\$[\w$./+=,]{20,}",
    "a private key in base64": r"LS0tLS1CRUdJTi(?:BSU0EgUFJJVkFU|BQUklWQVRF|BFQyBQUklW|BPUEVOU1NI)"
    r"[\w+/=]*",
}
_GROUPS = r"(?:(?:[ .-]|\xc2\xa0)\d{4}){3}"
_CARDS = {
    "Visa, Mastercard, Discover, JCB, UnionPay": r"(?:4\d|5[1-5]|2[2-7]|6[0245]|35)\d\d"
    rf"(?:\d{{12}}|{_GROUPS})",
    "American Express": r"3[47]\d\d(?:\d{11}|[ -]\d{6}[ -]\d{5})",
    "Diners Club": r"3[068]\d\d(?:\d{10}|[ -]\d{6}[ -]\d{4})",
}
# Keys whose value names a field, and keys whose value is what that field holds.
LABEL_KEYS = "name|key|field|id|type|param|path"
VALUE_KEYS = "value|input_value|rejected_?value"
# The same for a field on a page, or in a validation error.
FIELD_KEYS = "selector|locator|xpath|element|label|placeholder|loc"
TYPED_KEYS = f"{VALUE_KEYS}|text|input|keys"
TYPED_SECRET = r"(?i:passw|pwd|passcode|passphrase|cvv|cvc|api.?key|secret)"
# An object that says of itself that its value is secret, as Terraform's and AWS's do.
SECRET_FLAGS = "sensitive|secret|secured|masked"
SECURE_TYPES = "securestring", "secret_text"
SAYS_SECRET = (
    rf"(?i:(?:{QUOTE}|is_?)(?:{SECRET_FLAGS}){QUOTE}: ?true"
    rf"|type{QUOTE}: ?{QUOTE}(?:{'|'.join(SECURE_TYPES)}))"
)
JWK_SECRETS = "d|p|q|dp|dq|qi|k"  # The private members of a JSON Web Key.

_BASE64_BYTES = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/_-"
_NAME_BYTES = _BASE64_BYTES.replace(b"+/", b". ")
_BLOB = 256  # So much base64 around a key's prefix is data that holds it by chance.
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
# Decimals, or groups in an IBAN or another longer number.
_WITHIN_NUMBER = compiled(
    r"(?<=\d\.)|(?=\d{4}\D)(?:(?<=[A-Z]{2}\d\d )|(?<=[A-Z\d]{4}[ -][A-Z\d]{4}[ -]))"
)
_PLAIN_PART = r"(?:[A-Z]?[a-z]{0,15}|[A-Z]{2,15}|v?\d{1,4}|sha2|nistp256|ed25519)"
_PART_END = r"(?![^-_./])"
_ODD_PART = compiled(rf"(?:^|[-_./])(?!{_PLAIN_PART}{_PART_END})")
_PORT_OR_VARIABLE = compiled(r"\d{1,5}[/?#,].*|\$?\{\w+\}|\$[A-Z_]+|<\w+>|\*+")
_ELEMENT_REST = compiled(r"[^<>]*>(?:<!\[CDATA\[(.{0,512}?)\]\]>|([^<]*))</")
_TO_VALUE = compiled(
    rf"(?s).*?(?i:{TYPED_KEYS}|string|content|default)(?:{QUOTE})?(?: *[:=] ?|>|(?<=value) \[?)"
    r"(?!\{|\[(?!REDACTED\]))"
)
_INSERT = rf"(?i:insert into) [^()]+\(([^()]*{names.ENDING}[^()]*)\){SPACE}*(?i:values)"
_TO_PART = compiled(rf"{QUOTE}{SPACE}{{1,8}}")
_NEXT_ROW = compiled(r"\)?,\s*\(")
_SQL_TOKEN = compiled(r"'((?:[^']+|''){0,256})'|[(),;]")


def is_card(digits: bytes) -> bool:
    """Luhn's check, which one number in ten passes by chance."""
    return (
        sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - 48 * len(digits)
    ) % 10 == 0


def _whole(text: bytes, start: int, end: int) -> Span | None:
    return start, end


def _next_word(text: bytes, start: int, end: int) -> Span | None:
    return values.word(text, end)


def _unless_in_blob(text: bytes, start: int, end: int) -> Span | None:
    if text[start - 1 : start] not in _BASE64_BYTES:
        return start, end
    before, after = text[max(start - _BLOB, 0) : start], text[start : start + _BLOB]
    behind = len(before) - len(before.rstrip(_BASE64_BYTES))
    ahead = len(after) - len(after.lstrip(_BASE64_BYTES))
    return None if behind >= 12 and behind + ahead >= _BLOB else (start, end)


def _unless_words(text: bytes, start: int, end: int) -> Span | None:
    """Tells `sk-3fA9…` from `sk-learn-compatible-estimators`, and a token from `bearer bonds`."""
    value = text[start:end]
    # `test-token` is made of words too.
    if _ODD_PART.search(value) or (not value.isalnum() and names.is_secret_name(value.decode())):
        return _unless_in_blob(text, start, end)
    return None


def _if_web_key(text: bytes, start: int, end: int) -> Span | None:
    return (start, end) if b"kty" in text[max(start - 4096, 0) : end + 4096] else None


def _card(text: bytes, start: int, end: int) -> Span | None:
    digits = text[start:end].translate(None, b" .-\xc2\xa0")
    return (start, end) if is_card(digits) and not _WITHIN_NUMBER.match(text, start) else None


def _basic_credentials(text: bytes, start: int, end: int) -> Span | None:
    encoded = text[start:end].rstrip(b"=")
    if len(encoded) % 4 == 1:
        return None
    decoded = base64.b64decode(encoded + b"==").decode(errors="replace")
    is_login = ":" in decoded and decoded.isprintable() and "\ufffd" not in decoded
    return (start, end) if is_login else None


def _password(text: bytes, start: int, end: int) -> Span | None:
    """Not the port in `https://example.com:8443/@someone`."""
    is_other = _PORT_OR_VARIABLE.fullmatch(text, start, end)
    return None if is_other else values.unless_placeholder(text, start, end)


def _if_secret(text: bytes, name_end: int, span: tuple[int, int] | None) -> Span | None:
    """The span, if it is a secret under the name that ends at `name_end`."""
    if not span:
        return None
    name = _last_name(text[max(name_end - names.LONGEST, 0) : name_end])
    return span if names.is_secret(name, text[span[0] : span[1]].decode("latin-1")) else None


def _last_name(text: bytes) -> str:
    return text[len(text.rstrip(_NAME_BYTES)) :].decode()


def _in_element(text: bytes, start: int, end: int) -> Span | None:
    found = _ELEMENT_REST.match(text, end)
    span = found and values.unless_placeholder(text, *found.span(found.lastindex or 0))
    return _if_secret(text, end, span)


def _beside_label(text: bytes, start: int, end: int) -> Span | None:
    found = _TO_VALUE.match(text, end, end + 512)
    return found and _if_secret(text, end, values.word(text, found.end()))


def _under_some_key(text: bytes, start: int, end: int) -> Span | None:
    if not values.is_generated(text[start:end]):
        return None
    before = text[max(start - names.LONGEST, 0) : start].rstrip(b"\\\"' :=")
    name = _last_name(before).rpartition(" ")[2]
    return (start, end) if names.is_some_key(name) else None


def _in_form_part(text: bytes, start: int, end: int) -> Span | None:
    return _if_secret(text, end, values.word(text, values.end_of(_TO_PART, text, end)))


def _echoed(text: bytes, start: int, end: int) -> Span | None:
    at = text.find(b"input_value=", end) + len(b"input_value=")
    is_whole_input = text.startswith((b"{", b"None"), at)
    return None if is_whole_input else _if_secret(text, end, values.word(text, at))


def _inserted(text: bytes) -> Iterator[Span]:
    """`INSERT INTO users (name, password) VALUES ('app', '…')`"""
    at = 0
    while found := _compiled(_INSERT).search(text, at):
        columns = [name.strip(' \r\n"`[]\\') for name in found[1].decode("latin-1").split(",")]
        at, depth, column = found.end(), 0, 0
        for token in _SQL_TOKEN.finditer(text, at):
            at, depth = token.end(), depth + (token[0] == b"(") - (token[0] == b")")
            if token[0] == b"," and depth == 1:
                column += 1
            elif token[1] is not None and depth and column < len(columns):
                span = values.unless_placeholder(text, *token.span(1))
                if span and names.is_secret(columns[column], token[1].decode("latin-1")):
                    yield span
            elif token[0] == b";" or (not depth and not _NEXT_ROW.match(text, token.start())):
                break
            column = column if depth else 0


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), options())


def options() -> Any:
    chosen = re2.Options()
    chosen.encoding = re2.Options.Encoding.LATIN1  # any bytes, and a smaller automaton
    chosen.log_errors = False
    return chosen


def shape(pattern: str, locate: Locate = _whole) -> Rule:
    """A rule for a pattern with one group."""

    def find(text: bytes) -> Iterator[Span]:
        done = 0
        for found in _compiled(pattern).finditer(text):
            start, end = found.span(1)
            if end > done and text[start:end] != MARK_BYTES and (span := locate(text, start, end)):
                done = span[1]
                yield span

    return Rule(pattern, find)


_NAMED = f"({names.ENDING})"
_SAME_TAG = rf"""(?:[^\n{{}}<>\\]|{QUOTE})"""
_NOT_BLANK = r"""[^\x00- "'\\]"""
_LOGIN = r"(?:NetworkCredential|HTTP(?:Basic|Digest)Auth|BasicAuth|\.login|auth ?= ?)"
_FILL = r"(?:fill|type|send_keys|sendKeys|setValue)"


def _labelled(keys: str) -> str:
    """As in `name="password` or `"loc": ["body", "password`."""
    return rf"(?i:{keys})(?:{QUOTE})?(?: ?[:=] ?|>| )[\[(]?(?:{QUOTE}|[\w#./:-]|, )*{_NAMED}"


def _then(keys: str) -> str:
    """One of these keys follows, in the same tag or object, or on the next line."""
    return rf"(?:{QUOTE}{_SAME_TAG}*?)?{SPACE}*(?:{QUOTE})?(?i:{keys})(?:{QUOTE})? ?[:=]"


RULES = (
    shape(f"{WORD_START}({'|'.join(_PROVIDER_KEYS.values())})", _unless_in_blob),
    shape(rf"{WORD_START}(sk-[\w-]{{16,}})", _unless_words),
    shape(rf"{WORD_START}({'|'.join(_CARDS.values())})\b", _card),
    shape(r"(PRIVATE\+KEY\+[^\s+]+\+[0-9a-fA-F]{8}\+[A-Za-z0-9+/=]+)"),
    shape(rf"{QUOTE}(?:{JWK_SECRETS}){QUOTE}: ?{QUOTE}([\w-]{{16,}})", _if_web_key),
    shape(
        rf"(?i:[a-z0-9][_.-]?key)(?:{QUOTE})? ?[:=] ?(?:{QUOTE})?([\w+/-]{{24,}}=*)",
        _under_some_key,
    ),
    # HTTP and URLs
    shape(r"(?i:bearer)(?: +|%20)([\w.~+/-]{6,}=*)", _unless_words),
    shape(r"(?i:basic) +([A-Za-z0-9][a-z]*[A-Z0-9+/][A-Za-z0-9+/]{2,}=*)", _basic_credentials),
    shape(r"""(?::|%3A)(?:\\*/\\*/|%2F%2F)[^\s:/"\[]*:([^\s/"]+)@""", _password),
    shape(r"""://[\w.%+-]+:([^\s:@"]+)@[\w\[]""", _password),  # one with a slash in it
    shape(r"://([0-9A-Za-z]{32,})@"),
    shape(r"""\w:([^\s:"]+)@(?:tcp|unix)\(""", _password),  # Go's MySQL driver
    shape(r"""jdbc:oracle:\w+:\w+/([^\s"]+)@""", _password),
    shape(
        r"[?&;](?i:key|appid|sig|signature|code|x-amz-signature|x-goog-signature)=([\w%+/=.~-]{20,})"
    ),
    shape(r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{20,})"),
    shape(r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{20,})"),
    shape(r"api\.telegram\.org/bot(\d+:[\w-]{20,})"),
    # Markup, and a field's name beside its value
    shape(rf"<[\w:.-]*{_NAMED}(?: [^<>]*)?>[^<]*(?:<!\[CDATA\[|</)", _in_element),
    shape(rf"{names.ENDING}&(?:quot|#34|#39|#x27);: ?&[#\w]{{3,4}};([^&]+)"),  # JSON in HTML
    shape(_labelled(LABEL_KEYS) + _then(VALUE_KEYS), _beside_label),
    shape(_labelled(FIELD_KEYS) + _then(TYPED_KEYS), _beside_label),
    shape(
        rf"(?i:{FIELD_KEYS})(?:{QUOTE})? ?[:=] ?{QUOTE}[^\n,]*{TYPED_SECRET}[^\n,]*?"
        rf"{_then(TYPED_KEYS)}( ?){QUOTE}",
        _next_word,
    ),
    shape(rf"<meta {_labelled('name')}{QUOTE} content=", _beside_label),
    shape(rf"{_labelled(LABEL_KEYS)}</\w+>{SPACE}*<(?:value|string)>", _beside_label),
    shape(rf"{_labelled(LABEL_KEYS)}(?:{QUOTE}: rejected value \[| --value )", _beside_label),
    shape(
        rf"<(?:property|string|entry|param|setting) {_labelled('name|key')}{QUOTE}>", _in_element
    ),
    shape(
        rf"""value={QUOTE}([^"'\\]+){QUOTE}[^<>]* (?:type|name|key)="""
        rf"{QUOTE}[\w.:-]*{names.ENDING}{QUOTE}",
        _password,
    ),
    shape(rf"{names.ENDING}[\])\\\"']*\)\.{_FILL}(\(){QUOTE}", _next_word),
    shape(rf"""{_FILL}\({QUOTE}[^\n,]*(?i:passw|pwd)[^\n,]*(, ?){QUOTE}""", _next_word),
    shape(rf"""{_LOGIN}\((?:{QUOTE})?[\w.@+-]+(?:{QUOTE})?(, ?){QUOTE}""", _next_word),
    shape(rf"getConnection\([^,\n]+, ?[^,\n]+(, ?){QUOTE}", _next_word),
    shape(rf"(?:set|with)_?[A-Za-z]*{names.ENDING}(\(){QUOTE}", _next_word),
    shape(rf"form-data; name={QUOTE}\w*{_NAMED}{QUOTE}{SPACE}+", _in_form_part),
    shape(rf"{SAYS_SECRET}[^{{}}]*?{QUOTE}[Vv]alue{QUOTE}(: ?){QUOTE}", _next_word),
    # Validation errors
    shape(rf"{names.ENDING}{QUOTE} with value( ){QUOTE}", _next_word),
    shape(rf"{_NAMED}(?:\n|\\+n)  (?:[^\n\\]|\\+[^n\\])*?\[type=\w+, input_value=", _echoed),
    # Pydantic shortens a long input in the middle, which can take the name and leave the secret.
    shape(
        r"""input_value=\{[^\n]*?\.\.\.(?:\w*\\*': \\*')?([^\s'"\\]+)\\*'[,}]""",
        _password,
    ),
    shape(
        rf"""value {QUOTE}([^"'\\]+){QUOTE} for (?:flag |option )?[\\"'-]*[\w-]*{names.ENDING}""",
        _password,
    ),
    # Databases and configuration files
    Rule(_INSERT, _inserted),
    shape(rf"variable {QUOTE}\w*{_NAMED}{QUOTE} \{{[^{{}}]*default *= ", _beside_label),
    shape(rf"(?i:identified (?:with \w+ )?by) (?:PASSWORD )?(){QUOTE}", _next_word),
    shape(r"(?i:(?:create|alter) user \S+ identified by) ()\w", _next_word),
    shape(
        rf"(?i:pragma (?:re)?key ?= ?|set password for \S+ ?= ?|password ?\(|crypt\()(){QUOTE}",
        _next_word,
    ),
    shape(
        rf"(?:machine \S+?|default){SPACE}+login \S+?{SPACE}+password( +)",
        _next_word,
    ),
    shape(r"username \S+ privilege \d+ (?:secret|password) (?:\d )?()\w", _next_word),
    shape(rf"machine [\w-]+\.[\w.-]+{SPACE}+password( +)", _next_word),
    shape(  # .pgpass
        rf"""(?:^|[\s"']|\\+n)(?:[\w.-]+|\*):(?:[56]\d{{3,4}}|\*):(?:[a-zA-Z][\w-]*|\*):[a-zA-Z][\w.@-]*:({_NOT_BLANK}+)""",
        _password,
    ),
)
