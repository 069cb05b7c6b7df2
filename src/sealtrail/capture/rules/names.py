"""Which names say that their value is a secret. The last word of a name decides."""

from __future__ import annotations

import re
import string
from collections.abc import Callable
from functools import cache, lru_cache

from sealtrail.capture.rules import language, values
from sealtrail.capture.rules.values import TERM, compiled, one_of

Test = Callable[[bytes], bool]
"""Whether a value is a secret, under some name."""

_KINDS_OF_KEY = (
    "api|access|secret|private|priv|signing|encryption|decryption|master|license|account|admin"
    "|subscription|auth|client|consumer|session|ssh|app|application|role|hmac|shared|preshared"
    "|deploy|functions|unseal|recovery|sealtrail|wpa|wifi"
)
_VENDORS = (
    "openai|anthropic|claude|gemini|groq|mistral|cohere|openrouter|serper|serpapi|tavily|pinecone"
    "|stripe|sendgrid|twilio|mailgun|supabase|aws|azure|google|github|slack"
)
# Last words that name a secret whatever comes before them.
_WORDS = (
    "password|passwords|passwd|passphrase|passcode|passwort|kennwort|contrasena|secrets?|token"
    "|credentials?|authori[sz]ation|cookies?|mnemonic|jsessionid|phpsessid|authtok"
)
# These also end harmless words, so they must stand as a word of their own.
_SHORT_WORDS = "pass|pwd?|psk|pin|auth|jwt|otp|totp|cvv|cvc|ssn|creds|senha"
# Last words that name a secret only after one of these.
_PAIRS = {
    "keys?": f"{_KINDS_OF_KEY}|{_VENDORS}",
    "tokens": "access|refresh|auth|api|bearer|session",
    "pass": "db|database|smtp|mail|ftp|ssh|user|admin|root|redis|mysql|pg|proxy|store|key|require",
    "pw": "db|user|admin|root|bind",
    "auth": "master",
    "words?": "pass|seed",
    "phrase": "pass|seed|recovery|mnemonic",
    "codes?": "pass|pin|recovery|backup|security|mfa|2fa|otp|totp|verification|one-time",
    "salt": "encryption|secret|password",
    "material": "key",
    "number": "card|security",
    "answer": "security|secret",
    "pat": "github|gh|gitlab|devops",
}
# What may follow the last word.
_QUALIFIERS = (
    "[_-]?(?:value|string|text|plain|raw|hash|hex|b64|base64|base|pem|json|data|header"
    "|confirm|confirmation|old|new|prod|production|live|staging|dev|test| ?[0-9][0-9]?"
    f"|{_VENDORS})"
)
_QUALIFIER = f"(?:{_QUALIFIERS})?"
# A name that holds one of these, or ends in one of those, is a hint: its value must look the part.
PASSWORD_HINT = "passw(?:or)?d|pwd"
HINT = "secret|token|api_?key|(?:private|access|unseal)_?key"
LAST_HINT = "key|salt|pepper|encrypt|bearer|access|refresh"
# Unless it ends in one of these, whose values can look random too.
_IDENTIFYING = (
    "ids?|name|arn|ref|ur[il]|path|file|address|mint|version|fingerprint|digest|prefix|hint|out"
    "|(?-i:In|_in)|at|by|type|algorithm|policy|encoder|hasher|account|owner|user|recipient|contract"
    "|commit|tx|dir|command|cmd"
)
# These first words make a name a setting or a reference, so it is only a hint too.
_REFERRING = (
    "existing|tls|pull|has|is|use|ask|skip|no|disabled?|enable|allow|show|hide|forgot|requires?"
    "|invalid|missing|update|rotated?|prompt|design"
)
# Last words that name no secret after one of these.
_HARMLESS_PAIRS = {
    "token": "per|first|last|max|min|num|eos|bos|pad|unk|sep|cls|mask|stop|unexpected|page|next"
    "|prev|previous|sync|delta|resume|pagination|continuation|cancellation|progress"
    "|idempotency|from|to|sell|buy|base|quote",
    "auth(?:ori[sz]ation)?": "prior|pre|work|return|travel",
    "pass": "first|second|third|last|final|single|multi|forward|backward|render|boarding|day"
    "|season|tests?|low|high|band|fastcgi|uwsgi|grpc|must|should|will|to",
    "key": "pub|public|publishable|site|host|verify|verification|idempotency|cache|object|s3|file"
    "|sort|partition|row|range|foreign|dedup|page|next|start|evaluated|websocket|project|issue|gpg"
    "|dedupe|thread|lock|job|task|group|shard|unique|lookup|routing",
}
# An object under a secret-like name is a description, not the secret, if it has one of these keys.
_DESCRIBING = (
    r"type|\$ref|anyof|oneof|description|status|id|name|amount|symbol|enabled|required|mode|secure"
    r"|provider|version|label|approved|valuefrom|secretname|secretkeyref|(?:min|max)_?[a-z]+"
)
# These keys of such an object are kept as well.
_DESCRIPTIVE = (
    "title|placeholder|namespace|format|pattern|items|nullable|(?:read|write)only"
    "|user(?:name)?|email|role|audience"
    "|scopes?|method|scheme|region|host|domain|path|file|ur[il]|arn|currency|address|algorithm"
    r"|expir\w*|\w*_(?:at|used|ur[il])|(?:client|project|tenant|account|user)_?id|fingerprint"
)

