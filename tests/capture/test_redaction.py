import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealtrail.capture import Capture, concealing
from sealtrail.capture.known import current_scanner
from sealtrail.capture.snapshot import Limits, Snapshot

clean = Capture().clean
MARK = "[REDACTED]"
RANDOM = "Zq8x3Lm9Tb2Vw7Rk4Yp6Hn1Cd5Gf0Js8Ue3A"

# Assembled here, so that secret scanners pass over this file.
KEYS = [
    *(p + RANDOM for p in ("sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "github_pat_")),
    *(p + RANDOM for p in ("xoxb-", "AIza", "hf_", "gsk_", "glpat-", "whsec_", "tvly-")),
    "AKIA" + RANDOM.upper()[:16],
    f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{RANDOM}",
    f"PRIVATE+KEY+example.com/log+1a2b3c4d+{RANDOM}+/x=",
    f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n{RANDOM}==\n-----END RSA PRIVATE KEY-----",
]

# The secret stands between « and ».
SECRETS = [
    "password=«hunter2»",
    "password=«:Hello(world)!»",
    'password="«, abc»"',
    "**Password:** «hunter2»",
    "**API key**: `«abc»`",
    "user[password]=«abc»&user%5Bname%5D=root",
    "/login?user=root&pass=«abc»&next=1",
    '{"password":\n  "«abc»"}',
    "{&quot;password&quot;: &quot;«abc»&quot;}",
    "password=«secret» user=root",
    "login failed (password=«hunter2»), retrying",
    "password=«a,b;c&d'e»",
    "DB_PASSWORD = «hunter2»",
    "secret = «my_secret»",
    "[db]\npassword = «correct.horse»\n",
    "login(user=root, password=«top_secret»)",
    "(password: «MySecret»)",
    "password: «AuthType»",
    "token: «MySecretToken»",
    "OPENAI_KEY=«abc»",
    "api_key_stripe=«abc»",
    "Incorrect API key provided: «abcd1234efgh»",
    "sent Bearer «secret-token» twice",
    "mysql -u root -p«hunter2» shop",
    "sshpass -p '«hunter2»' ssh example.com",
    "export OPENAI_API_KEY='«two words»'",
    "Password: «swordfish»",
    "user: root\npassword: «correct horse battery staple»\nport: 5432",
    "API key: «abc123» was refused",
    "token: «abc123» was refused",
    "password\t=\t«hunter2»",
    "my password is «hunter2» and it works",
    '{"user": "root", "apiKey": "«a \\" b»", "n": 1}',
    "- name: DB_PASSWORD\n  value: «abc123»\n- name: PORT\n  value: 5432",
    '{\n  "name": "DB_PASSWORD",\n  "value": "«abc»"\n}',
    "credentials=«{'user': 'a', 'phrase': '}b'}» were refused",
    "{'client_secret': b'«abc»', 'n': 1}",
    "Login(user='root', password='«hunter2»')",
    'password: str = "«hunter2»"',
    'password = """«a b»"""',
    'env["SECRET_KEY"] = "«abc»"',
    "'password' => '«abc»'",
    "[('X-Api-Key', '«abc»'), ('Accept', 'text/html')]",
    '{"name": "DB_PASSWORD", "value": "«abc»"}',
    "https://example.com/?a=1&access_token=«abc%20d»&page=2",
    f"https://example.com/?key=«{RANDOM}»&q=1",
    f"https://example.com/blob?sv=2024&sig=«{RANDOM}%3D»",
    "Server=db;Uid=sa;Pwd=«hunter2»;Database=shop",
    "postgresql://app:«p@ss:w0rd»@db.example.com:5432/shop",
    "postgresql://app:«ab/cd»@db.example.com/shop",
    "redis://:«hunter2»@localhost",
    "https://x-access-token:«abc»@example.com/repo.git",
    "Authorization: Bearer «abc»\nAccept: */*",
    "Cookie: «sid=abc; theme=dark»\nAccept: */*",
    "sent bearer «abc123def456» twice",
    "sent Basic «dXNlcjpodW50ZXIy» twice",
    "mysql --password «hunter2» --host db",
    "curl -s -u admin:«hunter2» https://example.com",
    "<user>root</user><password>«hunter2»</password>",
    "Grüße 密码 password=«pässwörd» 完",
    f"«-----BEGIN PRIVATE KEY-----\n{RANDOM}\nZq8»",
    *(f"first line\n«{key}» is the one" for key in KEYS),
]

ORDINARY = [
    "the password policy requires a token of good faith, and the secret is patience",
    "the bearer of bad news holds bearer certificates and has a basic understanding",
    "Bearer authentication is described below",
    "The secret: start early",
    "token: the smallest unit of text",
    "Password: must be at least 12 characters",
    "Your password is incorrect. The token is 256-bit.",
    "max_tokens=100 input_tokens: 5 token_count=3 key=value author: Twain",
    '{"max_tokens": 100, "key": "a", "password": null, "has_token": true}',
    "pip install sk-learn sk-learn-compatible-estimators",
    "task-0123456789abcdef0123456789abcdef and risk-assessment-2024-q3-final",
    "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
    "123e4567-e89b-12d3-a456-426614174000",
    "password = input()",
    'password = getpass("Password: ")',
    'api_key = os.environ["API_KEY"]',
    "token = self.token",
    "token = b64encode(login).decode()",
    "def jar() -> list[Cookie]:  # all of them",
    "token = make_token(user)",
    "def send(auth: AuthTypes | None, cookie: Cookie) -> None:",
    '__all__ = ["Auth", "Client", "Response"]',
    "Sets the 'Cookie:' header",
    "class Client:\n    auth: AuthType\n    credentials: Credentials\n    api_key: ApiKey\n",
    "def send(auth: requests.HTTPBasicAuth, token: Token):",
    "token = user.token",
    "Prior authorization: MRI of the knee\nAuthorization: pending",
    "Cookies: 12 dozen",
    "Thought: I need the password: I will ask for it",
    "mysql -u root -p shop && mkdir -pv out",
    "token = tokens[0]",
    "connect(user=user, password=password)",
    "Client(api_key=OPENAI_API_KEY)",
    "def login(password: str, token: Optional[str] = None):",
    "if token == expected: pass",
    "password: ${DB_PASSWORD}",
    "api_key=<your key>",
    'headers = {"Authorization": f"Bearer {token}"}',
    "SyntaxError: Unexpected token: foo",
    "cat: /etc/passwd: Permission denied",
    "PWD=/home/app",
    "https://example.com:8443/@docs?page_token=abc&key=name",
    "ssh://git@example.com:22/repo.git and mailto:help@example.com",
    "use the --password option, or --token-file path",
    "-----BEGIN PUBLIC KEY-----\nMFkwEwYHKoZIzj0CAQYIKoZI\n-----END PUBLIC KEY-----",
    "A key file starts with -----BEGIN PRIVATE KEY----- and is short.",
]


def split(case):
    before, rest = case.split("«")
    secret, after = rest.split("»")
    return before + secret + after, before + MARK + after


@pytest.mark.parametrize("case", SECRETS)
def test_only_the_secret_is_replaced(case):
    text, expected = split(case)
    assert clean(text) == expected
    assert clean({"a": [text.encode()]}) == {"a": [expected]}
    assert clean({"a": [text]}) == {"a": [expected]}
    assert clean({text: None}) == {expected: None}
    assert clean(expected) == expected


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert json.loads(Capture().body(text, b"")) == {"content": text}


@pytest.mark.parametrize("escape", [json.dumps, repr])
@pytest.mark.parametrize("times", [1, 2, 3, 4])
@pytest.mark.parametrize("secret", ["a\"b' c\\", 123456, {"user": "a", "phrase": ["}b"]}])
def test_escaped_documents_keep_their_shape(escape, times, secret):
    text, expected = {"password": secret, "n": "it's"}, {"password": MARK, "n": "it's"}
    for _ in range(times):
        text, expected = escape(text), escape(expected)
    assert clean(text) == expected


@pytest.mark.parametrize(
    "name",
    [
        *("password", "PASSWORD", "dbPassword", "password_confirmation", "password2", "passwd"),
        *("api_key", "apiKey", "X-API-Key", "APIKEY", "API Key", "api.key", "api_keys"),
        *("token", "accessToken", "refresh-token", "client_secret", "AWS_SECRET_ACCESS_KEY"),
        *("Authorization", "Set-Cookie", "private_key", "credentials", "basicAuth", "SecretString"),
        *("card_number", "creditCardNumber", "cvv", "ssn", "social_security_number"),
    ],
)
def test_secret_like_names_at_any_depth(name):
    for value in ("x", 1234, ["x"], {"y": "x"}):
        assert clean({"a": [{name: value, "b": 1}]}) == {"a": [{name: MARK, "b": 1}]}
    assert clean([[name.replace(" ", "-"), "x"]])[0][1] == MARK


def test_ordinary_names_and_empty_values_are_kept():
    names = "max_tokens input_tokens tokens key author token_count token_type password_policy"
    names += " secretary next_page_token cost_per_token public_key sort_key session_id passed"
    data = dict.fromkeys(names.split(), "x") | {"has_password": True, "token": None, "secret": ""}
    data["columns"] = ["password", "email"]
    assert json.loads(Capture().body(data, b"")) == {"content": data}


def test_names_beside_their_values():
    assert clean([(b"cookie", b"x"), ("Accept", "y")]) == [["cookie", MARK], ["Accept", "y"]]
    assert clean({"value": "x", "name": "DB_PASSWORD"}) == {"value": MARK, "name": "DB_PASSWORD"}
    assert clean(["psql", "--password", "x", "db"]) == ["psql", "--password", MARK, "db"]


def test_every_secret_in_a_line():
    line = "curl -s -u a:{0} x; curl -s -u b:{0} y; token={0}&secret={0}"
    assert clean(line.format("abc")) == line.format(MARK)


def test_secrets_as_keys_do_not_merge_their_values():
    assert clean({KEYS[0]: 1, KEYS[1]: 2}) == {MARK: 1, f"{MARK} (2)": 2}


def test_secret_inside_binary_data():
    stored = clean(b"\xff\x00" + KEYS[0].encode() + b"\xfe")
    assert base64.b64decode(stored.removeprefix("base64:")) == b"\xff\x00[REDACTED]\xfe"


@pytest.mark.parametrize("name", ["SHOP_TOKEN", "SEALTRAIL_KEY", "STRIPE_KEY", "PGPASSWORD"])
@pytest.mark.parametrize("value", ["plum-tree-42", 'qu"o\\te/ü 9', "line one\nline 2" * 900])
def test_variables_set_later_count(monkeypatch, name, value):
    capture = Capture()
    monkeypatch.setenv(name, "an-earlier-value-1")
    assert capture.clean([value]) == [value]
    monkeypatch.setenv(name, value)
    for spelling in (value, quote(value), json.dumps(value)[1:-1]):
        assert capture.clean([f"got {spelling}!"]) == [f"got {MARK}!"]


def test_concealed_inputs_count_only_inside_the_block():
    inputs = {
        "db": {"password": 'plum "tree'},
        "token": "Ethereum",
        "api_key": "x",
        "who": "anybody",
    }
    inputs["self"] = inputs
    texts = ['use plum "tree', "use plum%20%22tree", "Ethereum x anybody"]
    with concealing(inputs):
        assert clean(texts) == [f"use {MARK}", f"use {MARK}", texts[2]]
    assert clean(texts) == texts


def test_concealed_inputs_are_found_inside_lists_and_blocks_nest():
    inputs = {"logins": [{"user": "plum-user", "password": "plum-1"}], "api_keys": ["plum-2"]}
    inputs["logins"].append(inputs["logins"])
    text = "plum-user plum-1 plum-2 plum-3"
    with concealing(inputs):
        with concealing({"password": "plum-3"}), concealing({}):
            assert clean(text) == f"plum-user {MARK} {MARK} {MARK}"
        assert clean(text) == f"plum-user {MARK} {MARK} plum-3"


def test_a_variable_set_inside_a_concealing_block_counts(monkeypatch):
    with concealing({"password": "plum-1"}):
        assert clean("plum-1 plum-2") == f"{MARK} plum-2"
        monkeypatch.setenv("SHOP_TOKEN", "plum-2")
        assert clean("plum-1 plum-2") == f"{MARK} {MARK}"


def test_trivial_variables_and_paths_do_not_count(monkeypatch, tmp_path):
    values = ["true", "1", "", "disabled", "postgres", str(tmp_path)]
    for index, value in enumerate(values):
        monkeypatch.setenv(f"V{index}_PASSWORD", value)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "sometimes-1")
    assert clean([*values, "sometimes-1"]) == [*values, "sometimes-1"]


@pytest.mark.parametrize("secret", [*KEYS, f"https://app:{RANDOM}@example.com", RANDOM])
def test_a_cut_never_shows_part_of_a_secret(monkeypatch, secret):
    if secret == RANDOM:
        monkeypatch.setenv("SHOP_TOKEN", RANDOM)
    text = "." * 100 + secret + "!" * 400
    for size in range(100, 320):
        assert "zq8" not in clean(text, max_bytes=size).lower()


@pytest.mark.parametrize(
    "unit",
    [
        *("password=", "token: a ", 'token="', "token=[", "token=f(", "\\", "token\\", "sk-", "-"),
        *("://a:", "eyJaaaaaaaaa", "curl ", "<token>", "bearer ", "curl -u a:b ", "--token "),
        *("mysql ", "mysql -pa ", "auth: Aa"),
        *("-----BEGIN PRIVATE KEY-----", "-----BEGIN PRIVATE KEY----- a ", '"token":null'),
    ],
)
def test_repetitive_text_finishes(unit):
    """At this size, quadratic work would run into the suite's timeout."""
    text = "token=1 " + unit * (250_000 // len(unit))
    assert clean(text).startswith(f"token={MARK} ")


PIECES = [
    *("password", "Token", "api key", "auth", "cookie", "--secret", "Bearer ", "Basic ", "name"),
    *("=", ":", " ", "\t", "\n", '"', "'", "\\", ",", "[", "]", "(", "{", "}", "&", "@", "\x01"),
    *("://", "/", "abc123", "dXNlcjpodW50ZXIy", "é", "value", " is ", "<token>", "</", MARK),
    *("curl ", "-u ", "PRIVATE+KEY+", "+1a2b3c4d+", KEYS[0], KEYS[-1], KEYS[-3], KEYS[-4]),
]
texts = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
documents = st.recursive(
    texts | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=500)
@given(documents)
def test_the_quick_scan_misses_nothing_and_redaction_is_idempotent(document):
    cleaned = clean(document)
    assert cleaned == Snapshot(current_scanner()).take(document, Limits(1 << 18, 64))
    assert clean(cleaned) == cleaned
