"""What is only said about a secret stays. A password that resembles it goes."""

import json
import random
import string

import pytest

from sealtrail.capture import Capture

clean = Capture().clean
MARK = "[REDACTED]"

STAND_INS = [
    *("${DB_PASSWORD}", "{{ vault.password }}", "%(password)s", "<your key>", "$password"),
    *("REPLACE_ME", "paste-your-key-here", "********", "sk-...a1b2", "xxxx-xxxx", "OPENAI_API_KEY"),
    *("certs/server.pem", "op://shop/db/password", "^1.4.0", "expired", "string", "[hidden]"),
    *("Must be at least 12 characters", "Enter your password", "This field is required."),
]
PASSWORDS = [
    *("changeme", "placeholder", "Summer...24", "pass***1", "hunterXXX", "xxxx1234", "X-Files"),
    *("$uperSecret", "@dminPass", "enter-sandman", "your-mom1", "kilroy-was-here", "monkey.key"),
    *("correct/horse/battery", "{Summer2024}", "__ADMIN__", "my.jwt.secret", "abc(123)"),
    *("butterfly", "darling", "manager", "the key is under the mat", "you must not pass"),
]


@pytest.mark.parametrize("value", STAND_INS)
def test_a_stand_in_or_a_remark_is_kept(value):
    for written in {"password": value}, json.dumps({"password": value}), f"password = '{value}'":
        assert clean(written) == written


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_that_resembles_one_goes(password):
    assert clean({"password": password, "pass": password}) == {"password": MARK, "pass": MARK}
    assert clean(f"password = '{password}'") == f"password = '{MARK}'"
    if " " not in password:
        assert password not in clean(f"DB_PASSWORD={password}\nPORT=1")


@pytest.mark.parametrize("password", ["x(eH=]So(C", "k[S=}_1dxO", "{k}LNe1TRq", "=06yCoO_TfBo3m"])
@pytest.mark.parametrize("name", ["DB_PASSWORD=", "password: ", "password = "])
def test_a_generated_password_that_starts_like_code_goes(name, password):
    assert clean(f"{name}{password}\nPORT=1") == f"{name}{MARK}\nPORT=1"


def test_few_generated_passwords_read_as_code():
    source, signs = random.Random(7), string.ascii_letters + string.digits + "!#%^*-_=+.()[]{}"
    lines = [f"DB_PASSWORD={''.join(source.choices(signs, k=16))}" for _ in range(2000)]
    assert sum(clean(line) == line for line in lines) < 10


def test_a_passphrase_of_common_words_goes():
    assert clean("password: keep it secret keep it safe\n") == f"password: {MARK}\n"
    assert clean({"secret": "butterfly"}) == {"secret": MARK}
    assert clean([["user", "ann"], ["password", "darling"]])[1] == ["password", MARK]


@pytest.mark.parametrize(
    "code",
    [
        "secret = keypair[:32]",
        "private_key = ed25519.Ed25519PrivateKey.from_private_bytes(seed)",
        "def sign(private_key: rsa.RSAPrivateKey, data: bytes):",
        "password: _PasswordType | None = None,",
        'hint: Literal["access_token", "refresh_token"]',
        "login(password=form.password, token=hashedToken)",
        'if token == "#comment":',
        "if password==confirmation:",
        "django-otp==1.5.0rc1",
        "password = hash(load(\n    path))",
        "token = tokens[find(name)]",
        'if kind == "password":\n    return True',
    ],
)
def test_source_code_is_kept(code):
    assert clean(code) == code


def test_a_name_that_splits_in_many_ways_finishes():
    """If each split were tried, this would run into the suite's timeout."""
    text = ("token = " + ".".join(["ABc" * 16] * 2) + "\n") * 20_000
    assert Capture(max_bytes=1 << 22).clean(text + "the end.").endswith("the end.")
