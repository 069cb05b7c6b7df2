"""How many secrets redaction catches and how many harmless values it keeps, and what it costs.

    python -m benchmarks.redaction [--held-out | --misses]

The corpus is model-labelled. Its templates are in `redaction_corpus`, and a seeded generator fills
them in. The rules were tuned on all but those in `held_out`. Never tune on those: their figure
would no longer be one for unseen input, so `--misses` does not list them.
"""

# ruff: noqa: RUF001, RUF003

import argparse
import base64
import json
import os
import random
import re
import string
import tempfile
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from benchmarks.workload import CORPUS
from sealtrail import Capture, Trail

ALNUM = string.ascii_letters + string.digits
SAMPLES = 10  # of each template
TEMPLATES = Path(__file__).with_name("redaction_corpus")
FRAGMENT = 6  # A secret is missed if so many of its characters in a row are left.
HOSTILE_BYTES = 256_000
# Each ‹kind› is filled in afresh at every repeat.
HOSTILE = [
    *("token: ", "password=", "password=a ", "password=a1b2c3\n", "token: a b ", 'token="'),
    *("token=[", "auth:{id:1,", "--token ", "--token a ", "password is ", "key=", "\\", "sk-"),
    *("://a:b@", "bearer a1b2c3 ", "curl ", "curl -u a:b ", "mysql -pa\n", "<token>", "\x1b[0m"),
    *("password: |\n", "kind: Secret\ndata:\n a: b\n", "4111111111111111 ", "name=token value=a "),
    "-----BEGIN " + "PRIVATE KEY-----\n",
    "token: " + "ABc" * 16 + "\n",  # A name that could split into words in many ways.
    *("token: ab cd ", "--token ab "),  # Unlike `a`, these must be judged one by one.
    *("password=‹pw›\n", '"api_key": "‹token›", ', "--token ‹token› ", "://app:‹alnum›@db "),
    *("Bearer ‹token› ", "mysql -p‹alnum›\n", "‹card› ", "‹github› ", "‹alnum›_token: ‹pw› a\n"),
]
HOSTILE_IF_PERSONAL = [
    *("+1 415 555 2671 ", "+49 30 12 34 56 78 90 ", "a@b.co ", "1.2.3.4 ", "DE89 "),
    *("+1 ‹digits› ", "‹alnum›@example.com ", "‹pin›@b.co ", "‹ip› "),
]


def text_of(source, alphabet, size):
    return "".join(source.choices(alphabet, k=size))


def b64(data):
    return base64.b64encode(data).decode()


def password(source, symbols="!#%*+-._@^"):
    """As a person makes one up, or as a password manager does."""
    word = text_of(source, "bcdfgklmnprstvz", 4)
    word = "".join(letter + source.choice("aeiou") for letter in word)
    return source.choice(
        [
            f"{word.title()}{source.randrange(10, 9999)}{source.choice(symbols)}",
            f"{word}{source.randrange(100)}",
            word,
            text_of(source, ALNUM, 16),
            text_of(source, ALNUM, 2) + text_of(source, ALNUM + symbols, 16) + source.choice(ALNUM),
        ]
    )


def card(source, prefix, size):
    digits = prefix + text_of(source, string.digits, size - len(prefix) - 1)
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[::-2])
    return digits + str(-(sum(doubled) + sum(map(int, digits[-2::-2]))) % 10)


def grouped(source, separator):
    return separator.join(re.findall("....", card(source, source.choice(["4", "53", "6011"]), 16)))


