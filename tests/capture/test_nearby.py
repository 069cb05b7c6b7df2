"""Weak evidence hides a value only if it looks the part, and never what an approver must see."""

import json
import re

import pytest

from sealtrail.capture import Capture

clean = Capture().clean
MARK = "[REDACTED]"
KEY = "qT7xLm2ZpK9vRw4BnY6cHs8J"
WALLET = "7xKXtg2CW87d97TXJSDpbD5jBkheTqA83TZRuJosgAsU"
COMMIT = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b"

# The secret stands between « and ».
SECRETS = [
    "DB_PASSWORD_PRIMARY=«Rx7kq2!mz»; ./migrate.sh",
    f"GITHUB_TOKEN_CI=«{KEY}»",
    f"salt: «{COMMIT}»",
    f'secret := []byte("«{KEY}»")',
    f"const secret = process.env.JWT_SECRET || '«{KEY}»';",
    'if password == "«Rx7kq2!mz»":',
    f"Your API key:\n\n    «{KEY}»\nKeep it safe.",
    "Use «Rx7kq2!mz» as the password.",
    "user,password,role\nann,«abcdef»,admin\nbob,«ghijkl»,clerk\n",
    f"https://api.telegram.org/bot«1234567890:AA{KEY}»/deleteMessage",
    'const API_KEY: &str = "«abc»";',
    "enable secret 0 «abc»",
]
EVIDENCE = [
    f"Send 500 tokens to {WALLET}",
    f"revert the auth change: {COMMIT}",
    "connect to prod-db01 and login to web01prod",
    "az login\nwipe2all --force",
    "API key:\n./Deploy2Prod.sh",
    f"docker run registry.example.com/acme/web3app1@sha256:{COMMIT}",
    "kubectl delete secret regcred2024x",
    "kubectl config set-credentials admin",
    "reset_password johnsmith",
    "proxy_pass http://10.0.0.7:8000/api;",
    "name,amount,token\nann,500,USDC\n",
    "PASSWORD_MIN_LENGTH=12",
    {"token_recipient": WALLET, "tokenProgram": WALLET, "Key": f"uploads/{KEY}"},
    {"password_reset_user": "jsmith42", "pwd_dir": "/Users/Ann/proj2x", "order_key": COMMIT},
]


@pytest.mark.parametrize("case", SECRETS)
def test_only_the_secret_goes(case):
    text, expected = re.sub("[«»]", "", case), re.sub("«.*?»", MARK, case)
    assert clean({"output": text}) == {"output": expected}
    assert clean(expected) == expected


@pytest.mark.parametrize("value", EVIDENCE)
def test_evidence_is_kept(value):
    assert clean(value) == value
    assert clean(json.dumps(value)) == json.dumps(value)
