"""Verifies a trail from docs/format.md alone: python independent_verifier.py TRAIL VKEY"""

import json
import sqlite3
import sys
from base64 import b64decode, b64encode
from hashlib import sha256

from nacl.signing import VerifyKey


def digest(data):
    return sha256(data).digest()


def sized(tags, number):
    width, tag = next((w, t) for w, t in zip((1, 2, 4, 8), tags, strict=False) if number < 256**w)
    return bytes([tag]) + number.to_bytes(width, "big")


def pack(value):
    if isinstance(value, int):
        return bytes([value % 256]) if -32 <= value <= 127 else sized(b"\xcc\xcd\xce\xcf", value)
    if isinstance(value, bytes):
        return sized(b"\xc4", len(value)) + value
    data = value.encode()
    return (
        bytes([0xA0 + len(data)]) if len(data) < 32 else sized(b"\xd9\xda\xdb", len(data))
    ) + data


def root(leaves):
    if len(leaves) < 2:
        return leaves[0] if leaves else digest(b"")
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return digest(b"\x01" + root(leaves[:split]) + root(leaves[split:]))


def signed_lines(note, vkey):
    name, key_id, key = vkey.split("+", 2)
    key = b64decode(key)
    assert digest(name.encode() + b"\n" + key)[:4].hex() == key_id
    text, signatures = note.rsplit("\n\n", 1)
    for line in signatures.splitlines():
        dash, signer, signature = line.split(" ")
        if (dash, signer, b64decode(signature)[:4].hex()) == ("—", name, key_id):
            VerifyKey(key[1:]).verify(f"{text}\n".encode(), b64decode(signature)[4:])
            return text.split("\n")
    raise AssertionError("not signed by that key")


def verify(path, trusted):
    trail = sqlite3.connect(path)
    [(signer, note)] = trail.execute("SELECT signer, note FROM head")
    _, size, signed_root, extension = signed_lines(note, signer)
    version, state_root = extension.split(" ")
    assert version in ("sealtrail/1", "sealtrail/2")

    rows = trail.execute("SELECT * FROM records ORDER BY idx").fetchall()
    assert [row[0] for row in rows] == list(range(int(size)))
    erased = set()
    for row in rows:
        assert row[14] == digest(b"\x00\x9e" + b"".join(map(pack, row[:14])))
        if row[15] or row[16]:
            assert (len(row[15]), digest(row[15] + row[16])) == (16, row[13])
        if row[2] == "erasure":
            for first, last in json.loads(row[12])["ranges"]:
                erased.update(range(first, last + 1))
    assert erased == {row[0] for row in rows if row[13] and not row[16]}

    leaves = [row[14] for row in rows]
    assert root(leaves) == b64decode(signed_root)
    assert dict(trail.execute("SELECT id, hash FROM tree")) == {
        (2 * p + 1) * 2**level - 1: root(leaves[p * 2**level : (p + 1) * 2**level])
        for level in range(6, 64)
        for p in range(len(leaves) // 2**level)
    }

    state = dict(trail.execute("SELECT path, node FROM state"))
    unchecked = [("", b64decode(state_root).hex())]
    for at, expected in unchecked:
        node = state.pop(at)
        assert digest(node).hex() == expected
        unchecked += [(at + label, h) for label, h in json.loads(node).get("children", {}).items()]
    assert not state

    key, vouched = signer, signer == trusted
    unbroken = True
    for row in reversed([row for row in rows if row[2] in ("key.rotate", "key.lost")]):
        change = json.loads(row[12])["note"]
        title, old, new, index, before = signed_lines(change, key)
        assert (new, int(index), before) == (
            key,
            row[0],
            b64encode(root(leaves[: row[0]])).decode(),
        )
        unbroken = unbroken and title == "sealtrail key rotated" and signed_lines(change, old)
        key, vouched = old, vouched or (unbroken and old == trusted)
    assert vouched
    return len(rows)


if __name__ == "__main__":
    print(verify(*sys.argv[1:]), "sealtrail" in sys.modules)