MAKERS = {
    "pw": password,
    "quoted": lambda s: password(s, "!#$%&()*+,-./:;<=>?@[]^_{|}~ "),
    "alnum": lambda s: password(s, "_"),
    "words": lambda s: " ".join(text_of(s, string.ascii_lowercase, 6) for _ in range(12)),
    "pin": lambda s: text_of(s, string.digits, 6),
    "token": lambda s: text_of(s, ALNUM, s.choice([24, 32, 40])),
    "hex": lambda s: s.randbytes(16).hex(),
    "b64": lambda s: b64(s.randbytes(32)),
    "login": lambda s: b64(f"app:{password(s)}".encode()),
    "bcrypt": lambda s: "$2b$12$" + text_of(s, ALNUM + "./", 53),
    "jwt": lambda s: ".".join(f"{start}{text_of(s, ALNUM, 30)}" for start in ("eyJ", "eyJ", "")),
    "openai": lambda s: "sk-proj-" + text_of(s, ALNUM + "_-", 100),
    "github": lambda s: "ghp_" + text_of(s, ALNUM, 36),
    "aws": lambda s: "AKIA" + text_of(s, string.ascii_uppercase + "234567", 16),
    "stripe": lambda s: "sk_live_" + text_of(s, ALNUM, 24),
    "google": lambda s: "AIza" + text_of(s, ALNUM + "_-", 35),
    "slack": lambda s: f"xoxb-{s.randrange(10**11)}-{s.randrange(10**12)}-{text_of(s, ALNUM, 24)}",
    "card": lambda s: grouped(s, ""),
    "card_groups": lambda s: grouped(s, " "),
    "card_dashes": lambda s: grouped(s, "-"),
    "amex": lambda s: card(s, "37", 15),
    "digits": lambda s: text_of(s, string.digits, 10),
    "ip": lambda s: ".".join(str(s.randrange(1, 127)) for _ in range(4)),
    "uuid": lambda s: str(uuid.UUID(bytes=s.randbytes(16), version=4)),
    "sha1": lambda s: s.randbytes(20).hex(),
    "sha256": lambda s: s.randbytes(32).hex(),
    "blob": lambda s: b64(s.randbytes(6000)),
}


class Sample(NamedTuple):
    template: str
    value: object
    made: list[str]
    """What the generator filled in."""


def sample(template, source):
    made, is_data = [], template.startswith(("data {", "data ["))

    def fill(found):
        kind, _, prefix = found[1].partition(":")
        if kind == "pem":
            made.extend(lines := [b64(source.randbytes(size)) for size in (48, 48, 48, 20)])
            lines = ["-----BEGIN " + "PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"]
            text = "\n".join(prefix + line for line in lines)
        else:
            made.append(text := MAKERS[kind](source))
        return json.dumps(text)[1:-1] if is_data else text

    text = re.sub("‹(.*?)›", fill, template).replace("⏎", "\n").replace("␛", "\x1b")
    return Sample(template, json.loads(text[5:]) if is_data else text, made)


def templates(file):
    lines = file.read_text(encoding="utf-8").splitlines()
    return dict.fromkeys(line for line in lines if line.strip() and line[0] != "#")


def samples(name, held_out):
    chosen = tuned_on = templates(TEMPLATES / f"{name}.txt")
    if held_out:
        chosen = [t for t in templates(TEMPLATES / "held_out" / f"{name}.txt") if t not in tuned_on]
    for template in chosen:
        source = random.Random(template)
        yield from (sample(template, source) for _ in range(SAMPLES))


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, indent=1)


def is_caught(one, stored):
    text, around = as_text(stored), one.template
    pieces = (s[at : at + FRAGMENT] for s in one.made for at in range(len(s) - FRAGMENT + 1))
    return not any(piece in text and piece not in around for piece in pieces)


def keeps_the_rest(one, stored):
    """Whether every word around the secrets is still there."""
    words = re.findall(r"[A-Za-z]{3,}", re.sub("‹.*?›|^data ", " ", one.template))
    return all(word in as_text(stored) for word in words)


def detect_secrets_flags(values):
    """Whether it reports anything in each value, which is more lenient than removing all of it."""
    from detect_secrets.core.scan import scan_file
    from detect_secrets.settings import default_settings

    with tempfile.TemporaryDirectory() as folder, default_settings() as settings:
        # That filter would send what it finds to each provider, to see whether it is live.
        settings.disable_filters(
            "detect_secrets.filters.common.is_ignored_due_to_verification_policies"
        )
        file = Path(folder, "sample.txt")
        for value in values:
            file.write_text(as_text(value), encoding="utf-8")
            yield any(True for _ in scan_file(str(file)))


