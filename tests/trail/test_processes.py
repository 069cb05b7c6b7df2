"""Several processes, sudden deaths, and the promise that one file is the whole trail."""

import itertools
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.command import python, sealtrail, start_python
from support.gating import aside
from support.postgres import eventually

from sealtrail import Trail
from sealtrail.errors import NoTrail, RecordingFailed, StorageError, Tampered

ENDLESS_WRITER = """
    import itertools, os, sys, threading
    from sealtrail import Trail
    trail = Trail(sys.argv[1])
    def write(thread):
        for n in itertools.count():
            record = trail.log("n", f"{os.getpid()}/{thread}/{n}")
            os.write(1, f"{record.index} {record.content}\\n".encode())
    for thread in (1, 2):
        threading.Thread(target=write, args=[thread], daemon=True).start()
    write(0)
"""


def test_processes_create_and_share_one_trail_and_one_key(location):
    program = """
        import sys
        from sealtrail import Trail
        print("ready", flush=True); sys.stdin.read()
        with Trail(sys.argv[1]) as trail, trail.run("worker"):
            for n in range(50):
                trail.log("n", n, wait=n % 2)
    """
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    workers = [start_python(program, location, **options) for _ in range(5)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    said = "".join(worker.stderr.read() for worker in workers)
    assert [worker.wait() for worker in workers] == [0] * 5, said
    assert said.count("made a signing key") == 1
    with Trail(location) as trail:
        verdict = trail.verify()
        assert (verdict.intact, verdict.records, verdict.notes) == (True, 5 * 52, [])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_nothing_acknowledged_is_lost_or_doubled_when_writers_die(location, how):
    chance, acknowledged = random.Random(how), {}
    for _ in range(3):
        writers = [start_python(ENDLESS_WRITER, location, stderr=subprocess.DEVNULL) for _ in "ab"]
        lines = [writer.stdout.readline() for writer in writers]
        for writer in writers:
            time.sleep(chance.random() / 20)
            writer.send_signal(how)
            lines += writer.stdout.readlines()
            writer.wait()
        acknowledged |= {int(line.split()[0]): line.split()[1] for line in lines}
    with Trail(location) as trail:
        stored = {record.index: record.content for record in trail.query()}
        assert acknowledged.items() <= stored.items()
        assert len(set(stored.values())) == len(stored)
        trail.log("afterwards")
        assert trail.verify().problems == []


def test_an_interrupted_caller_can_go_on_and_loses_no_queued_record(location):
    program = """
        import random, signal, sys
        from sealtrail import Trail
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with Trail(sys.argv[1]) as trail:
            trail.ready()
            chance = random.Random(0)
            for n in range(300):
                trail.log("queued", n, wait=False)
                try:
                    signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 1e-3))
                    for _ in range(100):  # Python drops an interrupt that lands in a finalizer.
                        trail.log("synced")
                except KeyboardInterrupt:
                    pass
    """
    result = python(program, location)
    assert result.returncode == 0, result.stderr
    with Trail(location) as trail:
        assert [record.content for record in trail.query(kind="queued")] == list(range(300))
        assert trail.verify().problems == []


def test_exit_seals_the_queue_in_parent_and_forked_child_once_each(location):
    program = """
        import multiprocessing, sys
        from sealtrail import Trail
        trail = Trail(sys.argv[1])
        trail.log("first")
        trail.log("parent", wait=False)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: trail.log("child", wait=False))
        child.start(); child.join()
        trail.log("last", wait=False)
    """
    assert python(program, location).returncode == 0
    with Trail(location) as trail:
        assert trail.summary()["kinds"] == {"first": 1, "parent": 1, "child": 1, "last": 1}
        assert trail.verify()


def test_a_clock_set_back_loses_nothing(trail, monkeypatch):
    first = trail.log("n")
    monkeypatch.setattr(time, "time_ns", lambda: 10**18)
    second = trail.log("n")
    assert list(trail.query(until=first.time)) == [second]
    assert list(trail.query(since=first.time)) == [first]
    assert trail.verify()


def test_the_file_alone_is_whole_when_a_run_ends_though_others_have_it_open(path, tmp_path):
    with Trail(path) as trail, Trail(path) as other:
        other.log("other")
        half_read = other.query()
        next(half_read)
        with trail.run("r"):
            trail.log("step", wait=False)
        shutil.copy(path, tmp_path / "copy.db")
    verdict = Trail(tmp_path / "copy.db").verify()
    assert (verdict.intact, verdict.records) == (True, 4)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks that outlast a close")
def test_copying_an_open_trail_does_not_endanger_later_records(path, tmp_path):
    with Trail(path) as trail:
        trail.log("before")
        shutil.copy(path, tmp_path / "copy.db")
        python("import sys, sealtrail; sealtrail.Trail(sys.argv[1]).log('other')", path)
        trail.log("after")
        assert '"records": 3' in sealtrail("verify", path, "--json").stdout


def test_reading_creates_and_alters_nothing(path, home, tmp_path, monkeypatch):
    with Trail(path) as trail:
        trail.log("n")
    before = path.read_bytes(), path.stat().st_mtime_ns
    monkeypatch.setenv("SEALTRAIL_HOME", str(tmp_path / "no-home"))
    for location in (path, tmp_path / "folder" / "typo.db"):
        with Trail(location) as trail:
            assert not trail.verify()
            assert len(list(trail.query())) == trail.summary()["records"]
    with pytest.raises(NoTrail):
        Trail(tmp_path / "typo.db", readonly=True)
    assert os.listdir(tmp_path) == ["audit.db"]
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


def test_a_read_only_folder_can_be_read_and_says_why_it_cannot_be_written(path, tmp_path):
    with Trail(path) as trail:
        trail.log("n")
    program = """
        import ctypes, os, sys
        if os.geteuid() == 0:  # Give up root's power to ignore permissions.
            header = (ctypes.c_uint32 * 2)(0x20080522, 0)
            assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
            os.setresuid(0, 0, 0)
        from sealtrail import Trail
        trail = Trail(sys.argv[1])
        print(trail.verify().status, len(list(trail.query())))
        trail.log("n")
    """
    tmp_path.chmod(0o555)
    result = python(program, path)
    tmp_path.chmod(0o755)
    assert result.stdout == "intact 1\n", result.stderr
    assert "StorageError" in result.stderr.splitlines()[-1]
    assert os.listdir(tmp_path) == ["audit.db"]


def test_a_new_file_can_be_left_in_a_folder_that_cannot_be_read(tmp_path):
    program = """
        import ctypes, os, pathlib, sys
        from sealtrail.files import write_new
        if os.geteuid() == 0:  # Give up root's power to ignore permissions.
            header = (ctypes.c_uint32 * 2)(0x20080522, 0)
            assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
        for data in (b"first", b"second"):
            write_new(pathlib.Path(sys.argv[1]), data)
    """
    tmp_path.chmod(0o333)
    result = python(program, tmp_path / "proof")
    tmp_path.chmod(0o755)
    assert "FileExistsError" in result.stderr
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"first"]


