"""Secrets that one pattern finds: by their own form, or by a fixed phrase before them."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator

from sealtrail.capture.rules import names, values
from sealtrail.capture.rules.matching import NAMED, Rule, shape, whole
from sealtrail.capture.rules.values import QUOTE, SPACE, WORD_START, Span, compiled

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
# Where the rest of a URL's path is a secret.
_SECRET_PATHS = (
    r"hooks\.slack\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/webhooks/\d+/"
    r"|/IncomingWebhook/|alchemy\.com/v2/|infura\.io/v3/"
    r"|/(?:reset[_-]?password|password[/_-]?reset|magic[_-]?link)/"
)
_TRANSLATED = "Пароль|пароль|密码|パスワード|비밀번호|(?i:contrase)ña|(?i:mot de passe|wachtwoord)"
_GROUPS = r"(?:(?:[ .-]|\xc2\xa0)\d{4}){3}"
_CARDS = {
    "Visa, Mastercard, Discover, JCB, UnionPay": r"(?:4\d|5[1-5]|2[2-7]|6[0245]|35)\d\d"
    rf"(?:\d{{12}}|{_GROUPS})",
    "American Express": r"3[47]\d\d(?:\d{11}|[ -]\d{6}[ -]\d{5})",
    "Diners Club": r"3[068]\d\d(?:\d{10}|[ -]\d{6}[ -]\d{4})",
}
# Keys whose value names a field, and keys whose value is what that field holds.
LABEL_KEYS = "name|key|field|id|type|param|path|variable|header"
VALUE_KEYS = "value|input_value|rejected_?value"
# The same for a field on a page, or in a validation error.
FIELD_KEYS = "selector|locator|xpath|element|label|placeholder|loc|field|field_name|target"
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
_BLOB = 256  # So much base64 around a key's prefix is data that holds it by chance.
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
# Decimals, or groups in an IBAN or another longer number.
_WITHIN_NUMBER = compiled(
    r"(?<=\d\.)|(?=\d{4}\D)(?:(?<=[A-Z]{2}\d\d )|(?<=[A-Z\d]{4}[ -][A-Z\d]{4}[ -]))"
)
_PORT_OR_VARIABLE = compiled(r"\d{1,5}[/?#,].*|\$?\{\w+\}|\$[A-Z_]+|<\w+>|\*+|pass(?:word)?")
_ELEMENT_REST = compiled(r"[^<>]*>(?:<!\[CDATA\[(.{0,512}?)\]\]>|([^<]*))</")
_TO_VALUE = compiled(
    rf"(?s).*?(?i:{TYPED_KEYS}|string|content|default)(?:{QUOTE})?"
    rf"(?: *[:=] ?|>(?!{SPACE}*<)|(?<=value) \[?)"
    r"(?!\{|\[(?!REDACTED\]))"
)
_INSERT = compiled(rf"(?i)insert into [^()]{{1,256}}\(([^()]{{1,4096}})\){SPACE}*values")
_GETTER = compiled(r"get\w*\([^()]*\Z")
_TO_PART = compiled(rf"{QUOTE}{SPACE}{{1,8}}")
_NEXT_ROW = compiled(r"\)?,\s*\(")
_SQL_TOKEN = compiled(r"'((?:[^']+|''){0,256})'|[(),;]")


def is_card(digits: bytes) -> bool:
    """Luhn's check, which one number in ten passes by chance."""
    return (
        sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - 48 * len(digits)
    ) % 10 == 0


def _next_word(text: bytes, start: int, end: int) -> Span | None:
    return values.word(text, end)


def _unless_asked_for(text: bytes, start: int, end: int) -> Span | None:
    return None if _GETTER.search(text, max(start - 64, 0), start) else values.word(text, end)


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
    if values.ODD_PART.search(value) or (
        not value.isalnum() and names.is_secret_name(value.decode())
    ):
        return (
            _unless_in_blob(text, start, end) if value.isalnum() or names.is_value(value) else None
        )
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
    name = names.last_in(text[max(name_end - names.LONGEST, 0) : name_end])
    return span if names.is_secret(name, text[span[0] : span[1]]) else None


