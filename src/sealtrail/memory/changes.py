"""Recording what is done with memories.

A change seals its record, the signed state and the index in one commit. A read is only logged.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from sealtrail.errors import BadInput
from sealtrail.memory.checks import checked_id, checked_importance
from sealtrail.memory.item import MemoryItem, Note
from sealtrail.memory.selection import agent_name, labels_of, scopes_of, tag_list
from sealtrail.memory.words import index_terms
from sealtrail.trail import Draft, Record, Trail, Transaction, new_id
from sealtrail.trail.run import current_runs
from sealtrail.trail.search import (
    DELETED,
    LIVING,
    READ,
    SAVED,
    UPDATED,
    Entry,
    Searchable,
    census_of,
    entry_of,
    index_of,
    put_entries,
    seal_of,
)

Embedder = Callable[[list[str]], Sequence[Sequence[float]]]


class Author(NamedTuple):
    """Who reads or changes memories, and in which task and call."""

    actor: str | None = None
    task: str | None = None
    call: str | None = None

    def draft(self, trail: Trail, kind: str, id: str, content: object = None, **more: Any) -> Draft:
        return trail.draft(kind, content, name=id, **{**self._asdict(), **more})


class _Content(msgspec.Struct, omit_defaults=True):
    text: str
    tags: list[str] = []
    scope: str = "/"
    metadata: dict[str, Any] = {}


class _Captured(msgspec.Struct):
    content: _Content


@dataclass
class _Pending:
    draft: Draft
    text: str
    importance: float
    search: Searchable


def require_full_capture(trail: Trail) -> None:
    if trail.capture.mode != "full":
        raise BadInput(
            f"Capture mode {trail.capture.mode!r} would not store a memory's text. Give Memory"
            " the trail's location, or a Trail with capture='full'."
        )


def _capture(trail: Trail, author: Author, note: Note) -> _Pending:
    if not isinstance(note.content, str) or not note.content.strip():
        raise BadInput("A memory is a text that is not empty. Put other data in `metadata`.")
    if note.metadata is not None and not isinstance(note.metadata, Mapping):
        raise BadInput(f"`metadata` is a dict, not a {type(note.metadata).__name__}.")
    id = new_id() if note.id is None else checked_id(note.id)
    if not id or trail.capture.label(id) != id:
        raise BadInput("A memory's id is permanent, so it is a short text that holds no secret.")
    given = {
        "text": note.content,
        "tags": tag_list(note.tags),
        "scope": "".join(scopes_of(note.scope)[-1:]),
        "metadata": dict(note.metadata or {}),
    }
    importance = checked_importance(note.importance)
    agent = agent_name(author.actor if note.agent is None else note.agent, trail.capture)
    content = {name: value for name, value in given.items() if value}
    draft = author.draft(trail, SAVED, id, content, actor=agent, provenance=note.provenance)
    draft.meta["importance"] = importance
    stored = _stored(draft.body, trail)
    terms, length = index_terms(stored.text)
    labels = " ".join(labels_of(agent, stored.tags, stored.scope))
    return _Pending(draft, stored.text, importance, Searchable(length, terms, labels))


def _stored(body: bytes, trail: Trail) -> _Content:
    """What capture made of a memory. Redaction may change it, but nothing may be lost."""
    envelope = msgspec.json.decode(body)
    if envelope.get("cut"):
        raise BadInput(
            f"This memory would be cut: capture keeps {trail.capture.max_bytes:,} bytes and"
            f" {trail.capture.max_depth} levels. Save it in parts, or raise Capture(max_bytes=)."
        )
    try:
        return msgspec.convert(envelope, _Captured).content
    except msgspec.ValidationError:
        cause = envelope.get("withheld", "the redactor did not keep the shape of its argument")
        raise BadInput(f"This memory would not be stored: {cause}. Fix the redactor.") from None


def query_vector(trail: Trail, query: str, embedder: Embedder | None) -> Sequence[float]:
    """An embedder may be another company's service, so it gets a query as it gets a memory."""
    from sealtrail.memory.vectors import embed

    if embedder is None:
        raise BadInput("To search by meaning, pass Memory(trail, embedder=...) or a vector.")
    redacted = trail.capture.clean({"text": query})
    if not (isinstance(redacted, dict) and isinstance(redacted.get("text"), str)):
        raise BadInput("This query could not be redacted for the embedder. Fix the redactor.")
    return embed(embedder, [redacted["text"]])[0]