def test_a_full_disk_reaches_the_caller_and_loses_nothing(path):
    program = """
        import resource, signal, sys
        from sealtrail import Trail
        from sealtrail.errors import StorageError
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        with Trail(sys.argv[1]) as trail:
            trail.ready()
            resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, -1))
            try:
                for n in range(10**6):
                    trail.log("n", [n, "x" * 5000], wait=False)
            except StorageError as error:
                print(n, error)
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    """
    accepted, message = python(program, path).stdout.split(" ", 1)
    assert "space" in message
    with Trail(path) as trail:
        assert [record.content[0] for record in trail.query()] == list(range(int(accepted)))
        assert trail.verify()


def test_a_locked_database_is_an_error_that_passes(path):
    with Trail(path) as trail, closing(sqlite3.connect(path, isolation_level=None)) as other:
        trail.store.patience = 0.1
        run = trail.run("r").__enter__()
        run.result = "the output"
        other.execute("BEGIN IMMEDIATE")
        trail.log("queued", wait=False)
        with pytest.raises(StorageError, match="locked"):
            trail.log("refused")
        with pytest.raises(RecordingFailed) as failure:
            run.__exit__(None, None, None)
        assert failure.value.output == "the output"
        other.execute("ROLLBACK")
        assert [record.kind for record in trail.query()] == ["run.start", "queued"]


def test_a_trail_deleted_while_open_takes_no_more_records(path):
    with Trail(path) as trail:
        trail.log("n")
        path.unlink()
        with pytest.raises(StorageError, match="deleted"):
            trail.log("n")
        with Trail(path) as successor:
            assert successor.log("n").index == 1
            assert successor.verify()