_ASSET = r"(?:wst|[a-z]{0,2})[A-Z]{2,5}(?:\.e)?|[A-Z][a-z]{2,11}(?: [A-Z][a-z]+)?|0x[0-9a-fA-F]{40}"
_PHRASE = r"(?!(?i:basic|bearer|token|digest) )[A-Za-z]+,?(?: [\w'#.,:$-]{1,15})"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ALONE = r"(?<![^ -])"
_COUNT = r"\d{1,3}(?:\.\d+)?%?"
# Names with a second, everyday meaning, and the values that show it. So does a listed word.
_EVERYDAY_VALUES = {
    r"(?:access|refresh|auth|api|bearer|session|bot)[_. -]?token": None,
    r"client(?:request)?token": _UUID,  # It makes a request idempotent.
    r"(?:source|target|src|dst|input|output|fee)[_ -]?token": rf"{_ASSET}|[a-z]{{2,5}}",
    r"token": rf"{_ASSET}|\W{{1,3}}|##\w+",
    r"authori[sz]ation": rf"[A-Za-z][a-z]{{3,15}}|[A-Z]{{1,4}}(?:-\d{{1,8}})+|{_PHRASE}{{2,}}",
    r"auth": rf"{TERM}|api[_-]key|{_COUNT}|{_PHRASE}{{2,}}",
    rf"{_ALONE}(?:old)?pwd": r"(?:~|[A-Z]:)?[/\\].*|[.~]",
    rf"{_ALONE}pass": rf"{_COUNT}|(?i:test\w+)",
    r"pin": r"(?!\d{4,8}\Z).+",
    r"credentials?|secrets": rf"[A-Z][A-Za-z]?[A-Z]+|(?!my)[a-z]+-[a-z]+|(?=[A-Z]){_PHRASE}+"
    rf"|{_COUNT}|{language.NAME}",
    r"^-*secret": rf"{language.NAME}|id=.*",
    rf"{_ALONE}cookies?": rf"[A-Za-z][a-z]{{1,15}}(?: [a-z]{{1,12}}){{0,3}}|{_COUNT}",
    r"mnemonic": r"(?!(?:[a-z]+\s+){11}).+",
}

_LONG = "|".join([_WORDS, *(f"(?:{first})[_. -]?{last}" for last, first in _PAIRS.items())])
ENDING = f"(?:(?i:(?:{_LONG}|{_SHORT_WORDS}){_QUALIFIER})|[A-Z0-9]_(?:KEY|SALT))"
"""How every secret-like name ends, for RE2."""
_LAST_WORDS = one_of(" ".join([_WORDS, _SHORT_WORDS, LAST_HINT, *_PAIRS]).replace("|", " "))
LAST_WORD = f"{_LAST_WORDS}(?:(?![=:]){_QUALIFIERS})?"
"""A looser test, for text in lower case, that `re` makes quickly."""
FIRST_WORDS = frozenset(
    "|".join([*_PAIRS.values(), *_HARMLESS_PAIRS.values(), "design|time"]).encode().split(b"|")
)
"""Words that belong to the name after them, as in `API key`."""
EVERYDAY = re.compile("(?i)secrets?|token|credentials?|auth(?:ori[sz]ation)?|cookies?|pass|pin")
"""These are also ordinary words, and the names of types."""
LONGEST = 64