def _add_vectors(pending: list[_Pending], notes: Sequence[Note], embedder: Embedder | None) -> None:
    from sealtrail.memory.vectors import embed, pack

    vectors = [note.vector for note in notes]
    if embedder and (lacking := [n for n, vector in enumerate(vectors) if vector is None]):
        embedded = embed(embedder, [pending[n].text for n in lacking])
        for n, vector in zip(lacking, embedded, strict=True):
            vectors[n] = vector
    for one, packable in zip(pending, vectors, strict=True):
        one.search.vector = b"" if packable is None else pack(packable)


def save(
    trail: Trail, author: Author, notes: Sequence[Note], embedder: Embedder | None
) -> list[MemoryItem]:
    require_full_capture(trail)
    pending = [_capture(trail, author, note) for note in notes]
    if embedder or any(note.vector is not None for note in notes):
        _add_vectors(pending, notes, embedder)
    for one in pending:  # `search` goes beside `content`, where capture must not redact it.
        one.draft.body = b'%b,"search":%b}' % (one.draft.body[:-1], msgspec.json.encode(one.search))

    def seal(tx: Transaction) -> None:
        entries: dict[str, Entry | None] = {}
        rows = {}
        _require_one_embedder(tx, {len(one.search.vector) // 4 for one in pending} - {0})
        for one in pending:
            draft, search = one.draft, one.search
            earlier = entries.get(draft.name) or entry_of(tx.state, draft.name)
            # A new text may quote the first, so erasing that one reaches it.
            draft.about = earlier.first if earlier else -1
            index = tx.append(draft)
            first = earlier.first if earlier else index
            size = search.length, len(search.vector) // 4
            entry = Entry(index, seal_of(draft), one.importance, first, *size)
            entries[draft.name], rows[draft.name] = entry, search.row(entry)
        put_entries(tx, entries)
        tx.then(lambda session: index_of(session).add(sorted(rows.values())))

    trail.transact(seal)
    return [MemoryItem.of(Record(one.draft.row), one.importance) for one in pending]


def _require_one_embedder(tx: Transaction, sizes: set[int]) -> None:
    if sizes:
        from sealtrail.memory.vectors import OtherEmbedder

        stored = census_of(tx.state).dimensions or min(sizes)
        if others := sizes - {stored}:
            raise OtherEmbedder(stored, min(others))


def set_importance(trail: Trail, author: Author, id: str, importance: float) -> bool:
    draft = author.draft(trail, UPDATED, id)

    def seal(tx: Transaction) -> bool:
        if (entry := entry_of(tx.state, id)) is None:
            return False
        draft.about = entry.record
        draft.meta.update(importance=importance, before=entry.importance)
        tx.append(draft)
        tx.state.put(LIVING, id, entry._replace(importance=importance))
        tx.then(lambda session: index_of(session).set_importance(entry.record, importance))
        return True

    return trail.transact(seal)


def delete(trail: Trail, author: Author, doomed: Mapping[str, int | None]) -> int:
    """`doomed` gives each id with the record that was chosen, so that a newer one is spared."""
    drafts = {id: author.draft(trail, DELETED, id) for id in doomed}

    def seal(tx: Transaction) -> int:
        gone: dict[str, Entry | None] = {}
        for id, draft in drafts.items():
            entry = entry_of(tx.state, id)
            if entry and doomed[id] in (None, entry.record):
                draft.about, gone[id] = entry.record, None
                tx.append(draft)
        if gone:
            put_entries(tx, gone)
        return len(gone)

    return trail.transact(seal)


def log_reads(
    trail: Trail, author: Author, items: Sequence[MemoryItem], via: str, query: str | None
) -> None:
    for identity, run in (current_runs.get() or {}).items():
        here = identity == trail.store.identity
        for place, item in enumerate(items, 1):
            elsewhere = {} if here else {"trail": trail.location, "record": item.index}
            read = run.trail.draft(
                READ,
                {"query": query} if query else None,
                name=item.id,
                meta={"via": via, "rank": place, **elsewhere},
                run=run,
                about=item.index if here else None,
                **author._asdict(),
            )
            run.trail.queue(read)
