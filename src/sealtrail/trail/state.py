"""Tables of small JSON values, in a hash trie whose root each checkpoint signs.

A value is read by following hashes down from the signed root. So an edited, added or
deleted row is noticed at once, at a cost that does not depend on the trail's length.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any, cast

import msgspec
from msgspec import Raw

from sealtrail.errors import Tampered
from sealtrail.store import Session

DELETED: Any = object()
Changes = dict[str, dict[str, Any]]
"""By table and key, the new value or `DELETED`."""

_LEAF_ITEMS = 32
_CACHED_NODES = 1024


class _Node(msgspec.Struct, omit_defaults=True, gc=False):
    """Either a leaf, with items, or a branch, with its children's hashes by their labels.

    It is never changed. Values stay encoded, so only those that are used cost any time.
    """

    items: dict[str, Raw] = {}
    children: dict[str, str] = {}


_NOTHING = _Node()
_encode = msgspec.json.Encoder(order="deterministic").encode
_decode = msgspec.json.Decoder(_Node).decode
_value = msgspec.json.Decoder().decode
NodeCache = dict[str, _Node]
"""Checked nodes by their hash, which spares a writer from reading back what it has written."""


@lru_cache(maxsize=1024)
def _route(key: str) -> str:
    return sha256(key.encode()).hexdigest()


class State:
    """The state that one root hash commits to."""

    __slots__ = ("_cache", "_root", "_session")

    def __init__(
        self, session: Session, root: bytes | None, cache: NodeCache | None = None
    ) -> None:
        self._session = session
        self._root = root.hex() if root else None
        self._cache = {} if cache is None else cache

    def get(self, table: str, key: str, default: Any = None) -> Any:
        """A value, as a copy that the caller may change."""
        path = table + "/"
        if (digest := self._node("", self._root).children.get(path)) is None:
            return default
        node = self._node(path, digest)
        if node.children:
            for label in _route(key):
                path += label
                node = self._node(path, node.children.get(label))
                if not node.children:
                    break
        return default if (stored := node.items.get(key)) is None else _value(stored)

    def get_many(self, table: str, keys: Iterable[str]) -> dict[str, Any]:
        """The values of those keys that have one, in one query for each level of the trie."""
        top, found = f"{table}/", {}
        routes = {key: top + _route(key) for key in keys}
        level = {top: self.digest(table)}
        while routes:
            unread = [p for p, digest in level.items() if digest and digest not in self._cache]
            stored = self._session.state_nodes(unread)
            nodes = {p: self._node(p, digest, stored.get(p)) for p, digest in level.items()}
            depth, level = len(next(iter(level))), {}
            for key, route in list(routes.items()):
                node = nodes[route[:depth]]
                if node.children:
                    level[route[: depth + 1]] = node.children.get(route[depth])
                else:
                    del routes[key]
                    if key in node.items:
                        found[key] = _value(node.items[key])
        return found

    def items(self, table: str) -> Iterator[tuple[str, Any]]:
        """A whole table, in no useful order."""
        path = f"{table}/"
        for node in self._walk(path, self.digest(table)):
            yield from zip(node.items, map(_value, node.items.values()), strict=True)

    def digest(self, table: str) -> str | None:
        """The hash of a whole table, which changes only when one of its values does."""
        return self._node("", self._root).children.get(f"{table}/")

    def count_nodes(self) -> int:
        """Check every node against the root, and count them."""
        return sum(1 for _ in self._walk("", self._root))

    def commit(self, changes: Changes) -> bytes:
        """Store changed values, and return the new root."""
        written: dict[str, bytes | None] = {}
        by_label = {
            table + "/": {k: v if v is DELETED else Raw(_encode(v)) for k, v in items.items()}
            for table, items in changes.items()
            if items
        }
        tables = self._branch("", self._node("", self._root), by_label, 0, written)
        root = self._save("", tables, self._root, written)
        assert root, "the trail's own table is never empty"
        self._session.save_state(written)
        return bytes.fromhex(root)

    def _branch(
        self,
        path: str,
        node: _Node,
        by_label: Mapping[str, dict[str, Any]],
        depth: int,
        written: dict[str, bytes | None],
    ) -> _Node:
        children = node.children.copy()
        for label, changes in by_label.items():
            below, old = path + label, children.pop(label, None)
            child = self._change(below, self._node(below, old), changes, depth, written)
            if digest := self._save(below, child, old, written):
                children[label] = digest
        return _Node({}, children)

    def _change(
        self,
        path: str,
        node: _Node,
        changes: dict[str, Any],
        depth: int,
        written: dict[str, bytes | None],
    ) -> _Node:
        if not node.children:
            items = node.items | changes
            for key, value in changes.items():
                if value is DELETED:
                    del items[key]
            if len(items) <= _LEAF_ITEMS:
                return _Node(items)
            node, changes = _NOTHING, items
        by_label: dict[str, dict[str, Any]] = {}
        for key, value in changes.items():
            by_label.setdefault(_route(key)[depth], {})[key] = value
        return self._branch(path, node, by_label, depth + 1, written)

    def _save(
        self, path: str, node: _Node, old: str | None, written: dict[str, bytes | None]
    ) -> str | None:
        """Put `node` in the place of the one whose hash is `old`, and return its hash."""
        data = _encode(node) if node.items or node.children else None
        digest = sha256(data).hexdigest() if data else None
        if digest != old:
            written[path] = data
            if digest:
                self._remember(digest, node)
            if old:
                self._cache.pop(old, None)
        return digest

    def _walk(self, path: str, digest: str | None) -> Iterator[_Node]:
        node = self._node(path, digest)
        yield node
        for label, child in node.children.items():
            yield from self._walk(path + label, child)

    def _node(self, path: str, digest: str | None, stored: Any = None) -> _Node:
        if digest is None:
            return _NOTHING
        if (node := self._cache.get(digest)) is None:
            data = stored or self._session.state_node(path)
            if not isinstance(data, bytes) or sha256(data).hexdigest() != digest:
                raise _altered(path)
            try:
                node = _decode(data)
            except (ValueError, RecursionError, msgspec.DecodeError):
                raise _altered(path) from None
            self._remember(digest, node)
        return node

    def _remember(self, digest: str, node: _Node) -> None:
        if len(self._cache) >= _CACHED_NODES:
            self._cache.clear()
        self._cache[digest] = node


EMPTY = State(cast(Session, None), None)
"""The state of a trail that is not written yet. With no root, it never reads."""


def _altered(path: str) -> Tampered:
    return Tampered(
        f"The signed state was edited or deleted at {path or 'its root'!r}."
        " Run `sealtrail verify` on the trail."
    )


class PendingState:
    """Changes on top of another state, which sees none of them."""

    __slots__ = ("_base", "changes")

    def __init__(self, base: State | PendingState) -> None:
        self._base = base
        self.changes: Changes = {}

    def get(self, table: str, key: str, default: Any = None) -> Any:
        changed = self.changes.get(table)
        if changed is None or key not in changed:
            return self._base.get(table, key, default)
        return default if changed[key] is DELETED else changed[key]

    def items(self, table: str) -> Iterator[tuple[str, Any]]:
        changed = dict(self.changes.get(table, {}))
        yield from (item for item in self._base.items(table) if item[0] not in changed)
        yield from (item for item in changed.items() if item[1] is not DELETED)

    def put(self, table: str, key: str, value: Any) -> None:
        self.changes.setdefault(table, {})[key] = value

    def delete(self, table: str, key: str) -> None:
        self.put(table, key, DELETED)

    def absorb(self, other: PendingState) -> None:
        for table, items in other.changes.items():
            self.changes.setdefault(table, {}).update(items)