def _in_element(text: bytes, start: int, end: int) -> Span | None:
    found = _ELEMENT_REST.match(text, end)
    span = found and values.unless_placeholder(text, *found.span(found.lastindex or 0))
    return _if_secret(text, end, span)


def _beside_label(text: bytes, start: int, end: int) -> Span | None:
    found = _TO_VALUE.match(text, end, end + 512)
    return found and _if_secret(text, end, values.word(text, found.end()))


def _in_form_part(text: bytes, start: int, end: int) -> Span | None:
    return _if_secret(text, end, values.word(text, values.end_of(_TO_PART, text, end)))


def _echoed(text: bytes, start: int, end: int) -> Span | None:
    at = text.find(b"input_value=", end) + len(b"input_value=")
    is_whole_input = text.startswith((b"{", b"None"), at)
    return None if is_whole_input else _if_secret(text, end, values.word(text, at))


def _inserted(text: bytes) -> Iterator[Span]:
    """`INSERT INTO users (name, password) VALUES ('app', '…')`"""
    at = 0
    while found := _INSERT.search(text, at):
        columns = [name.strip(' \r\n"`[]\\') for name in found[1].decode("latin-1").split(",")]
        at, depth, column = found.end(), 0, 0
        for token in _SQL_TOKEN.finditer(text, at):
            at, depth = token.end(), depth + (token[0] == b"(") - (token[0] == b")")
            if token[0] == b"," and depth == 1:
                column += 1
            elif token[1] is not None and depth and column < len(columns):
                span = values.unless_placeholder(text, *token.span(1))
                if span and names.is_secret(columns[column], token[1]):
                    yield span
            elif token[0] == b";" or (not depth and not _NEXT_ROW.match(text, token.start())):
                break
            column = column if depth else 0


_NAMED = f"({names.ENDING})"
_SAME_TAG = rf"""(?:[^\n{{}}<>\\]|{QUOTE})"""
_LOGIN = r"(?:Credentials?|Auth|\.auth|\.login|auth ?= ?)"
_PROPERTY = "<(?:property|string|entry|param|setting) "
_PGPASS = r":(?:[56]\d{3,4}|\*):(?:[a-zA-Z][\w-]*|\*):[a-zA-Z][\w.@-]*:"
_FILL = r"(?:fill|type|send_keys|sendKeys|setValue)"


def _labelled(keys: str) -> str:
    """As in `name="password` or `"loc": ["body", "password`."""
    return rf"(?i:{keys})(?:{QUOTE})?(?: ?[:=] ?|>| )[\[(]?(?:{QUOTE}|[\w#./:-]|, )*{_NAMED}"


def _then(keys: str) -> str:
    """One of these keys follows, in the same tag or object, or on the next line."""
    return rf"(?:{QUOTE}{_SAME_TAG}*?|,)?{SPACE}*(?:{QUOTE})?(?i:{keys})(?:{QUOTE})? ?[:=]"


_PROVIDERS = f"{WORD_START}({'|'.join(_PROVIDER_KEYS.values())})"
_PARAMETER = "[?&;](?i:key|appid|sig|signature|code|x-amz-signature|x-goog-signature)="
_CONNECT = r"(?:getConnection|PDO|mysqli(?:_connect)?)\("
_VALUE_FOLLOWS = rf"(?i:{VALUE_KEYS})(?:{QUOTE})? ?[:=]"
_TYPED_FOLLOWS = rf"(?i:{TYPED_KEYS})(?:{QUOTE})? ?[:=]"
_FIELD = rf"(?i:{FIELD_KEYS})(?:{QUOTE})?(?: ?[:=]|>| )"

