"""Random damage to messages, which must be refused or have one reading."""

import json
import os
import random

import msgspec

from sealtrail.adapter.schemas import Unclear
from sealtrail.mcp import wire

ROUNDS = 10 * int(os.environ.get("SEALTRAIL_TEST_EDITS", 300))
CALL = wire.encode(id=7, method=wire.CALL, params={"name": "pay", "arguments": {"n": 9.5}})
PIECES = [b"", *rb'[ ] { } " , : \ e999 NaN "id":1, "ID":1, \u0000'.split(), b"\r", b"\xff"]


def test_a_damaged_message_is_refused_or_read_as_another_parser_reads_it():
    chance, read, refused = random.Random(5), 0, 0
    for _ in range(ROUNDS):
        line = bytearray(chance.choice([CALL, b"[%b,%b]" % (CALL, CALL)]))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(line))
            line[at : at + chance.randrange(3)] = chance.choice(PIECES)
        for data in wire.split(bytes(line)):
            assert data.splitlines() == [data]
            wire.read(data)
            wire.answered_by(data)
            try:
                assert wire.read_strictly(data) == msgspec.json.decode(data), data
                read += 1
            except Unclear:
                assert "error" in json.loads(wire.error(wire.id_in(data), "refused"))
                refused += 1
    assert min(read, refused) > ROUNDS / 10
