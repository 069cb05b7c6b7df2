"""Which names say that their value is a secret. The last word of a name decides."""

from __future__ import annotations

import re
from functools import lru_cache

from sealtrail.capture.rules.values import one_of

_KINDS_OF_KEY = (
    "api|access|secret|private|priv|signing|encryption|decryption|master|license|account|admin"
    "|subscription|auth|client|consumer|session|ssh|app|application|role|hmac|shared|preshared"
    "|deploy|functions|unseal|recovery|sealtrail"
)
_VENDORS = (
    "openai|anthropic|claude|gemini|groq|mistral|cohere|openrouter|serper|serpapi|tavily|pinecone"
    "|stripe|sendgrid|twilio|mailgun|supabase|aws|azure|google|github|slack"
)
# Last words that name a secret whatever comes before them.
_WORDS = (
    "password|passwords|passwd|passphrase|passcode|passwort|kennwort|contrasena|secrets?|token"
    "|credentials?|authori[sz]ation|cookies?|mnemonic|jsessionid|phpsessid"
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
    "codes?": "pass|pin|recovery|backup|security|mfa|2fa|otp|totp|verification",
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
# Last words that name no secret after one of these.
_HARMLESS_PAIRS = {
    "token": "per|first|last|max|min|num|eos|bos|pad|unk|sep|cls|mask|stop|unexpected|page|next"
    "|pagination|continuation|cancellation|progress"
    "|idempotency|from|to|sell|buy|base|quote",
    "auth(?:ori[sz]ation)?": "prior|pre|work|return|travel",
    "pass": "first|second|third|last|final|single|multi|forward|backward|render|boarding|day"
    "|season|tests?|low|high|band|fastcgi|uwsgi|grpc|must|should|will|to",
    "KEY": "public|publishable|site|idempotency|cache|object|s3|sort|partition|primary|foreign"
    "|routing|project|issue|gpg",
}
_ASSET = r"[a-z]{0,2}[A-Z]{2,5}(?:\.e)?|[A-Z][a-z]{2,11}(?: [A-Z][a-z]+)?|0x[0-9a-fA-F]{40}"
_STATUS = (
    r"(?i:(?:pre-?|not[ _-])?(?:pending|approved|authori[sz]ed|denied|granted|declined|required)"
    r"|(?:en|dis)abled|none|ok|failed)"
)
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Names with a second, everyday meaning, and the values that show it.
_HARMLESS_VALUES = {
    r"(?:access|refresh|auth|api|bearer|session|bot)[_. -]?token": None,
    r"client(?:request)?token": _UUID,  # It makes a request idempotent.
    r"(?:source|target|src|dst|input|output|fee)[_ -]?token": rf"{_ASSET}|[a-z]{{2,5}}",
    r"token": rf"{_ASSET}|read|write",
    r"auth(?:ori[sz]ation)?": rf"{_STATUS}|[A-Z]{{1,4}}-\d{{1,8}}"
    r"|(?i:basic|bearer|oauth2?|oidc|saml|ldap|sso|jwt|token|api[_-]?key)"
    r"|(?!(?i:basic|bearer|token|digest) )[A-Za-z]+,?(?: [\w'#.,:$-]{1,15}){2,}",
    r"(?<![^ ])(?:old)?pwd": r"(?:~|[A-Z]:)?[/\\].*|[.~]",
    r"(?<![^ ])pass": rf"{_STATUS}|\d{{1,3}}(?:\.\d+)?%?|(?i:yes|no|true|false|test\w+)",
    r"pin": r"(?!\d{4,8}\Z).*",
    r"credentials|secrets": r"include|omit|same-origin|inherit|[A-Z][A-Za-z]?[A-Z]",
    r"(?<![^ ])cookies?": r"[A-Za-z][a-z]{1,11}(?: [a-z]{1,12}){0,3}",
    r"mnemonic": r"(?!(?:[a-z]+\s+){11}).*",
}

_LONG = "|".join([_WORDS, *(f"(?:{first})[_. -]?{last}" for last, first in _PAIRS.items())])
ENDING = f"(?:(?i:(?:{_LONG}|{_SHORT_WORDS}){_QUALIFIER})|[A-Z0-9]_KEY)"
"""How every secret-like name ends, for RE2."""
_LAST_WORDS = one_of(" ".join([_WORDS, _SHORT_WORDS, *_PAIRS]).replace("|", " "))
LAST_WORD = f"{_LAST_WORDS}(?:(?![=:]){_QUALIFIERS})?"
"""A looser test, for text in lower case, that `re` makes quickly."""
FIRST_WORDS = frozenset(
    "|".join([*_PAIRS.values(), *_HARMLESS_PAIRS.values()]).encode().split(b"|")
)
"""Words that belong to the name after them, as in `API key`."""
EVERYDAY = re.compile("(?i)secrets?|token|credentials?|auth(?:ori[sz]ation)?|cookies?|pass|pin")
"""These are also ordinary words, and the names of types."""
LONGEST = 64

_WORD_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_SECRET = re.compile(rf"(?:(?i:{_LONG})|{_WORD_START}(?i:{_SHORT_WORDS}))(?i:{_QUALIFIER})\Z")
_HARMLESS = re.compile(
    "|".join(rf"{_WORD_START}(?i:(?:{a})[_ -]?{b})\Z" for b, a in _HARMLESS_PAIRS.items())
)
_NEVER = re.compile("(?!)")
# Any other `X_KEY` is a secret only if its value could be one.
_NOT_A_KEY = re.compile(r"(?s)(?!(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{20,}\Z).*")


# These keys are random too, and no secret.
_OPEN_KEYS = (
    "pub|public|publishable|site|host|verify|verification|idempotency|cache|object|s3|file|sort"
    "|partition|row|range|foreign|routing|dedup|page|next|start|evaluated|websocket"
)
is_some_key = re.compile(
    rf"(?i)(?!.*(?:{_OPEN_KEYS})[_. -]?key\Z)[\w.-]{{0,60}}[a-z0-9][_.-]?key"
).fullmatch
"""Such a name, as `primaryKey`, holds a secret only if a machine made up its value."""


def is_secret_name(name: str) -> bool:
    """`access_token` names a secret, and `token_count` does not."""
    return _harmless_values(name[-LONGEST:]) not in (None, _NOT_A_KEY)


def may_name_secret(name: str) -> bool:
    """Whether some value under this name would be a secret."""
    return _harmless_values(name[-LONGEST:]) is not None


def is_secret(name: str, value: str) -> bool:
    """`{"token": "9fK2…"}` holds a secret, and `{"token": "USDC"}` does not."""
    harmless = _harmless_values(name[-LONGEST:])
    return harmless is not None and not harmless.fullmatch(value[:512])


@lru_cache(maxsize=4096)
def _harmless_values(name: str) -> re.Pattern[str] | None:
    """None if the name is harmless itself."""
    name = name.rstrip(" :")
    if _HARMLESS.search(name):
        return None
    if not _SECRET.search(name):
        return _NOT_A_KEY if name.endswith("_KEY") and name.isupper() else None
    for ending, values in _HARMLESS_VALUES.items():
        if re.search(rf"(?i:{ending})\Z", name):
            return re.compile(values, re.DOTALL) if values else _NEVER
    return _NEVER


# An object under a secret-like name is a description, not the secret, if it has one of these keys.
_DESCRIBING = (
    r"type|\$ref|anyof|oneof|description|status|id|name|amount|symbol|enabled|required"
    r"|valuefrom|secretname|secretkeyref"
)
# These keys of such an object are kept as well.
_DESCRIPTIVE = (
    "title|format|pattern|items|(?:min|max)length|nullable|(?:read|write)only|user(?:name)?|email"
    "|scopes?|method|scheme|provider|region|host|domain|path|url|arn|version|currency|address"
    r"|expir\w*|\w*_at|\w*_ur[il]|(?:client|project|tenant|account|user)_?id"
)
describes = re.compile(f"(?i){_DESCRIBING}").fullmatch
_is_descriptive = re.compile(f"(?i){_DESCRIBING}|{_DESCRIPTIVE}").fullmatch
_holds_value = re.compile("(?i)values?|key|raw|data|text|default|const|examples?|enum").fullmatch
_is_often_no_secret = re.compile(r"(?i)(?:token|auth(?:ori[sz]ation)?)\Z").search


def is_secret_member(name: str, key: str, is_random: bool) -> bool:
    """Whether a member of a description, under a secret-like name, may be the secret itself."""
    if _is_descriptive(key):
        return False
    return is_random or bool(_holds_value(key)) or not _is_often_no_secret(name)