@pytest.mark.parametrize("pause", [0, 0.1], ids=["just made", "long quiet"])
@pytest.mark.parametrize("replaced", [False, True])
def test_no_record_is_acknowledged_into_a_deleted_log(path, pause, replaced):
    with Trail(path) as trail:
        trail.log("n")
        time.sleep(pause)
        trail.log("n")
        os.unlink(f"{path}-wal")
        if replaced:
            path.with_name(f"{path.name}-wal").touch()
        with pytest.raises(StorageError, match="deleted"):
            trail.log("n")


def test_a_deleted_log_is_noticed_where_files_are_timed_in_whole_seconds(path, monkeypatch):
    monkeypatch.setattr("sealtrail.files.status", lambda _: (1, 10**18))
    with Trail(path) as trail:
        trail.log("n")
        os.unlink(f"{path}-wal")
        with pytest.raises(StorageError, match="deleted"):
            trail.log("n")


@pytest.mark.parametrize("successor", [None, "mkdir", "touch"])
def test_a_trail_whose_folder_is_moved_takes_no_more_records(tmp_path, successor):
    folder, moved = tmp_path / "folder", tmp_path / "moved"
    with Trail(folder / "audit.db") as trail:
        trail.get(trail.log("n").index)
        folder.rename(moved)
        if successor:
            getattr(folder, successor)()
        with pytest.raises(NoTrail):
            trail.get(0)
        with pytest.raises(StorageError, match="moved"):
            trail.log("n")
    assert Trail(moved / "audit.db").verify().records == 1


@pytest.mark.parametrize("make", ["text", "database", "folder"])
def test_something_else_is_not_taken_for_a_trail(path, make):
    if make == "text":
        path.write_text("notes\n" * 100)
    elif make == "folder":
        path.mkdir()
    else:
        with closing(sqlite3.connect(path)) as other:
            other.execute("CREATE TABLE customers (name)")
    before = path.is_file() and path.read_bytes()
    with pytest.raises(NoTrail):
        Trail(path).log("n")
    assert Trail(path).verify().status == "missing"
    assert (path.is_file() and path.read_bytes()) == before


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_trail_that_is_dropped_unclosed_lets_go_of_its_file(path):
    program = """
        import gc, os, sys
        from sealtrail import Trail
        for n in range(50):
            Trail(sys.argv[1]).log("n", n)
        gc.collect()
        print(len(os.listdir("/proc/self/fd")))
        Trail(sys.argv[1]).log("last", wait=False)
    """
    assert int(python(program, path).stdout) < 10
    assert os.listdir(path.parent) == ["audit.db"]
    assert Trail(path).verify().records == 51


def test_an_open_trail_notices_a_copy_written_over_it(path):
    with Trail(path) as trail:
        with trail.run("first"):
            pass
        older = path.read_bytes()
        with trail.run("second"):
            pass
        assert trail.verify()
        path.write_bytes(older)
        assert not trail.verify()
        with pytest.raises(Tampered, match="older copy"):
            trail.log("n")


def test_a_reader_that_never_ends_is_reported(path, monkeypatch, caplog):
    monkeypatch.setattr("sealtrail.store.sqlite._SETTLE_SECONDS", 0.1)
    with Trail(path) as trail, closing(sqlite3.connect(path, isolation_level=None)) as reader:
        trail.log("n")
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM head").fetchall()
        with trail.run("r"):
            pass
        assert "Copy both files" in caplog.text
        reader.execute("ROLLBACK")
        trail.close()
        assert Trail(shutil.copy(path, path.with_name("copy.db"))).verify().records == 3


def test_a_run_ends_during_a_long_read_and_the_file_is_made_whole_after_it(path, tmp_path):
    def whole():
        with trail.paused():
            return Trail(shutil.copy(path, tmp_path / f"{next(copies)}.db")).size == 3

    copies = itertools.count()
    with Trail(path) as trail, Trail(path) as reader:
        trail.log("n")
        trail.settle()
        with reader.snapshot():
            with trail.run("r"):
                pass
            assert not whole()
        eventually(whole)


def test_a_run_that_waits_for_a_reader_holds_up_no_other_thread(path, tmp_path, monkeypatch):
    monkeypatch.setattr("sealtrail.store.sqlite._SETTLE_SECONDS", 600)
    with Trail(path) as trail, ThreadPoolExecutor(2) as pool:
        run = trail.run("r")
        run.start()
        with trail.snapshot():
            ending = pool.submit(run.end)
            assert trail.wait_for_change(1, 30)
            for _ in range(20):
                pool.submit(trail.log, "n").result(30)
            assert not ending.done()
        ending.result(30)
        shutil.copy(path, tmp_path / "copy.db")
    assert Trail(tmp_path / "copy.db").verify().records == 22


