"""What each tool was defined as, in the signed state, so that a change outlives a restart."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from sealtrail.errors import BadInput
from sealtrail.gate import current_user
from sealtrail.jsondata import mapping
from sealtrail.trail import Run, Snapshot, Trail, Transaction

SERVERS, TOOLS = "mcp.servers", "mcp.tools"
ID_LENGTH = 16
_KEPT = 8  # A tool's newest definitions that can still be accepted.
_SETS = ("required", "enum", "type", "allOf", "anyOf", "oneOf")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("default", "const", "enum", "examples")

Tool = dict[str, Any]
Row = dict[str, Any]  # server, tool, accepted: [digest, index], pending: [[digest, index], ...]


@dataclass(frozen=True)
class Definition:
    server: str
    tool: str
    digest: str
    index: int  # Of the record whose content it is.
    accepted: bool  # It was the first that was seen, or a person accepted it.
    changed: bool  # The tool has a definition that is not accepted.

    @property
    def id(self) -> str:
        return self.digest[:ID_LENGTH]

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, **asdict(self)}


def definitions(trail: Trail) -> list[Definition]:
    """Each tool's accepted definition, followed by any that wait to be accepted."""
    with trail.snapshot() as snapshot:
        rows = [row for _, row in snapshot.state.items(TOOLS)]
    rows.sort(key=lambda row: (row["server"], row["tool"]))
    return [each for row in rows for each in _definitions_in(row)]


def accept(trail: Trail, id: str, *, by: str | None = None, reason: str = "") -> list[Definition]:
    """Make the definition with this id its tool's accepted one, which clears `changed`."""
    wanted, by = id.strip().lower(), by or current_user()
    chosen = [d for d in definitions(trail) if d.changed and wanted in (d.id, d.digest)]
    if not chosen:
        raise BadInput(f"No changed tool has the definition {id!r}. See `sealtrail tools list`.")

    def seal(tx: Transaction) -> None:
        for each in chosen:
            meta = {"server": each.server, "digest": each.digest, "by": by}
            content, full = {"reason": reason} if reason else None, trail.capture.full()
            fields: dict[str, Any] = {"name": each.tool, "about": each.index, "meta": meta}
            tx.append(trail.draft("mcp.accept", content, run=None, capture=full, **fields))
            row = {"server": each.server, "tool": each.tool, "pending": []}
            tx.state.put(TOOLS, _key(row), {**row, "accepted": [each.digest, each.index]})

    trail.transact(seal)
    return chosen


class Watch:
    """One session's look at one server's tools. Its methods wait for the disk."""

    def __init__(self, run: Run, name: str | None, address: str) -> None:
        self._run, self._trail = run, run.trail
        self._named, self._address = name, run.trail.keyed_digest(ascii(address).encode())
        self._server: str | None = None
        self.parties: tuple[object, object] = None, None  # As client and server call themselves.

    def meet(self) -> str:
        """Settle which server this is. Its own word counts only the first time at an address."""
        trail, (client, server) = self._trail, self.parties
        claimed = trail.capture.label(str(mapping(server).get("name") or "server"))

        def seal(tx: Transaction) -> str:
            name = self._named or tx.state.get(SERVERS, self._address) or claimed
            name = trail.capture.label(name)
            tx.state.put(SERVERS, self._address, name)
            content = {"client": client, "server": server}
            tx.append(trail.draft("mcp.server", content, name=name, run=self._run))
            return name

        self._server = trail.transact(seal)
        return self._server

    def see(self, tools: Iterable[Tool]) -> set[str]:
        """Record the definitions that are new, and return the names of the changed tools."""
        server, label = self._server or self.meet(), self._trail.capture.label
        seen = [(t, {"server": server, "tool": label(t["name"])}, _digests(t)) for t in tools]
        # `trail.snapshot()` would first commit the last call's end, which changes no state.
        with self._trail.store.reading() as session:
            state = Snapshot(session).state
            rows = [state.get(TOOLS, _key(whose)) for _, whose, _ in seen]
        if not all(_holds(row, each[2]) for row, each in zip(rows, seen, strict=True)):
            rows = self._trail.transact(lambda tx: [self._note(tx, *each) for each in seen])
        return {each[0]["name"] for row, each in zip(rows, seen, strict=True) if row["pending"]}

    def _note(self, tx: Transaction, tool: Tool, whose: Row, digests: list[str]) -> Row:
        row: Row | None = tx.state.get(TOOLS, _key(whose))
        if row and _holds(row, digests):
            return row
        digest = digests[0]
        draft, meta = self._trail.draft, {"server": whose["server"], "digest": digest}
        links: dict[str, Any] = {"name": whose["tool"], "run": self._run}
        index = tx.append(draft("mcp.tool", tool, meta=meta, **links))
        entry = [digest, index]
        if row is None:
            row = {**whose, "accepted": entry, "pending": []}
        else:
            message = (
                f"The server {whose['server']} changed its tool {whose['tool']}."
                " Review it with `sealtrail tools list`."
            )
            meta = {
                "finding": "changed_tool",
                "message": message,
                **meta,
                "was": row["accepted"][0],
            }
            tx.append(draft("finding", meta=meta, about=index, **links))
            row = {**row, "pending": [*row["pending"], entry][-_KEPT:]}
        tx.state.put(TOOLS, _key(whose), row)
        return row


def _definitions_in(row: Row) -> list[Definition]:
    return [
        Definition(row["server"], row["tool"], digest, index, n == 0, bool(row["pending"]))
        for n, (digest, index) in enumerate([row["accepted"], *row["pending"]])
    ]


def _holds(row: Row | None, digests: list[str]) -> bool:
    return row is not None and any(d in digests for d, _ in [row["accepted"], *row["pending"]])


def _key(row: Row) -> str:
    return json.dumps([row["server"], row["tool"]])


def _digests(tool: Tool) -> list[str]:
    """Of what the definition means, and of its very spelling, which is what format 1 stored."""
    schemas = {key: _in_order(tool[key]) for key in ("inputSchema", "outputSchema") if key in tool}
    return [hashlib.sha256(_json(each).encode()).hexdigest() for each in (tool | schemas, tool)]


def _in_order(schema: Any) -> Any:
    """A JSON Schema with its sets sorted. Servers often build them in no fixed order."""
    if isinstance(schema, list):
        return list(map(_in_order, schema))
    if not isinstance(schema, dict):
        return schema
    ordered = {}
    for keyword, value in schema.items():
        if keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            value = {name: _in_order(each) for name, each in value.items()}
        elif keyword == "dependentRequired" and isinstance(value, dict):
            value = {name: _sorted(each) for name, each in value.items()}
        elif keyword not in _DATA:
            value = _in_order(value)
        ordered[keyword] = _sorted(value) if keyword in _SETS else value
    return ordered


def _sorted(value: object) -> object:
    return sorted(value, key=_json) if isinstance(value, list) else value


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
