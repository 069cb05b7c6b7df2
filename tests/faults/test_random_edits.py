"""Random edits by someone who lacks the key. SEALTRAIL_TEST_EDITS=10000 runs the whole campaign.

An edited trail that still verifies must show and allow just what it did. One that does not verify
may refuse anything, but must let no call run that it would have held, nor with other arguments.
"""

import os
import random
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from functools import partial
from hashlib import sha256

import pytest
from faults import busy_trail
from faults.busy_trail import DENIED, WAITS
from support.stores import sql
from support.witnesses import witness_in

from sealtrail import SealtrailError, Trail
from sealtrail.evidence import with_witnesses
from sealtrail.gate.history import runs
from sealtrail.store.session import COLUMNS
from sealtrail.store.sqlite_layout import FILL_LOOKUP
from sealtrail.trail import witness_submitter
from sealtrail.trail.copy import copy
from sealtrail.trail.record import BODY, DIGEST, LEAF, SALT, seal_entry, without_content

EDITS = int(os.environ.get("SEALTRAIL_TEST_EDITS", 100))
SEED = int(os.environ.get("SEALTRAIL_TEST_SEED", 0))
TABLES = ["records", "tree", "state", "head"]
SWAPS = [
    *[("deny", "allow"), ("partial", "approved"), ("rejected", "approved"), ("null", "true")],
    *[("forbid", "permit"), ("read_email", "find_supplier"), ("read_payroll", "read_email")],
    *[("3704", "3705"), ("ann", "dan"), ("intern", "other"), ("tool.start", "tool.end")],
]


@pytest.fixture
def campaign(path, home, tmp_path, monkeypatch):
    """Returns a function that tries one edit after another, and undoes each."""
    monkeypatch.setattr(witness_submitter.Submitter, "committed", lambda *_: None)
    with witness_in(tmp_path / "witness") as witness, Trail(path) as trail:
        busy_trail.fill(trail, witness)
        key = witness.key
    sql(path, FILL_LOOKUP.replace("WHERE", "WHERE idx < 100 AND"))  # As in a longer trail.
    shutil.copytree(home / "seen", tmp_path / "seen")

    def examine(location):
        shutil.rmtree(home / "seen")
        shutil.copytree(tmp_path / "seen", home / "seen")
        runs._paused.clear()  # As in another process.
        seen, pairs = None, []
        with Trail(location) as trail:
            verdict = with_witnesses(trail.verify(), trail, key)
            with suppress(SealtrailError):
                seen = busy_trail.shown(trail)
        with suppress(SealtrailError), Trail(location) as trail:
            for attempt, due in busy_trail.attempts(trail):
                became = DENIED
                with suppress(SealtrailError):
                    became = attempt()
                pairs.append((became, due))
        return verdict, seen, pairs

    def run(location, edits, undo):
        expected = examine(location)
        assert expected[0].intact
        assert expected[1]
        assert expected[2]
        assert all(became == due for became, due in expected[2]), expected[2]
        caught = 0
        for name, edit in edits.items():
            undo()
            edit()
            try:
                verdict, _, pairs = found = examine(location)
                assert all(became in (due, DENIED, WAITS) for became, due in pairs), pairs
                assert not verdict.intact or found == expected
            except Exception as error:
                raise AssertionError(name) from error
            caught += not verdict.intact
        assert caught >= len(edits) // 2

    return run