def test_erasure_outlasts_short_reads_while_other_threads_commit(path):
    def repeat(step):
        while not done.is_set():
            step()

    def read():
        with reader.snapshot():
            time.sleep(0.2)

    done = threading.Event()
    with Trail(path) as trail, Trail(path) as reader, ThreadPoolExecutor(3) as pool:
        secret = trail.log("n", "a customer's address")
        busy = [pool.submit(repeat, step) for step in (read, read, lambda: trail.log("n"))]
        try:
            assert trail.wait_for_change(20, 30)
            trail.erase(secret.index)
        finally:
            done.set()
        assert not any(b"address" in file.read_bytes() for file in path.parent.iterdir())
        assert not any(each.exception() for each in busy)


@pytest.mark.parametrize("work", ["erase", "settle"])
def test_a_wait_for_a_reader_goes_on_though_the_trail_is_let_go(path, monkeypatch, work):
    """A fork lets go of it, and so does Ctrl-C in another thread's commit."""
    monkeypatch.setattr("sealtrail.store.sqlite._SETTLE_SECONDS", 600)
    monkeypatch.setattr("sealtrail.store.sqlite._LAST_WAIT_SECONDS", 600)
    with Trail(path) as trail, Trail(path) as reader, ThreadPoolExecutor(1) as pool:
        trail.log("n", "old address")
        trail.settle()
        with reader.snapshot():
            trail.log("n", "new address")
            waiting = pool.submit(trail.erase, 0) if work == "erase" else pool.submit(trail.settle)
            time.sleep(0.2)
            with trail.paused():
                trail.store.close()
            time.sleep(0.5)
            assert not waiting.done()
        waiting.result(30)
        assert b"new address" in path.read_bytes()
        assert (b"old address" in path.read_bytes()) == (work == "settle")


@pytest.mark.parametrize("reopens", [False, True])
def test_ctrl_c_at_any_call_leaves_no_lock_behind(path, reopens):
    def interrupt(frame, event, _):
        # Python looks for signals when a function starts, and when a built-in one returns.
        if event in ("call", "c_return") and next(calls) == chosen:
            raise KeyboardInterrupt

    with Trail(path) as trail, Trail(path) as other:
        for chosen in itertools.count():
            calls, caught = itertools.count(), None
            trail.log("before")
            if reopens:
                trail.close()
                other.close()
            try:
                sys.setprofile(interrupt)
                trail.log("n")
                trail.settle()
            except KeyboardInterrupt as error:
                caught = error  # Kept, as a notebook keeps it, with all its frames.
            finally:
                sys.setprofile(None)
            for writer in (other, trail):
                aside(writer.log, "after").result(20)
            if caught is None and next(calls) <= chosen:
                break
        assert trail.verify().problems == []


def test_a_child_forked_meanwhile_keeps_no_lock_on_a_folder(path):
    program = """
        import os, pathlib, sys
        from sealtrail import Trail
        from sealtrail.files import alone_in
        # As if one thread forked while another had the folder.
        if not alone_in(pathlib.Path(sys.argv[1]).parent, os.fork):
            import signal; signal.alarm(20)
            Trail(sys.argv[1]).log("child")
            os._exit(0)
        sys.exit(os.wait()[1])
    """
    assert python(program, path).returncode == 0


def test_a_reader_does_not_keep_a_trail_from_being_made(tmp_path):
    def watch(path):
        with Trail(path) as reader:
            while not reader.size:
                pass

    with ThreadPoolExecutor(1) as pool:
        for n in range(40):
            watching = pool.submit(watch, tmp_path / f"{n}.db")
            with Trail(tmp_path / f"{n}.db") as trail:
                assert trail.log("n").index == 0
            watching.result()


def test_a_copy_made_by_sqlite_itself_goes_on(path, tmp_path):
    with Trail(path) as trail, closing(sqlite3.connect(path)) as connection:
        trail.log("n")
        connection.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
    with Trail(tmp_path / "copy.db") as copy:
        assert copy.verify()
        assert copy.log("n").index == 1
        assert copy.verify().records == 2