def share(results):
    results = list(results)
    return f"{sum(results) / len(results):.1%}"


def accuracy(held_out, show_misses):
    clean = Capture().clean
    secrets, harmless = (list(samples(name, held_out)) for name in ("secrets", "harmless"))
    rows = {
        "secrets caught": [(one, is_caught(one, clean(one.value))) for one in secrets],
        "harmless values kept": [(one, clean(one.value) == one.value) for one in harmless],
        "words around a secret kept": [
            (one, keeps_the_rest(one, clean(one.value))) for one in secrets
        ],
    }
    theirs = [
        share(detect_secrets_flags(one.value for one in secrets)),
        share(not flag for flag in detect_secrets_flags(one.value for one in harmless)),
        "",
    ]
    part = "held out" if held_out else "tuned on"
    print(f"| {part} | templates | sealtrail | detect-secrets |")
    print("|---|--:|--:|--:|")
    for (name, results), peer in zip(rows.items(), theirs, strict=True):
        print(f"| {name} | {len(results) // SAMPLES} | {share(ok for _, ok in results)} | {peer} |")
    for name, results in rows.items() if show_misses and not held_out else ():
        for one in {one.template: one for one, ok in results if not ok}.values():
            print(f"not {name}: {one.value!r:.200} -> {clean(one.value)!r:.200}")


def repeated(unit):
    source, parts, size = random.Random(unit), [], 0
    while size < HOSTILE_BYTES:
        parts.append(sample(unit, source).value)
        size += len(json.dumps(parts[-1])) - 2
    return "".join(parts[:-1])


def structured():
    """256 KB of rows, with no secret, one secret, and a secret in each."""
    source = random.Random(0)
    rows = [{"id": n, "tags": ["new", "paid"], "note": password(source)} for n in range(4400)]
    logins = [{"id": n, "user": f"user{n}", "password": password(source)} for n in range(4400)]
    return {
        "rows with no secret": {"rows": rows},
        "rows with one secret": {"rows": [*rows[:2000], logins[0], *rows[2001:]]},
        "rows with a secret each": {"rows": logins},
    }


def cost(path, contents, capture):
    """CPU time to log 256 KB of each content, against as much plain text.

    The first time includes compiling patterns, and making the states of their automata.
    """
    with Trail(path, capture) as trail:

        def seconds(text):
            began = time.process_time()
            trail.log("note", text)
            return time.process_time() - began

        plain = sorted(seconds(CORPUS[:HOSTILE_BYTES]) for _ in range(9))[4]
        costs = {name: [seconds(content) for _ in range(3)] for name, content in contents.items()}
    print(f"\n| 256 KB of, personal={capture.personal} | CPU ms | times plain | first time, ms |")
    print(f"|---|--:|--:|--:|\n| plain | {plain * 1e3:.1f} | 1 | |")
    for name, spent in sorted(costs.items(), key=lambda pair: -min(pair[1])):
        print(
            f"| {name} | {min(spent) * 1e3:.1f} | {min(spent) / plain:.0f} | {spent[0] * 1e3:.0f} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--held-out", action="store_true", help="measure the held-out part")
    parser.add_argument("--misses", action="store_true", help="list what went wrong")
    options = parser.parse_args()
    if options.held_out and not (TEMPLATES / "held_out").is_dir():
        parser.error(f"put secrets.txt and harmless.txt in {TEMPLATES / 'held_out'}")
    accuracy(options.held_out, options.misses)
    with tempfile.TemporaryDirectory() as home:
        os.environ["SEALTRAIL_HOME"] = home
        texts = {f"`{unit!r}`": repeated(unit) for unit in HOSTILE}
        cost(Path(home, "audit.db"), texts | structured(), Capture())
        texts = {f"`{unit!r}`": repeated(unit) for unit in HOSTILE_IF_PERSONAL}
        cost(Path(home, "personal.db"), texts, Capture(personal=True))