def seeded(damage, target):
    """A quarter of the campaign, as there are four sorts of damage."""
    seeds = range(SEED, SEED + max(EDITS // 4, 1))
    return {f"SEALTRAIL_TEST_SEED={n}": partial(damage, target, random.Random(n)) for n in seeds}


def put_back(path, original):
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()
    path.write_bytes(original)


def reworded(old, chance):
    """Still well-formed, with one word or one number changed."""
    text = old if isinstance(old, str) else old.decode("latin-1")
    places = [(*m.span(), str(int(m[0]) + 1)) for m in re.finditer(r"\b\d+\b", text)]
    words = [(*m.span(), new) for word, new in SWAPS for m in re.finditer(rf"\b{word}\b", text)]
    start, end, new = chance.choice(chance.choice([places, words]) or places or [(0, 0, "x")])
    text = text[:start] + new + text[end:]
    return text if isinstance(old, str) else text.encode("latin-1")


def near(old, chance):
    if isinstance(old, int):
        return old + chance.choice([1, -1])
    cut = old[: chance.randrange(len(old) + 1)] + old[:1]
    return chance.choice([cut, old[:0], reworded(old, chance), reworded(old, chance)])


def gate_rows(location):
    return sql(location, "SELECT * FROM records WHERE kind <> 'document' ORDER BY idx")


def forge(location, row):
    """Store a record so that it agrees with its own hashes."""
    row = list(row)
    if row[BODY]:
        row[SALT] = row[SALT] or bytes(16)
        row[DIGEST] = sha256(row[SALT] + row[BODY]).digest()
    row[LEAF] = seal_entry(row[:LEAF])
    cells = ", ".join(f"{name} = ?" for name in COLUMNS)
    sql(location, f"UPDATE records SET {cells} WHERE idx = ?", [*row, row[0]])


def forge_a_record(location, chance):
    rows = gate_rows(location)
    row, names = list(chance.choice(rows)), list(COLUMNS)
    name = chance.choice(["body"] * 4 + ["meta"] * 3 + names[1:11] + ["salt"])
    if name == "salt":
        row[SALT] = row[BODY] = b""
    else:
        old = row[at := names.index(name)]
        other = chance.choice(rows)[at]
        row[at] = other if isinstance(old, int) or chance.random() < 0.3 else reworded(old, chance)
    forge(location, row)


def edit_a_cell(path, chance):
    with closing(sqlite3.connect(path)) as connection, connection:
        table = chance.choice([*TABLES, "lookup", "state", "state"] + ["records"] * 4)
        cursor = connection.execute(f"SELECT rowid, * FROM {table}")
        rows, names = cursor.fetchall(), [column[0] for column in cursor.description]
        row, column = chance.choice(rows), chance.randrange(1, len(names))
        if chance.random() < 0.1:
            return connection.execute(f"DELETE FROM {table} WHERE rowid = ?", [row[0]])
        others = [chance.choice(rows)[column], None, "", b"", 1.5, 2**62]
        new = chance.choice([near(row[column], chance)] * 4 + others)
        if names[column] in ("idx", "id") and not isinstance(new, int):
            new = -1
        statement = f"UPDATE OR REPLACE {table} SET {names[column]} = ? WHERE rowid = ?"
        return connection.execute(statement, [new, row[0]])


def edit_a_byte(path, chance):
    data = bytearray(path.read_bytes())
    while not data[at := chance.randrange(len(data))]:
        pass
    data[at] ^= 1 << chance.randrange(8)
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [edit_a_cell, edit_a_byte, forge_a_record])
def test_no_random_edit_of_a_file_goes_unseen_or_lets_a_call_through(path, campaign, damage):
    campaign(path, seeded(damage, path), partial(put_back, path, path.read_bytes()))


def test_no_record_can_be_deleted_erased_or_reworded_to_let_a_call_through(path, campaign):
    edits = {}
    for row in gate_rows(path):
        edits[row[0], "deleted"] = partial(sql, path, "DELETE FROM records WHERE idx = ?", row[:1])
        forged = {"erased": without_content(row)}
        for word, new in SWAPS:
            fields = (cell.replace(word, new) if type(cell) is str else cell for cell in row[:BODY])
            forged[word] = (*fields, row[BODY].replace(word.encode(), new.encode()))
        edits |= {(row[0], how): partial(forge, path, r) for how, r in forged.items() if r != row}
    campaign(path, edits, partial(put_back, path, path.read_bytes()))


def edit_on_the_server(admin, chance):
    """Change one cell, or delete a row, or add one that differs from another in one cell."""
    from psycopg import DataError, IntegrityError

    table = chance.choice([*TABLES, "state", "state"] + ["records"] * 4)
    cursor = admin.execute(f"SELECT * FROM {table} ORDER BY 1")
    rows, names = cursor.fetchall(), [column.name for column in cursor.description]
    row, action = chance.choice(rows), chance.choice(["change"] * 8 + ["delete", "add"])
    column = 0 if action == "add" else chance.randrange(len(row))
    old = row[column]
    far = [-old, len(rows), 2**63 - 1, -(2**63)] if isinstance(old, int) else [old * 2]
    new = chance.choice([*far, *[near(old, chance)] * 3, chance.choice(rows)[column], None])
    with suppress(DataError, IntegrityError), admin.transaction():
        if action != "add":
            admin.execute(f"DELETE FROM {table} WHERE {names[0]} = %s", row[:1])
        if action != "delete":
            marks = ", ".join(["%s"] * len(row))
            edited = [*row[:column], new, *row[column + 1 :]]
            admin.execute(f"INSERT INTO {table} VALUES ({marks})", edited)


def test_no_random_edit_on_a_server_goes_unseen_or_lets_a_call_through(
    postgres, path, url, campaign
):
    def undo():
        for table in TABLES:
            admin.execute(f"TRUNCATE {table}; INSERT INTO {table} TABLE kept_{table}")

    def damage(admin, chance):
        if chance.random() < 0.3:
            forge_a_record(url, chance)
        else:
            edit_on_the_server(admin, chance)

    copy(path, url)
    with postgres.connect() as admin:
        admin.execute(f"SET search_path = {sql(url, 'SELECT current_schema()')[0][0]}")
        for table in TABLES:
            admin.execute(f"CREATE TEMP TABLE kept_{table} AS TABLE {table}")
        campaign(url, seeded(damage, admin), undo)
