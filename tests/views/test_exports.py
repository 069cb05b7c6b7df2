import csv
import io
import json
import os
import random
import stat
import tracemalloc

import pytest
from markdown_it import MarkdownIt
from support.sample import HOSTILE, log_oddities, tamper, write_sample

from sealtrail import Trail
from sealtrail.cli.destination import writing_to
from sealtrail.errors import BadInput
from sealtrail.text import visible
from sealtrail.trail.record import LEAF, seal_entry
from sealtrail.views import FORMATS, Selection, VerifiedReading, export
from sealtrail.views.exports import write_export

EVERYTHING, STEPS = Selection(), Selection("step")


def exported(trail, format, selection=EVERYTHING):
    file = io.BytesIO()
    verdict = export(trail, file, format, selection).verdict
    return file.getvalue().decode(), verdict


def csv_rows(text):
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:], newline="")))


def test_every_format_holds_the_chosen_records(trail, location):
    write_sample(location, pace=0)
    for selection in (EVERYTHING, STEPS, Selection(text="REFUND", start=20), Selection("none")):
        wanted = [{**r.to_dict(), "integrity": "intact"} for r in selection.read(trail)]
        texts = {format: exported(trail, format, selection)[0] for format in FORMATS}
        document = json.loads(texts["json"])
        assert (document["records"], document["count"]) == (wanted, len(wanted))
        assert document["integrity"]["checkpoint"] == str(trail.checkpoint())
        assert list(map(json.loads, texts["jsonl"].splitlines())) == wanted
        rows = csv_rows(texts["csv"])
        assert [int(row["index"]) for row in rows] == [each["index"] for each in wanted]
        assert [json.loads(row["meta"] or "{}") for row in rows] == [r["meta"] for r in wanted]
        assert texts["md"].count("\n| ") == len(wanted) + 1
        for text in texts.values():
            shown = text.removeprefix("\ufeff").replace("\r\n", "\n")
            assert visible(shown, keep_lines=True) == shown


@pytest.mark.parametrize(
    ("content", "cell"),
    [
        *(
            (text, f"'{text}")
            for text in ("=1+1", "+1", "-A1", "@SUM(1)", "  =1", "\t1", "\uff1d1")
        ),
        *((text, f"'{text}") for text in ("1234567890123456", "12345678e1234567", "007")),
        ("a;=1+1\n@x", "a;'=1+1\n'@x"),
        ('Zoë said "no", twice\r\n- a list', 'Zoë said "no", twice\n- a list'),
        (-5, "-5"),
        ({"é": [1]}, '{"é": [1]}'),
    ],
)
def test_a_spreadsheet_reads_each_cell_as_it_is(path, content, cell):
    with Trail(path) as trail:
        trail.log("note", content)
        assert csv_rows(exported(trail, "csv")[0])[0]["content"] == cell


def test_json_in_a_cell_escapes_only_what_is_unseen(path):
    content = {"返金": "承認\u3000\xa0\x7f\U000e0041 \\x41 \\\xa0 \\U0001f642"}
    with Trail(path) as trail:
        trail.log("note", content)
        cell = csv_rows(exported(trail, "csv")[0])[0]["content"]
    assert (json.loads(cell), visible(cell)) == (content, cell)
    assert "承認" in cell


def test_a_cell_too_long_for_a_spreadsheet_says_that_it_was_cut(path):
    with Trail(path) as trail:
        trail.log("note", "🙂" * 20_000)
        cell = csv_rows(exported(trail, "csv")[0])[0]["content"]
    assert len(cell.encode("utf-16-le")) // 2 < 32_767
    assert "cut from 20,000 characters" in cell


def test_markdown_renders_what_agents_wrote_as_text(path):
    texts = [*HOSTILE.values(), "a\\|b", "*a* _b_ ~~c~~ &amp; <https://example.com> a_b \\"]
    with Trail(path) as trail:
        for text in texts:
            trail.log("note", text, name=text)
        tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(exported(trail, "md")[0])
    cells = [tokens[n + 1].children for n, token in enumerate(tokens) if token.type == "td_open"]
    parts = [part for cell in cells for part in cell]
    assert {part.content for part in parts if part.type != "text"} == {"<br>"}
    read = ["".join(part.content for part in cell).replace("<br>", "\n") for cell in cells[7::9]]
    assert read == [visible(text, keep_lines=True) for text in texts]


