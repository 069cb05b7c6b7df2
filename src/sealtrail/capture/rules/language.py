"""Tells prose and source code that speak of a secret from words that could be one.

A password can be any word, so being English is not enough. It must be a word of this subject.
"""

from __future__ import annotations

from sealtrail.capture.rules.values import compiled, end_of

# These say that a secret is absent, what became of it, or what type it has.
STATES = (
    "true false null none nil undefined yes no n/a unset empty blank optional required missing"
    " invalid incorrect expired revoked pending approved denied granted declined rejected enabled"
    " disabled configured provided hidden masked filtered redacted omitted removed encrypted sent"
    " updated changed unchanged rotated verified ok passed failed pre-approved preapproved valid"
    " todo tbd str string bytes int bool boolean any text varchar secretstr notfound object"
)
# These start a sentence or a statement, so no value follows the name before them.
STARTS = (
    "a an the this that it is to and or for if at in not your you we i must should use see please"
    " enter field option options flag too raise return continue break"
)
# Other words that come up around secrets.
_COMMON = (
    "password passphrase token key credentials characters digits cannot same leave value apply"
    " vault click of on by as be are was has have had do does did can will may with from after"
    " before when than then only also never always still now here there all each one two both its"
    " our their no but into until via per out up set get run ask try check keep make need read"
    " write send show find reset change create choose confirm forgot forgotten contact contain"
    " match expires stolen unknown known given taken written shown chosen broken kept lost found"
    " wrong correct weak strong weaker stronger short long shorter longer least more most new old"
    " good bad fine secure insecure unsafe safe simple complex common unique random private public"
    " secret mandatory default custom manual standard basic bearer digest oauth oidc openid saml"
    " ldap sso jwt iam rbac mtls kerberos apikey session cookie local internal external anonymous"
    " native inherit include omit success failure error first second third last next final annual"
    " full free user email account database server service client link access login status label"
    " number manager policy length history expiry hash prompt input file store bcrypt scrypt"
    " plaintext github google azure okta eth btc sol dai usdc usdt weth either neither below above"
)
_STATES = frozenset(STATES.encode().split())
_STARTS = _STATES | frozenset(STARTS.encode().split())
_KNOWN = _STARTS | frozenset(_COMMON.encode().split())
_INFLECTED = compiled(
    r"[A-Za-z][a-z-]+(?:ed|ing|ly|ble|[st]ion|ous|ive|less|ever|[ae]nt|[ao]ry|[nci]al)s?|[A-Z]+ED"
)
_SENTENCE = compiled(
    r"(?:[(\[\"']?(?:[A-Za-z][A-Za-z'-]{0,19}|\d{1,4})[.,:;!?)\]\"]{0,2}(?: |\Z))+"
)
# What a form says about a password. Any other sentence could be a passphrase.
_OF_A_FORM = compiled(
    r"(?i)\b(?:(?:must|should|cannot|can't|may)(?: not)? (?:be|have|contain|include|match)"
    r"|(?:is|are) (?:required|invalid|incorrect|missing)|too (?:short|long|weak|common)"
    r"|not (?:match|set|provided|configured)|\d characters"
    r"|(?:enter|confirm|forgot|reset|change|choose)(?: [a-z]+){0,2} password"
    r"|leave (?:blank|empty)|known after apply)\b"
)
_WORDS = compiled(r"[a-z][a-z'-]*")
# Not `my_secret`, which is as likely to be the secret itself as the name of one.
NAME = (
    r"(?!(?i:my|top|super|very|test|dev)|[A-Z][a-z])[A-Za-z_./-]{1,64}(?:(?<=[_./-])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:password|passwd|pass|pwd?|token|key|secret|credentials?|creds|auth"
    r"|cookies?|hash|value|string|input|header|tls|cert|url|db)(?:[_-]v?\d)?"
)
"""Words that name a variable or a stored secret: `hashedPassword`, `db-credentials-v2`."""

