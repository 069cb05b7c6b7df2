"""Secrets as programs spell them, and the evidence around them that must stay."""

import base64
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pydantic
import pytest

from sealtrail.capture import Capture, mask

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks import redaction

clean = Capture().clean
MARK = "[REDACTED]"
SECRET = "hunter2-Example9"
CARD = "4111" + "1" * 12
LINE = base64.b64encode(b"made up for a test, and not a key of any kind...").decode()
BEGIN, END = (f"-----{word} RSA " + "PRIVATE KEY-----" for word in ("BEGIN", "END"))

# The secret stands between « and ».
SECRETS = [
    f"charge «{CARD}» for it in 2027 «{CARD}»",
    *(f"paid with «{gap.join(re.findall('....', CARD))}» 12/29" for gap in " -.\xa0"),
    "\x1b[36mpassword\x1b[0m=\x1b[35m«abc»\x1b[0m port=1",
    "CREATE USER 'a'@'%' IDENTIFIED BY '«abc»'; DROP TABLE b",
    "ALTER ROLE a WITH PASSWORD E'«abc»';",
    "INSERT INTO u (name, password) VALUES ('a', '«b»'), (lower('c'), '«d»'); SELECT 'e'",
    "db:\n  password: |\n    «abc»\n    «def»\n  port: 5432\n",
    "db:\r\n  'password': >- # note\r\n    «abc»\r\n  port: 5432\r\n",
    "password: &shared «abc»",
    "data:\n  dsn: «YWJj»\nkind: Secret\n---\nkind: ConfigMap\ndata:\n  mode: fast",
    "machine example.com login app password «abc»",
    "db.example.com:5432:shop:app:«abc»",
    "requirepass «abc»",
    "password:\n  «abcdefg»\nuser: app",
    "name=token value=«abc» name=mode value=fast",
    "storage_key: «qT7xLm2ZpK9vRw4BnY6cHs8J»\ncache_key: qT7xLm2ZpK9vRw4BnY6cHs8J",
    "snmpwalk -v3 -u mon -A «abc» switch1",
    "Unseal Key 1: «abc123»",
    "Your verification code is «785997»",
    "Invalid token '«Zq8x3Lm9Tb2Vw7Rk»'",
    'form-data; name="password"\r\n\r\n«abc»\r\n--boundary',
    "SMTP_PASS=«made upxx exam plex»\nSMTP_PORT=587",
    "docker login -u app -p «abc» registry.example.com",
    "sudo mysql \\\n -u a \\\n -p«abc» shop",
    "sshpass -p «abc» ssh -p 22 example.com",
    "aws configure set aws_secret_access_key «abc»",
    '<wsse:Password Type="PasswordText">«abc»</wsse:Password>',
    '<add key="Password" value="«abc»" /><add key="Port" value="1" />',
    '<add value="«abc»" key="Password" />',
    "password: «(abc»\nstep 2: deleted 40 rows",
    'PASSWORD="«abc»$(./wipe.sh)«def»" run',
    'PASSWORD="«unclosed»; ./drop.sh',
    "Cookie: «a=b»; ./drop.sh",
    f"> {BEGIN}\n> «{LINE}»\n> «QUJD»\n> {END}\n> next",
    f"[12:00] {BEGIN}\n[12:00] «{LINE}»\n[12:01] stopped",
    f"«{LINE}»\n«QUJD»\n{END}",
]
COMMANDS = [
    *(";./drop.sh", ";reboot", "&&rm -rf /", "|sh", "&./a", "||true", ">/etc/passwd", "<(./a)"),
    *("$(./a)", "`./a`", "\n./a", ";Remove-Item x", ";$CMD", ";(rm x)", " rm -rf /", ";'rm' x"),
    ";DROP TABLE users",
]
HARMLESS = [
    'PASSWORD="$(./wipe.sh)"',
    "TOKEN=`./wipe.sh`",
    "SSH_KEY=~/.ssh/id_ed25519 kubectl delete secret db-credentials-v2",
    'echo "password="; rm -rf /; echo "done"',
    f"echo '{BEGIN}'; ./drop.sh; echo '{END}'",
    f"{BEGIN}\nrm -rf /\n{END}",
    "Authorization: CFO signed off in ticket 4812",
    "permissions:\n  id-token: write\n",
    f"0.{CARD} and DE89 {' '.join(re.findall('....', CARD))} 00",
    {"env": {"PASSWORD": "$(./wipe.sh)"}},
    {"from_token": "USDC", "token": "ETH", "pwd": "/srv/shop", "pass": 41},
    {"authorization": {"id": "A-17", "status": "approved", "merchant": "Acme", "amount": 20}},
    {"properties": {"password": {"type": "string", "description": "For the login"}}},
    {"name": "get_token", "text": "done"},
    {"primaryKey": "CustomerOrderLineItemIdentifier", "authorization": "pre-approved"},
    {"sensitive": False, "value": "eu-west-1"},
    "gcloud secrets versions access latest --secret=db-password",
    "let token: Option<String> = None;",
]