@pytest.mark.parametrize("capture", ["full", "metadata"])
def test_whatever_users_log_is_exported(path, capture):
    with Trail(path, capture) as trail:
        trail.erase(run=log_oddities(trail, random.Random(3))[0])
        assert all(exported(trail, format)[1].intact for format in FORMATS)


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE records SET actor = 'Nobody' WHERE idx = 9",
        "UPDATE records SET meta = '{' WHERE idx = 9",
        "UPDATE records SET kind = NULL WHERE idx = 9",
        "DELETE FROM records WHERE idx = 9",
        "UPDATE head SET note = 'x'",
    ],
)
def test_a_damaged_trail_is_exported_as_damaged(path, edit):
    write_sample(path, pace=0)
    tamper(path, edit)
    with Trail(path) as trail:
        for format in FORMATS:
            for selection in (EVERYTHING, Selection("none")):
                text, verdict = exported(trail, format, selection)
                assert verdict.status == "tampered"
                assert "tampered" in text
                assert "intact" not in text.lower().replace('"intact":false', "")


def rewrite_with_its_hash(path):
    with Trail(path) as trail:
        row = list(next(trail.query("step", newest_first=True)).row)
    row[8] = "Nobody"
    leaf = seal_entry(row[:LEAF])
    tamper(path, "UPDATE records SET actor = 'Nobody', leaf = ? WHERE idx = ?", leaf, row[0])


@pytest.mark.parametrize("selection", [EVERYTHING, STEPS])
@pytest.mark.parametrize(
    "edit",
    [
        rewrite_with_its_hash,
        "UPDATE records SET actor = 'Nobody' WHERE kind = 'step'",
        "UPDATE records SET salt = x'', body = x'' WHERE kind = 'step'",
        "DELETE FROM records WHERE kind = 'step'",
    ],
)
def test_an_edit_after_the_verification_is_caught(path, edit, selection):
    write_sample(path, pace=0)
    with Trail(path) as trail:
        stream, own = VerifiedReading(trail), VerifiedReading(trail, selection=selection)
        assert stream.verdict.intact
        edit(path) if callable(edit) else tamper(path, edit)
        lines, page = io.BytesIO(), io.BytesIO()
        assert write_export(stream, lines, "jsonl", selection).verdict.status == "tampered"
        write_export(own, page, "md", selection, own=True)
    rows = list(map(json.loads, lines.getvalue().splitlines()))
    assert rows[-1]["kind"] == "export.warning"
    assert all(row["integrity"] == "tampered" for row in rows if row.get("actor") == "Nobody")
    assert page.getvalue().startswith(b"# Trail export\n\n> **TAMPERED")


def test_a_filtered_export_verifies_once(path, monkeypatch):
    write_sample(path, pace=0)
    verified, verify = [], Trail.verify
    monkeypatch.setattr(Trail, "verify", lambda *given: verified.append(1) or verify(*given))
    with Trail(path) as trail:
        assert exported(trail, "jsonl", Selection("document"))[1].intact
    assert len(verified) == 1


def test_json_lines_are_plain_ascii(path):
    with Trail(path) as trail:
        for content in ("\x7f", "\u2028", "\x1b", 2**70, 1e300):
            trail.log("note", content)
        lines = exported(trail, "jsonl")[0].splitlines()
        assert [json.loads(line)["content"] for line in lines] == [r.content for r in trail.query()]
    assert all(line.isascii() and line.isprintable() for line in lines)


def test_work_that_goes_on_meanwhile_is_left_out_and_is_no_fault(trail):
    for n in range(300):
        trail.log("note", n, wait=False)
    reading = VerifiedReading(trail)
    trail.log("note", "late")
    trail.erase(5)
    assert [record.index for record in reading.records()] == list(range(300))
    assert reading.verdict.intact


def test_memory_does_not_grow_with_the_export(path):
    with Trail(path) as trail, open(os.devnull, "wb") as nowhere:
        for _ in range(3000):
            trail.log("note", "word " * 1000, wait=False)
        trail.flush()
        tracemalloc.start()
        try:
            assert export(trail, nowhere, "json").records == 3000
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 3000 * 5000 / 2


def test_a_file_is_private_and_appears_whole_or_not_at_all(path, tmp_path):
    target = tmp_path / "out" / "a.csv"
    target.parent.mkdir()
    target.write_text("old")

    def write(failure=None):
        with writing_to(target, Trail(path)) as file:
            file.write(b"new")
            if failure:
                raise failure

    with pytest.raises(KeyboardInterrupt):
        write(KeyboardInterrupt)
    assert (os.listdir(target.parent), target.read_text()) == (["a.csv"], "old")
    write()
    assert (stat.S_IMODE(target.stat().st_mode), target.read_text()) == (0o600, "new")


def test_no_trail_or_key_is_ever_written_over(path, tmp_path, home):
    with Trail(path) as trail, Trail(tmp_path / "other.db") as other:
        trail.log("note")
        other.log("note")
        (tmp_path / "soft").symlink_to(path)
        os.link(path, tmp_path / "hard")
        names = ("audit.db", "audit.db-wal", "audit.db-journal", "soft", "hard", "other.db", ".")
        for target in (*(tmp_path / name for name in (*names, "no/folder")), home / "signing.key"):
            with pytest.raises(BadInput), writing_to(target, trail):
                pass
        assert trail.verify()