# A name must split into parts in only one way, or a failed match takes exponential time.
_PART = (
    r"(?:[A-Z]{0,6}[a-z]{1,20}(?![a-z])(?:\d\d?(?=[A-Za-z_(.]))?"
    r"|[A-Z]{2,20}(?![a-z])\d?(?![A-Z])|[A-Z](?=_)|_)"
)
IDENTIFIER = f"{_PART}{{1,16}}"
"""Made of words, unlike most of what a machine makes up."""
_KINDS_OF_CODE = {
    "a call or an index": rf"(?![A-Z][a-z]+[(\[]\d)[$@&*]?{IDENTIFIER}"
    rf"(?:(?:\??\.|::|->){IDENTIFIER}){{0,6}}!?[(\[]"
    r"""(?:b?["']|[)\n\\{$:(\[*]|\Z|\.\.\.|-?\d\d?[\]),:]|[A-Za-z_.]{1,80}[\]),(\[= ])""",
    "a member": r"(?:self|this|cls|os|process|config|cfg|settings|args|request|req|var|data"
    r"|secrets|import)\.[A-Za-z_]|\$\w+->|[A-Za-z]+::[A-Za-z]",
    "a method's call": r"[a-z_]\w{0,40}\.[\w.]{1,80}\([A-Za-z_.]{1,80}[),(\[]",
    "an expression": r"(?:await|new|lambda) |\$\(|ENC\[|![A-Za-z]{3,10} [\w|]",
    "a template": r"\$?\{\{|\$\{[A-Za-z_]|\{[a-z_][A-Za-z_.]{0,40}[(\[}]|<%"
    r"|<[A-Za-z][A-Za-z_ -]{1,40}[ >]",
    "a type": r"(?:[a-z_.]{1,40}\.|_)?[A-Z][A-Za-z]{1,60}(?:<&?[A-Za-z]+>| [|=] |\) ->)"
    r"|(?:str|bytes)\)|\[\]\w",
}
_CODE = compiled("|".join(_KINDS_OF_CODE.values()))
_UNSPACED = compiled(r"""[^\s"'`\\]{0,128}""")
_INNERMOST = compiled(r"\([^\[\](){}]*\)|\[[^\[\](){}]*\]|\{[^\[\](){}]*\}")
_CROSSED = compiled(r"[(\[{][^\[\](){}]*[)\]}]")
_RUNS_ON = compiled(r"(?<!\[)\][A-Za-z\d]|[)}][A-Za-z\d]")
_LEFT_OPEN = compiled(r"[(\[{].*[^(\[{,]\Z")
_LINE_END = compiled(r"[\r\n]|\\+[rn]|\Z")


def is_no_value(word: bytes) -> bool:
    return word.lower().rstrip(b".") in _STARTS


def is_listed(word: bytes) -> bool:
    """Whether it is one of the words that come up around secrets."""
    lower = word.rstrip(b".,:!?").lower()
    return lower in _KNOWN or lower.removesuffix(b"s") in _KNOWN


def is_common(word: bytes) -> bool:
    """For running text only: `butterfly` and `darling` end as an adverb and a verb do."""
    return is_listed(word) or bool(_INFLECTED.fullmatch(word.rstrip(b".,:!?")))


def is_prose(text: bytes) -> bool:
    """Whether half of its first words are common ones, as those of a passphrase are not."""
    words = _WORDS.findall(text.lower())[:6]
    return len(words) > 1 and 2 * sum(map(is_common, words)) >= len(words)


def is_remark(value: bytes) -> bool:
    """`expired`, `[hidden]` or `must have 8 characters`: safe to keep under any name."""
    if b" " not in value:
        return value.strip(b"[]().?").lower() in _STATES
    return bool(_SENTENCE.fullmatch(value) and _OF_A_FORM.search(value))


def is_code(text: bytes, at: int) -> bool:
    """Whether a call, an index, a template or a type starts here."""
    return _CODE.match(text, at) is not None and not is_jumbled(text, at)


def is_jumbled(text: bytes, at: int) -> bool:
    """Whether the word here has brackets as only a generated password does: `x(eH=]So(C`."""
    end = end_of(_UNSPACED, text, at)
    unpaired, pairs = text[at:end], 1
    if _RUNS_ON.search(unpaired):
        return True
    while pairs:
        unpaired, pairs = _INNERMOST.subn(b"", unpaired)
    if _CROSSED.search(unpaired):
        return True
    return bool(_LINE_END.match(text, end) and _LEFT_OPEN.search(unpaired))