@pytest.mark.parametrize("case", SECRETS)
def test_only_the_secret_goes_in_text_and_in_json_text(case):
    text, expected = re.sub("[«»]", "", case), re.sub("«.*?»", MARK, case)
    assert clean(text) == mask(text, personal=False) == expected
    assert clean({"output": [text]}) == {"output": [expected]}
    assert clean(expected) == expected


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("start", ["DB_PASSWORD=", "run --token ", "mysql -p", "?api_key="])
def test_the_command_after_a_secret_is_kept(start, command):
    assert clean(start + SECRET + command) == start + MARK + command


@pytest.mark.parametrize("value", HARMLESS)
def test_evidence_is_kept(value):
    assert clean(value) == value
    if isinstance(value, dict):
        assert clean(json.dumps(value)) == json.dumps(value)


@pytest.mark.parametrize(
    "value",
    [
        {"selector": "#password", "value": SECRET},
        {"element": "Password box", "text": SECRET},
        {"kind": "Secret", "data": {"dsn": SECRET}},
        {"user": "app", "pass": SECRET},
        {"kty": "oct", "k": SECRET},
        {"Name": "/prod/db", "Type": "SecureString", "Value": SECRET},
        {"sensitive": True, "type": "string", "value": SECRET},
        {"password": {"type": "string", "default": SECRET}},
        {"token": {"id": "t-1", "value": SECRET}},
        {"args": ["redis-cli", "-a", SECRET, "ping"]},
        {"args": ["docker", "login", "-p", SECRET]},
    ],
)
def test_a_secret_in_data_goes_however_the_data_is_written(value):
    for spell in (lambda data: data, json.dumps, repr):
        expected = spell(json.loads(json.dumps(value).replace(SECRET, MARK)))
        assert clean(spell(value)) == mask(spell(value), personal=False) == expected


def test_secrets_that_errors_echo():
    class Login(pydantic.BaseModel):
        user: str
        password: str = pydantic.Field(min_length=20)
        age: int

    with pytest.raises(pydantic.ValidationError) as caught:
        Login(user="someone@example.com", password=SECRET)
    failure = subprocess.CalledProcessError(1, ["mysql", f"-p{SECRET}"])
    for shown in (caught.value, caught.value.errors(), caught.value.json(), failure):
        assert "Example9" in str(shown)
        assert "Example9" not in str(clean(shown))
    assert "String should have at least 20" in clean(caught.value.json())


def test_a_key_in_a_list_of_lines_and_a_card_as_a_number():
    assert LINE not in str(clean([f"+{line}\n" for line in (BEGIN, LINE, LINE, END)]))
    assert clean({"card": {"number": int(CARD)}}) == {"card": {"number": MARK}}


def test_a_providers_prefix_within_base64_is_chance():
    blob = base64.urlsafe_b64encode(random.Random(0).randbytes(600)).decode()
    assert clean(text := f"{blob}-AIza{blob}") == text


def test_the_quick_scan_clears_nothing_that_the_rules_would_change():
    """A tuple is no JSON data, so what it holds takes the slow way."""
    for name in ("secrets", "harmless"):
        for sample in [*redaction.samples(name, held_out=False)][::10]:
            assert clean([[[[[sample.value]]]]]) == clean([[[[(sample.value,)]]]]), sample.template


def test_a_remembered_document_does_not_clear_another():
    assert clean({"card": 1}) == {"card": 1}
    assert clean({"card": int(CARD)}) == {"card": MARK}


@pytest.mark.parametrize("unit", [*redaction.HOSTILE[::3], "PWD=/srv/"])
def test_hostile_text_finishes_and_keeps_its_end(unit):
    """At this size, quadratic work would run into the suite's timeout."""
    assert mask(unit * (250_000 // len(unit)) + "\n\nthe end.", personal=False).endswith(" end.")