_WORD_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_may_matter = re.compile(_LAST_WORDS).search
_SECRET = rf"(?:(?i:{_LONG})|{_WORD_START}(?i:{_SHORT_WORDS}))(?i:{_QUALIFIER})\Z"
_ANY_HARMLESS = "|".join(f"(?:{first})[_ -]?{last}" for last, first in _HARMLESS_PAIRS.items())
_HARMLESS = rf"{_WORD_START}(?i:{_ANY_HARMLESS})\Z"
_REFERS = rf"{_WORD_START}(?i:{_REFERRING})[_ -]?\Z"
_EVERYDAY_ENDING = rf"(?i)(?:({')|('.join(_EVERYDAY_VALUES)}))(?: \d\d?)?\Z"
_pattern = cache(re.compile)  # Compiled only when a name comes near.
_ABOUT_ONE = rf"{_WORD_START}(?i:{_IDENTIFYING})\Z"
_NAME_BYTES = (string.ascii_letters + string.digits + "_-. ").encode()
_NAME = compiled(language.NAME)
_COLUMNS = (b"user", b"username", b"email", b"token", b"passwd", b"passphrase", b"credentials")
_MIXED = compiled(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{20,}")

describes = re.compile(f"(?i){_DESCRIBING}").fullmatch
_is_descriptive = re.compile(f"(?i){_DESCRIBING}|{_DESCRIPTIVE}").fullmatch
_holds_value = re.compile("(?i)values?|key|raw|data|text|default|const|examples?|enum").fullmatch
_is_often_no_secret = re.compile(r"(?i)(?:token|auth(?:ori[sz]ation)?|cookie)\Z").search


def is_secret_name(name: str) -> bool:
    """`access_token` names a secret, and `token_count` does not."""
    test = test_for(name[-LONGEST:])
    return test is not None and test not in _WEAK_TESTS


def may_name_secret(name: str) -> bool:
    """Whether some value under this name would be a secret."""
    return test_for(name[-LONGEST:]) is not None


def is_secret(name: str, value: bytes) -> bool:
    """`{"token": "9fK2…"}` holds a secret, and `{"token": "USDC"}` does not."""
    test = test_for(name[-LONGEST:])
    return test is not None and test(value[:512])


def last_in(text: bytes) -> str:
    """The name with which this text ends, and any words before it."""
    return text[len(text.rstrip(_NAME_BYTES)) :].decode()


def is_second_name(value: bytes) -> bool:
    """In `("password", "token")`, it is one more name in a list."""
    return value in _COLUMNS or bool(_NAME.fullmatch(value))


def hides_all(name: str) -> bool:
    """Whether a list or an object under this name is a secret, unless it shows that it is not."""
    return is_secret_name(name) and not name.lower().endswith(("pin", "mnemonic"))


def is_secret_member(name: str, key: str, value: bytes) -> bool:
    """Whether a member of a description, under a secret-like name, may be the secret itself."""
    if _is_descriptive(key):
        return False
    is_random = len(value) >= 12 and values.looks_random(value)
    return is_random or bool(_holds_value(key)) or not _is_often_no_secret(name)


@lru_cache(maxsize=4096)
def test_for(name: str) -> Test | None:
    """None if the name is harmless itself."""
    name = name.rstrip(" :]'\"")
    if not (word := _may_matter(name.lower())):
        return None
    start = max(word.start() - 16, 0)  # Room for the longest first word.
    if _pattern(_HARMLESS).search(name, start):
        return None
    if not (secret := _pattern(_SECRET).search(name, start)):
        return None if " " in name else _test_for_hint(name)
    if _pattern(_REFERS).search(name, max(secret.start() - 10, 0), secret.start()):
        return values.is_like_a_password
    everyday = _pattern(_EVERYDAY_ENDING).search(name, max(secret.start() - 16, 0))
    return _unless_everyday(everyday.lastindex or 0) if everyday else is_value


def _test_for_hint(name: str) -> Test | None:
    if name.endswith(("_KEY", "_SALT")) and name.isupper():
        return _is_mixed
    if name.lower() == "key" or _pattern(_ABOUT_ONE).search(name):
        return None
    return next((test for hint, test in _HINTS.items() if _pattern(hint).search(name)), None)


def is_value(value: bytes) -> bool:
    """Neither a stand-in for a secret nor a remark about one."""
    return bool(values.unless_placeholder(value, 0, len(value))) and not language.is_remark(value)


@cache
def _unless_everyday(row: int) -> Test:
    ending, pattern = [*_EVERYDAY_VALUES.items()][row - 1]
    if not pattern:
        return is_value
    is_harmless = compiled(f"(?s){pattern}").fullmatch
    may_be_any_word = ending.endswith(("secret", "pass", "pwd"))  # A person chooses these.

    def test(value: bytes) -> bool:
        is_word = not may_be_any_word and language.is_listed(value)
        if is_harmless(value) or (is_word and value.lower() not in (b"secret", b"password")):
            return False
        return is_value(value)

    return test


def _is_mixed(value: bytes) -> bool:
    return bool(_MIXED.fullmatch(value)) and not value.startswith(b"pk_")


def _is_long_and_generated(value: bytes) -> bool:
    return len(value) >= 24 and values.is_generated(value)


# What a value must look like under each kind of hint. The first that matches counts.
_HINTS: dict[str, Test] = {
    f"(?i){PASSWORD_HINT}": values.is_like_a_password,
    # Elsewhere than in a variable's name, `token…` is as likely to hold a wallet's address.
    rf"(?!(?i:token))(?i:{HINT})(?!s\b)|TOKEN_": values.is_like_a_key,
    r"(?i)key\Z": _is_long_and_generated,  # It often holds a digest.
    rf"{_WORD_START}(?i:{LAST_HINT})\Z": values.is_like_a_key,
}
_WEAK_TESTS = {_is_mixed, *_HINTS.values()}
