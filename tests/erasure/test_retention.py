"""Erasing by age, night after night, and erasing in a copy."""

import random
import shutil
from datetime import datetime, timedelta, timezone

import pytest
from support.command import sealtrail

from sealtrail import Trail
from sealtrail.errors import BadInput
from sealtrail.trail.erasure import erase_within


def now():
    return datetime.now(timezone.utc)


def log_at(trail, time):
    draft = trail.draft("note", "text")
    draft.time = int(time.timestamp() * 1e6)
    return trail.transact(lambda tx: tx.append(draft))


def held(path):
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


def test_each_sweep_erases_exactly_what_is_older_whatever_the_clocks_did(trail):
    source, start, times = random.Random(0), now(), {}
    for _ in range(12):
        for _ in range(source.randrange(5)):
            time = start + timedelta(days=source.randrange(-20, 20))
            times[log_at(trail, time)] = time
        trail.ready()
        limit = start + timedelta(days=source.randrange(-20, 20), hours=12)
        due = {index for index, time in times.items() if time < limit}
        done = trail.erase(older_than=limit)
        assert {index for a, b in done.ranges for index in range(a, b + 1)} == due
        times = {index: time for index, time in times.items() if index not in due}
    assert trail.verify()


def test_a_sweep_does_not_read_what_the_last_one_erased(trail, monkeypatch):
    for _ in range(300):
        trail.log("note", "old", wait=False)
    trail.erase(older_than=now())
    trail.log("note", "new")
    read, query = [], trail.query
    monkeypatch.setattr(trail, "query", lambda **f: (read.append(r) or r for r in query(**f)))
    assert trail.erase(older_than=now()).records == 1
    assert len(read) == 2  # The new record, and the last erasure.


def test_nightly_retention_reuses_its_space_and_strands_nothing(path):
    source, sizes, nights = random.Random(0), [], []
    with Trail(path) as trail:
        for night in range(8):
            for _ in range(1500):
                text = f"night-{night}-mark " * source.choice([20, 100, 200])
                trail.log("note", text, wait=False)
            nights.append(now())
            if night >= 3:
                trail.erase(older_than=nights[night - 3])
                assert f"night-{night - 3}-mark".encode() not in held(path)
                sizes.append(path.stat().st_size)
        assert trail.verify()
    one_night = sizes[0] / 4
    assert (sizes[-1] - sizes[1]) / 3 < one_night / 4


def test_a_file_that_is_mostly_erased_shrinks(path):
    with Trail(path) as trail:
        for _ in range(1000):
            trail.log("note", "x" * 3000, wait=False)
    before, reports = path.stat().st_size, []
    with Trail(path) as trail:
        trail.erase(older_than=now(), progress=lambda *told: reports.append(told))
        assert trail.verify()
    assert path.stat().st_size < before / 4
    assert reports[-1] == (2000, 2000)


def test_a_record_can_be_erased_in_the_commit_that_appends_it(location):
    with Trail(location) as trail:
        trail.ready()
        draft = trail.draft("note", "fleeting")
        trail.transact(lambda tx: erase_within(trail, tx, [tx.append(draft)]))
        assert trail.get(0).erased
        assert trail.verify()


def test_a_copy_is_erased_only_under_an_origin_of_its_own(path):
    copy = path.with_name("backup.db")
    with Trail(path) as trail:
        trail.log("note", "personal")
    shutil.copy(path, copy)
    with Trail(copy) as backup:
        assert backup.erase(0, dry_run=True).records == 1
        with pytest.raises(BadInput, match="sealtrail restore"):
            backup.erase(0)
        backup.restore()
        assert backup.erase(0).records == 1
    with Trail(path) as trail:
        trail.log("note", "the work goes on")
        assert trail.verify()


def test_a_moved_trail_is_erased_on_its_owners_word(path):
    with Trail(path) as trail:
        trail.log("note", "personal")
    moved = path.rename(path.with_name("moved.db"))
    assert "--moved" in sealtrail("erase", moved, "--index", "0").stderr
    assert "Erased" in sealtrail("erase", moved, "--index", "0", "--moved").stdout
