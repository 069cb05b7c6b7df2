"""`Trail`: the front door of the sealed log."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from types import EllipsisType, TracebackType
from typing import Any, TypeVar

from sealtrail.capture import Capture
from sealtrail.errors import BadInput, SealtrailError, add_note
from sealtrail.trail import erasure, erasure_scopes, lifetime, succession
from sealtrail.trail.jobs import Job, TaskJob, ThreadJob
from sealtrail.trail.keys import parse_signer, parse_verifiers
from sealtrail.trail.kinds import require_users_own
from sealtrail.trail.links import Links, clean_meta
from sealtrail.trail.provenance import Provenance
from sealtrail.trail.query import Moment
from sealtrail.trail.reading import Keys, TrailReader
from sealtrail.trail.record import Draft, Record
from sealtrail.trail.run import BaseRun, current_runs
from sealtrail.trail.scan import Progress
from sealtrail.trail.transaction import Transaction
from sealtrail.trail.witnesses import Witnesses

T = TypeVar("T")


class Run(BaseRun["Trail"]):
    """Use it in a `with` block, or call `start`, `current` and `end` yourself."""


class Trail(TrailReader):
    """A signed, append-only log. Any number of threads and processes may share one.

    Nothing is created until the first write. With `readonly`, the trail must exist.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        capture: Capture | str | None = None,
        *,
        readonly: bool = False,
    ) -> None:
        if not isinstance(location, (str, os.PathLike)):
            raise BadInput(f"A trail's location is a path or a URL, not {type(location).__name__}.")
        super().__init__(
            location, capture if isinstance(capture, Capture) else Capture(capture or "full")
        )
        self.readonly = readonly
        self.open_runs: dict[str, Run] = {}
        if readonly:
            with self.store.reading():
                pass

    def log(
        self,
        kind: str,
        content: object = None,
        *,
        name: str | None = None,
        actor: str | None = None,
        meta: Mapping[str, Any] | None = None,
        provenance: Provenance | None = None,
        run: Run | str | EllipsisType | None = ...,
        task: str | None = None,
        call: str | None = None,
        outcome: str | None = None,
        about: int | None = None,
        wait: bool = True,
    ) -> Any:
        """Seal a record, and return it once it is signed and synced to disk.

        With `wait=False` it is queued and `None` is returned; it is sealed within a moment, and
        at the latest by `flush`, `close` or exit. `content` can be erased later; the other
        fields are permanent. `run` is the current run unless given.
        """
        draft = self.draft(
            kind,
            content,
            name=name,
            actor=actor,
            meta=meta,
            provenance=provenance,
            run=run,
            task=task,
            call=call,
            outcome=outcome,
            about=about,
        )
        require_users_own(draft.kind, bool(draft.run))
        if wait:
            self.transact(lambda tx: tx.append(draft))
            return Record(draft.row)
        self._put(draft)
        return None

    def queue(self, draft: Draft) -> None:
        """Have a record of any kind sealed with the next commit, or within a moment.

        In a worker process, which may be ended without warning, a thread waits for that commit.
        """
        self._put(draft)
        lifetime.seal_if_worker(self._writer.queue)

    def _put(self, draft: Draft) -> None:
        self._require_writable()
        self._writer.queue.put(draft)
        if draft.run:
            self._count(draft)

    def draft(
        self,
        kind: str,
        content: object = None,
        *,
        name: str | None = None,
        actor: str | None = None,
        meta: Mapping[str, Any] | None = None,
        provenance: Provenance | None = None,
        run: Run | str | EllipsisType | None = ...,
        task: str | None = None,
        call: str | None = None,
        outcome: str | None = None,
        about: int | None = None,
        capture: Capture | None = None,
    ) -> Draft:
        """Capture a record as things are now, for a transaction to append."""
        if not kind or not isinstance(kind, str):
            raise BadInput(f"A record's kind is a text such as 'document', not {kind!r:.60}.")
        if about is not None and (type(about) is not int or not 0 <= about < 2**62):
            raise BadInput(f"`about` is the index of a record, not {about!r:.60}.")
        links = self.links(name, actor, run, task, call, capture)
        capture = links.capture
        if outcome is not None:
            outcome = capture.identifier(outcome if isinstance(outcome, str) else str(outcome))
        about = -1 if about is None else about
        draft = links.draft(capture.identifier(kind), content, {}, outcome or "", provenance, about)
        if meta:
            draft.meta = clean_meta(meta, capture) | draft.meta
        return draft

    def links(
        self,
        name: str | None,
        actor: str | None,
        run: Run | str | EllipsisType | None,
        task: str | None,
        call: str | None,
        capture: Capture | None = None,
    ) -> Links:
        """Capture these once, to draft several records with."""
        capture = capture or self.capture
        if run is ...:
            run = self.current_run
        return Links(
            capture,
            "" if run is None else run.id if isinstance(run, Run) else capture.identifier(str(run)),
            "" if task is None else capture.identifier(str(task)),
            "" if call is None else capture.identifier(str(call)),
            "" if actor is None else capture.label(str(actor)),
            "" if name is None else capture.label(str(name)),
        )

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` while no other thread or process can write, and seal what it appends.

        It may run on another thread, and again after a lost connection, so it must be quick
        and act only through its argument. If it raises, nothing of it is sealed.
        """
        self._require_writable()
        job = ThreadJob(work)
        self._writer.queue.run(job)
        result: T = self._result(job)
        return result

    async def atransact(
        self, work: Callable[[Transaction], T], if_cancelled: Callable[[T], object] | None = None
    ) -> T:
        """`transact` for async code. The loop goes on meanwhile, and its tasks share a commit.

        If the task is cancelled before `work` has started, `work` never runs. If it is too late
        for that, the cancellation waits for the commit. If that sealed the work, `if_cancelled`
        gets its result, in this task, before `CancelledError` is raised.
        """
        import asyncio

        self._require_writable()
        job, loop = TaskJob(work), asyncio.get_running_loop()
        self._writer.queue.submit(job, loop)
        try:
            await job.future
        except asyncio.CancelledError:
            if not job.withdraw():
                while not job.done:
                    job.future = loop.create_future()
                    with suppress(asyncio.CancelledError):
                        await job.future
                if not job.error:
                    sealed = self._result(job)
                    if if_cancelled:
                        if_cancelled(sealed)
            raise
        result: T = self._result(job)
        return result

    def _result(self, job: Job) -> Any:
        if job.error:
            raise job.error
        for draft in job.drafts:
            if draft.run:
                self._count(draft)
        return job.result

    def _require_writable(self) -> None:
        if self.readonly:
            raise BadInput(
                f"{self.location} was opened with readonly=True, so it cannot be written."
            )

    def _count(self, draft: Draft) -> None:
        run = self.open_runs.get(draft.run) or self.current_run
        if run and run.id == draft.run:
            run.count(draft)

    def ready(self) -> None:
        """Create the trail, or check that it can be extended, before any work depends on it."""
        self.transact(lambda tx: None)
        # This compiles the redaction rules, as otherwise each thread's first record might.
        self.capture.identifier("decision")

    def keyed_digest(self, data: bytes) -> str:
        if self._writer.head is None and not self.readonly:
            self.ready()  # A new trail has no secret yet.
        return self._stored_digest(data)

    def run(
        self,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        content: object = None,
        meta: Mapping[str, Any] | None = None,
    ) -> Run:
        """A run, for a `with` block: what is logged inside carries its id."""
        return Run(self, name, metadata, content, meta, inputs)

    @property
    def current_run(self) -> Run | None:
        runs = current_runs.get()
        return runs.get(self.store.identity) if runs else None

    def annotate(
        self,
        index: int,
        note: str | None = None,
        *,
        provenance: Provenance | None = None,
        actor: str | None = None,
    ) -> Record:
        """Add a note or provenance to an earlier record, as a new record."""
        if not note and provenance is None:
            raise BadInput("There is nothing to add. Give a note or provenance.")
        target = self.get(index)
        draft = self.draft(
            "annotation",
            note or None,
            name=target.name,
            actor=actor,
            provenance=provenance,
            run=target.run,
            about=index,
            capture=self.capture.full(),
        )
        self.transact(lambda tx: tx.append(draft))
        return Record(draft.row)

    def erase(
        self,
        index: int | None = None,
        *,
        run: Run | str | None = None,
        older_than: Moment | None = None,
        text: str | None = None,
        partial: bool = False,
        reason: str | None = None,
        actor: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> erasure.Erasure:
        """Remove the content of a record, of a run, or of all older than an age or a time.

        `text` erases each run, memory and other record that holds it as whole words, or with
        `partial` anywhere. Records about those, such as annotations, lose their content too.
        The erasure is sealed, and the trail and its earlier checkpoints still verify.
        """
        if [index, run, older_than, text].count(None) != 3:
            raise BadInput("Name what to erase: one of an index, `run`, `older_than` and `text`.")
        request = erasure_scopes.Request(reason, actor, dry_run, progress)
        if index is not None:
            return erasure.erase(self, [self.get(index)], *request)
        self.checkpoint()  # Raises where there is no trail.
        if text is not None:
            return erasure_scopes.erase_text(self, text, self._stored_digest, partial, request)
        if older_than is not None:
            return erasure_scopes.erase_older(self, older_than, request)
        return erasure_scopes.erase_run(self, run, request)

    @property
    def witnesses(self) -> Witnesses:
        """Those who cosign this trail: `add`, `remove`, `sync` and `status`."""
        return Witnesses(self.store, self.keys, self.transact)

    def scrub(self) -> None:
        """Remove what the database still holds of erased content."""
        self.ready()
        self.store.scrub(self.paused)

    def paused(self) -> AbstractContextManager[object]:
        """Seal the queue and hold this object's commits back, for work on `store` itself."""
        return self._writer.paused()

    def rotate_key(self, key: str | None = None) -> Record:
        """Hand this trail, and no other, to a new signing key, made here unless given."""
        self._require_writable()
        self.flush()
        return succession.rotate_key(self._writer, parse_signer(key, "That") if key else None)

    def recover_key(self, lost: Keys | None = None) -> Record:
        """Go on under this machine's key. The lost one must be trusted here, or be given."""
        self._require_writable()
        trusted = self.keys.trusted() if lost is None else parse_verifiers(lost)
        return succession.recover_key(self._writer, trusted)

    def restore(self) -> Record:
        """Go on from this copy though a newer one was seen, under a new origin that cites it."""
        self._require_writable()
        return succession.restore(self._writer)

    def settle(self) -> None:
        """Seal the queue and make the trail's one file the whole trail. Each run's end does."""
        self._writer.settle()

    def release(self) -> None:
        """Let go of files and connections, unless records are still on their way."""
        self._writer.release_if_idle()

    def close(self) -> None:
        """Settle the trail and let go of it. Using it again opens it again."""
        self._writer.close()

    def __enter__(self) -> Trail:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            self.close()
        except SealtrailError as failure:
            if error is None:
                raise
            add_note(error, f"sealtrail could not seal its queue. {failure}")

    def __repr__(self) -> str:
        return f"Trail({self.location!r})"