# A pattern, what says where the secret is, and the signs of the pattern.
RULES = (
    # A key's prefix is rare enough to be the trigger, which saves reading the text once more.
    Rule(re.sub(r"\{[1-9]\d*,\d*\}", "+", _PROVIDERS), shape(_PROVIDERS, _unless_in_blob).find),
    Rule(f"{WORD_START}sk-", shape(rf"{WORD_START}(sk-[\w-]{{16,}})", _unless_words).find),
    shape(rf"{WORD_START}({'|'.join(_CARDS.values())})\b", _card),
    shape(r"(PRIVATE\+KEY\+[^\s+]+\+[0-9a-fA-F]{8}\+[A-Za-z0-9+/=]+)", whole, r"PRIVATE\+KEY"),
    shape(rf"{QUOTE}(?:{JWK_SECRETS}){QUOTE}: ?{QUOTE}([\w-]{{16,}})", _if_web_key, "kty"),
    shape(rf"(?:{_TRANSLATED})(?:{QUOTE})? ?(?:[:=]|\xef\xbc\x9a) ?()[^ ]", _next_word),
    # HTTP and URLs
    shape(r"(?i:bearer)(?: +|%20)([\w.~+/-]{6,}=*)", _unless_words, "(?i:bearer)[ %]"),
    shape(r"(?i:basic) +([A-Za-z0-9][a-z]*[A-Z0-9+/][A-Za-z0-9+/]{2,}=*)", _basic_credentials),
    shape(
        r"""(?::|%3A)(?:\\*/\\*/|%2F%2F)[^\s:/"\[]*:([^\s/"]+)@""", _password, r"/\\*/|%2F%2F", "@"
    ),
    shape(r"""://[\w.%+-]+:([^\s:@"/]*/[^\s:@"]*)@[\w\[]""", _password, r"://[\w.%+-]+:", "@"),
    shape(r"://([0-9A-Za-z]{20,})@", _unless_words, "://[0-9A-Za-z]+@"),
    shape(r"""\w:([^\s:"]+)@(?:tcp|unix)\(""", _password, r"@(?:tcp|unix)\("),  # Go's MySQL driver
    shape(r"""jdbc:oracle:\w+:\w+/([^\s"]+)@""", _password, "jdbc:oracle"),
    shape(rf"{_PARAMETER}([\w%+/=.~-]{{20,}})", _unless_words, _PARAMETER),
    shape(rf"(?:{_SECRET_PATHS})([\w/:-]{{20,}})", _unless_words, _SECRET_PATHS),
    shape(r"api\.telegram\.org/bot(\d+:[\w-]{20,})", whole, r"api\.telegram\.org/bot"),
    # Markup, and a field's name beside its value
    shape(rf"<[\w:.-]*{_NAMED}(?: [^<>]*)?>[^<]*(?:<!\[CDATA\[|</)", _in_element, "<[/!]"),
    shape(rf"{names.ENDING}&(?:quot|#34|#39|#x27);: ?&[#\w]{{3,4}};([^&]+)", whole, ";: ?&"),
    shape(_labelled(LABEL_KEYS) + _then(VALUE_KEYS), _beside_label, _VALUE_FOLLOWS),
    shape(_labelled(FIELD_KEYS) + _then(TYPED_KEYS), _beside_label, _FIELD, _TYPED_FOLLOWS),
    shape(
        rf"(?i:{FIELD_KEYS})(?:{QUOTE})? ?[:=] ?{QUOTE}[^\n,]*{TYPED_SECRET}[^\n,]*?"
        rf"{_then(TYPED_KEYS)}( ?){QUOTE}",
        _next_word,
        *(_FIELD, TYPED_SECRET, _TYPED_FOLLOWS),
    ),
    shape(
        rf"{_labelled(LABEL_KEYS)}(?:(?:</[\w-]+|{QUOTE}[^<>]*)>{SPACE}*<(?:(?:param-)?value|string)>"
        rf"|{QUOTE}(?: content=|: rejected value \[)| --value )",
        _beside_label,
        "<(?:(?:param-)?value|string)>| content=|rejected value| --value ",
    ),
    shape(rf"{_PROPERTY}{_labelled('name|key')}{QUOTE}>", _in_element, _PROPERTY),
    shape(
        rf"""value={QUOTE}([^"'\\]+){QUOTE}[^<>]* (?:type|name|key)="""
        rf"{QUOTE}[\w.:-]*{names.ENDING}{QUOTE}",
        _password,
        "value=",
    ),
    shape(rf"{names.ENDING}[\])\\\"']*\)\.{_FILL}(\(){QUOTE}", _next_word, rf"{_FILL}\("),
    shape(
        rf"{_FILL}\({QUOTE}[^\n,]*(?i:passw|pwd)[^\n,]*(, ?){QUOTE}",
        _next_word,
        rf"{_FILL}\(",
        TYPED_SECRET,
    ),
    shape(rf"{_LOGIN}\((?:{QUOTE})?[\w.@+-]+(?:{QUOTE})?(, ?){QUOTE}", _next_word, rf"{_LOGIN}\("),
    shape(rf"{_CONNECT}[^,\n]+, ?[^,\n]+(, ?){QUOTE}", _next_word, _CONNECT),
    shape(
        rf"(?:(?:set|with)_?[A-Za-z]*{names.ENDING}|(?i:password) ?)"
        rf"\((?:{QUOTE}\w+{QUOTE}, ?)*(){QUOTE}",
        _unless_asked_for,
        rf"(?i:set|with|password)\w* ?\({QUOTE}",
    ),
    shape(rf"form-data; name={QUOTE}\w*{_NAMED}{QUOTE}{SPACE}+", _in_form_part, "form-data;"),
    shape(rf"{SAYS_SECRET}[^{{}}]*?{QUOTE}[Vv]alue{QUOTE}(: ?){QUOTE}", _next_word, SAYS_SECRET),
    # Validation errors
    shape(rf"{names.ENDING}{QUOTE} with value( ){QUOTE}", _next_word, " with value "),
    shape(
        rf"{_NAMED}(?:\n|\\+n)  (?:[^\n\\]|\\+[^n\\])*?\[type=\w+, input_value=",
        _echoed,
        "input_value=",
    ),
    # Pydantic shortens a long input in the middle, which can take the name and leave the secret.
    shape(
        r"""input_value=\{[^\n]*?\.\.\.(?:\w*\\*': \\*')?([^\s'"\\]+)\\*'[,}]""",
        _password,
        "input_value=",
    ),
    shape(
        rf"""value {QUOTE}([^"'\\]+){QUOTE} for (?:flag |option )?[\\"'-]*[\w-]*{names.ENDING}""",
        _password,
        f"value {QUOTE}",
    ),
    # Databases and configuration files
    Rule(rf"(?i:insert into) [^()]+\([^()]*{names.ENDING}", _inserted, ("(?i:insert into)", NAMED)),
    shape(
        rf"variable {QUOTE}\w*{_NAMED}{QUOTE} \{{[^{{}}]*default *= ", _beside_label, "default *="
    ),
    shape(rf"(?i:identified (?:with \w+ )?by) (?:PASSWORD )?(){QUOTE}", _next_word),
    shape(r"(?i:(?:user|to) \S+ identified by) ()\w", _next_word, "(?i:identified by)"),
    shape(
        r"(?i:pragma (?:re)?key ?= ?|set password for \S+ ?= ?"
        rf"|(?:[^en]crypt|hashpw|password = (?:md5|sha\d?))\(|pgp_sym_\w+\(\w+, ?)b?(){QUOTE}",
        _next_word,
    ),
    shape(
        rf"(?:(?:machine \S+?|default){SPACE}+login \S+?|machine [\w-]+\.[\w.-]+)"
        rf"{SPACE}+password( +)",
        _next_word,
        *("machine |default", "password "),
    ),
    shape(
        r"(?:(?:privilege \d+|enable|neighbor \S+) (?:secret|password)"
        r"|(?:-server|isakmp) key) (?:\d )?()[\w\[]",
        _next_word,
        " (?:secret|password) |(?:-server|isakmp) key",
    ),
    shape(rf"""(?:^|[\s"']|\\+n)(?:[\w.-]+|\*){_PGPASS}([^\x00- "'\\]+)""", _password, _PGPASS),
)
