"""Secrets that programs take under a flag or in a place that does not name them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from re import Pattern

from sealtrail.capture.rules import language, values
from sealtrail.capture.rules.matching import Rule, shape
from sealtrail.capture.rules.values import QUOTE, WORD_START, Span, compiled

_USER = r"""[ =]*(?:\\{0,15}["'])?[\w.@+\\-]{0,128}"""
_WORD = r" +[^\s-]\S{0,256}"

# A program, and what comes just before a secret in its arguments. `^` is the program's end.
_PROGRAMS = {
    "(?:docker|podman|buildah|skopeo|nerdctl|oras|registry|az|acr|oc|cf) login": " -p[ =]*",
    "mysql[a-z]*|mariadb(?:-[a-z]+)?|7za?|unrar|rar": " -p",
    "mongo(?:sh|dump|restore|export|import)?|cqlsh|cypher-shell|twine|useradd|usermod"
    "|beeline|certutil": " -p[ =]+",
    "sshpass": "^ +(?:-v +)?-p *",
    "redis-cli|valkey-cli|redis-benchmark": "(?: -a| (?i:auth)) +| on >",
    "sqlcmd|isql|bcp|osql|ipmitool|mosquitto_[ps]ub|zip|unzip": " -P *",
    "ldap(?:search|add|modify|delete|passwd|whoami)": " -w +",
    "curl|lftp|etcdctl": rf" (?:-[a-zA-Z]{{0,4}}[uU]|--user|--proxy-user){_USER}[:,]",
    "https?|xh": rf" -a{_USER}:",
    "smbclient|rpcclient": rf" -U{_USER}%",
    "xfreerdp|signtool|schtasks": " /r?p[: ]",
    "doctl auth|consul|codecov": " (?:-t|-encrypt) +",
    "snmp-server community|r[ow]community|bw unlock": "^ +",
    "db2 connect": " using +",
    "nmcli|iwconfig": " password +| key s:",
    "net use": r" /(?i:user):\S{1,256} +(?![/*])",
    "poetry config": rf" pypi-token\.[\w-]{{1,64}} +| http-basic\.[\w-]{{1,64}}{_WORD} +",
    "openssl": " -[kK] +| pass:",
    "ssh-keygen": " -[NP] +",
    "htpasswd": rf"^ +-\w*n\w*{_WORD} +|^ +-[^\Wn]*b[^\Wn]*{_WORD}{_WORD} +",
    "rabbitmqctl": rf" (?:add_user|change_password|authenticate_user){_WORD} +",
    "wpa_passphrase|net user": rf"^{_WORD} +(?![/*])",
    "mc alias set": rf"^{_WORD}{_WORD}{_WORD} +",
    "vault (?:login|operator unseal)": r"^ +(?![a-z_-]*=)",
    "ngrok authtoken|ConvertTo-SecureString": "^ +(?:-String +)?",
    "gh secret set": " (?:-b|--body)[ =]+",
    "keyvault secret set|ssm put-parameter": " --value[ =]+",
    "create secret": r""" --from-literal[ =]+(?:\\{0,15}["'])?[\w.-]+=""",
    "security (?:create|unlock)-keychain": " -p +",
    "snmp(?:bulk)?(?:walk|get|set)": " -[AXc] +",
    "security add-(?:generic|internet)-password": " -w +",
    "dotnet nuget push": " -k +",
}
# To the end of the command: past quoted text and continued lines, up to an operator.
_ARGUMENTS = (
    r"""(?= )(?:[^\n;|&"'\\]+|"[^"\n]{0,512}"|'[^'\n]{0,512}'|\\\r?\n|\\(?!n)|["']"""
    r"|[;|&](?=[^\s;|&])){0,1024}"
)
# An error message, or JSON, shows a command's words as the items of a list.
_COMMA = rf"{QUOTE}, ?{QUOTE}"
_LISTED = compiled(_COMMA)


@cache
def _patterns(program: str) -> tuple[Pattern[bytes], Pattern[bytes]]:
    start, words = r"(?:(?<![\w-])|(?<=\\n))", program.replace(" ", " +")
    return compiled(rf"{start}(?:{words})(?:\.exe)?({_ARGUMENTS})"), compiled(_PROGRAMS[program])


def _rule(program: str) -> Rule:
    def find(text: bytes) -> Iterator[Span]:
        command, before_secret = _patterns(program)
        for found in command.finditer(_LISTED.sub(lambda comma: b" " * len(comma[0]), text)):
            arguments, offset, at = found[1], found.start(1), 0
            while lead := before_secret.search(arguments, at):
                at = lead.end()
                if arguments[at : at + 1] != b"-" and (span := values.word(arguments, at)):
                    at = span[1]
                    yield offset + span[0], offset + at

    words = f"(?:{program})(?:\\.exe)? ".replace(" ", f"(?: |{_COMMA})")
    return Rule(WORD_START + words, find, (words,))


def _after_user(text: bytes, start: int, end: int) -> Span | None:
    """MySQL's programs ask for the password if a blank follows `-p`."""
    value, before = text[start:end], text[max(start - 80, 0) : start]
    is_word = value.isalpha() and b"mysql" not in before and not language.is_common(value)
    return (start, end) if is_word else _if_random(text, start, end)


def _if_random(text: bytes, start: int, end: int) -> Span | None:
    value = values.bare(text, start)
    return (start, start + len(value)) if values.looks_random(value) else None


_READERS = (
    r"sudo -S|--(?:password-stdin|with-token|stdin)|secrets? (?:set|create|put|versions add)"
    r"|kinit|\bpasswd "
)
_ORACLE = "(?:sqlplus|expdp|impdp|CONNECT)"
_ECHO = r"""(?:echo|printf) (?:-[ne] |\\*["']%s\\*["'] )?\\*["']?"""
_PIPED = r"""([^\s"'\\|]+)\\*["']? ?\| ?"""

RULES = (
    *map(_rule, _PROGRAMS),
    shape(
        rf"{_ECHO}{_PIPED}[^\n|;&]*(?:{_READERS})",
        values.unless_placeholder,
        _READERS,
        "echo |printf ",
    ),
    shape(
        rf"""(?:{_READERS})[^\n|;&]*<<< ?\\*["']?([^\s"'\\]+)""", values.unless_placeholder, "<<<"
    ),
    shape(rf"""{_ORACLE}(?: -\w+)* \w+/([^\s"']+)@""", values.unless_placeholder, _ORACLE),
    shape(rf"""{_ORACLE}(?: -\w+)* \w+/([^\s"'@\\]+)""", values.unless_placeholder, _ORACLE),
    # Any other program, if the value could be nothing else.
    shape(r""" -[uU] \S+ -[pP] ([^\x00- :/"'\\]{8,})(?: |$|"|\\|\n)""", _after_user, " -[pP] "),
    shape(r"[a-z] login ([\w.-]{20,})", _if_random, "[a-z] login "),
    shape(rf"{_ECHO}\w+:{_PIPED}(?:sudo )?chpasswd", values.unless_placeholder, "chpasswd"),
)
