"""The short cuts of matching find all that a plain reading would."""

import random
import re

from sealtrail.capture.rules.matching import Rule, any_of, near


def test_a_rule_applies_if_its_signs_and_its_trigger_match():
    applying = any_of([Rule("plain"), Rule(r"user:\w{8,}@", signs=("user:", "@"))])
    assert applying(b"plain user:abcdefgh@") == [0, 1]
    assert applying(b"user:abcdefgh@") == [1]
    assert applying(b"plain user:abc@") == [0]
    assert applying(b"user:abc@") is None
    assert applying(b"nothing") is None


def test_near_finds_each_match_once_however_they_are_spread():
    source, pattern = random.Random(0), re.compile(rb"key=\d+")
    for _ in range(200):
        gaps = source.choices([0, 1, 15, 120, 127, 128, 129, 600], k=source.randrange(40))
        text = b"".join(b"." * gap + b"KEY=%d" % source.randrange(10**9) for gap in gaps)
        found = [match.span() for match in near("KEY=", pattern, text)]
        assert found == [match.span() for match in pattern.finditer(text.lower())]
