"""Finding one person's data, and erasing it."""

import json
import unicodedata
from urllib.parse import quote

import pytest
from support.command import sealtrail

from sealtrail import Capture, Memory, Trail
from sealtrail.errors import BadInput, KeyProblem
from sealtrail.policy import Policy

EMAIL = "ann@example.com"
NAMES = [
    "Bäckerei Süd",
    "Straße 7/8",
    "山田太郎",
    "Иван Петров",
    'a "b" \\ 50%_',
    "😀 <&> +1",
    EMAIL,
]


def all_escaped(text):
    units = text.encode("utf-16-be").hex()
    return "".join(f"\\u{units[at : at + 4].upper()}" for at in range(0, len(units), 4))


def found(trail, text):
    return [record.index for record in trail.query(text=text)]


def test_a_text_is_found_and_erased_in_any_case_and_escaping(trail):
    for name in NAMES:
        spellings = [
            name,
            {name: 1},
            name.upper(),
            json.dumps({"to": f"\n{name}"}),
            json.dumps(json.dumps([name.upper()])),
            json.dumps(name).replace("/", "\\/"),
            f'{{"to": "{all_escaped(name)}"}}',
            unicodedata.normalize("NFD", name),
        ]
        holding = [trail.log("note", spelling).index for spelling in spellings]
        other = trail.log("note", json.dumps({"to": "Müller"}))
        assert found(trail, name) == holding, name
        assert trail.erase(text=name).ranges == [[holding[0], holding[-1]]], name
        assert found(trail, name) == []
        assert trail.get(other.index).content
    assert trail.verify()


def test_an_address_in_a_url_is_found(trail):
    trail.log("request", f"/users?email={quote(EMAIL)}&page=1")
    assert trail.erase(text=EMAIL).records == 1


def test_whole_runs_and_memories_go_and_others_stay(trail):
    memory = Memory(trail)
    with trail.run("theirs"):
        trail.log("message", f"From {EMAIL}")
        trail.log("answer", "Her order is late")
    with trail.run("named in metadata", {"customer": EMAIL}):
        trail.log("answer", "Her parcel is lost")
    with trail.run("another's"):
        trail.log("message", "From bob@example.com")
    loose = trail.log("note", EMAIL, actor=f"inbox of {EMAIL}")
    trail.annotate(loose.index, "She called twice")
    memory.save("She likes tea", id="tastes")
    memory.save(f"{EMAIL} likes tea", id="tastes")
    memory.save("Bob likes coffee")

    planned = trail.erase(text=EMAIL, dry_run=True)
    assert found(trail, "late")
    done = trail.erase(text=EMAIL, reason=f"{EMAIL.upper()} asked", actor=EMAIL)

    assert (done.runs, done.memories, done.ranges) == (2, 1, planned.ranges)
    assert set(done.permanent) == {"actor", "meta.metadata"}
    assert done.permanent["actor"] == [[loose.index, loose.index]]
    left = json.dumps([record.content for record in trail.query()])
    assert not any(word in left for word in ("late", "lost", "twice", "tea", EMAIL))
    assert all(word in left for word in ("bob@example.com", "coffee", "[REDACTED] asked"))
    assert trail.get(done.sealed[0]).actor == "[REDACTED]"
    assert (memory.get("tastes"), len(memory)) == (None, 1)
    assert trail.verify()


@pytest.mark.parametrize(
    ("text", "other"),
    [(EMAIL, f"jo{EMAIL}"), (EMAIL, f"mary.{EMAIL}"), (EMAIL, f"{EMAIL}.au"), ("c-48", "c-481")],
)
def test_another_persons_longer_value_is_spared_and_reported(path, text, other):
    with Trail(path) as trail:
        trail.log("note", f"Write to <{text}>.")
        trail.log("note", other)
        done = trail.erase(text=text)
        assert (done.ranges, done.spared) == ([[0, 0]], [[1, 1]])
        assert trail.erase(text=text, partial=True).ranges == [[1, 1]]


def test_a_policy_that_names_the_text_is_kept_and_reported(path):
    from sealtrail import Gate

    policy = Policy(
        f'permit (principal, action, resource) when {{ context.args.to != "{EMAIL}" }};'
    )
    with Trail(path) as trail:
        Gate(trail, policy).guard(name="send")(lambda to: None)("bob@example.com")
        done = trail.erase(text=EMAIL)
        assert (done.records, list(done.permanent)) == (0, ["policy"])


@pytest.mark.parametrize("text", ["", "  ", "ab", 4812])
def test_a_text_that_would_match_nearly_everything_is_refused(path, text):
    with Trail(path) as trail:
        trail.log("note", "ab 4812")
        with pytest.raises(BadInput, match="at least 3"):
            trail.erase(text=text)


def test_pseudonyms_are_found_by_their_value_also_after_a_rotation(location):
    with Trail(location, Capture(personal=True)) as trail:
        first = trail.log("message", f"From {EMAIL}", actor=EMAIL)
        trail.rotate_key()
        second = trail.log("message", {"to": EMAIL.upper(), "phone": "(415) 555-2671"})
        trail.log("message", "From bob@example.com")
        assert first.content == f"From {second.content['to']}"
        assert [record.index for record in trail.query(actor=EMAIL)] == [first.index]
    with Trail(location, readonly=True) as reader:
        assert found(reader, f"from {EMAIL}") == [first.index]
        assert found(reader, "+1 415 555 2671") == found(reader, "4155552671") == [second.index]
    with Trail(location) as trail:
        done = trail.erase(text=EMAIL)
        assert (done.records, list(done.permanent)) == (2, ["actor"])


def test_without_the_key_a_search_for_a_pseudonym_says_so(tmp_path, monkeypatch):
    for name, capture in ("clear", None), ("hidden", Capture(personal=True)):
        with Trail(tmp_path / name, capture) as trail:
            trail.log("message", EMAIL)
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "another home"))
    with Trail(tmp_path / "clear", readonly=True) as trail:
        assert found(trail, EMAIL) == [0]
    with Trail(tmp_path / "hidden", readonly=True) as trail, pytest.raises(KeyProblem):
        found(trail, EMAIL)


def test_the_command_counts_and_lists_but_never_repeats_the_text(path):
    with Trail(path) as trail, trail.run("support"):
        trail.log("message", EMAIL, name=EMAIL)
        trail.log("message", "A reply")
    planned = sealtrail("erase", path, "--text", EMAIL, "--dry-run").stdout
    done = sealtrail("erase", path, "--text", EMAIL).stdout
    assert "Would erase the content of 2 records (1 run, 0 memories): 1 to 2." in planned
    assert "Erased the content of 2 records" in done
    assert "name  1 record: 1" in done
    assert EMAIL not in planned + done


def test_a_name_is_found_however_its_words_are_parted(trail):
    for text in (
        "/find?q=Ann+Lee",
        "Ann\r\n  Lee",
        "Ann\xa0Lee",
        json.dumps("Ann\nLee"),
        "Ann, Lee",
    ):
        trail.log("note", text)
    assert found(trail, "Ann\xa0Lee") == [0, 1, 2, 3]
    assert trail.erase(text="ann lee").ranges == [[0, 3]]
