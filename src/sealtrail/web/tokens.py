"""Who may use a trail's dashboard. Only a digest of each token is kept."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec

from sealtrail.errors import BadInput
from sealtrail.files import alone_in, write_new
from sealtrail.text import visible
from sealtrail.trail import Trail

MAX_NAME = 100
OPERATOR = "operator"


class Holder(msgspec.Struct, frozen=True):
    name: str
    read_only: bool
    created: datetime
    roles: tuple[str, ...] = ()


@dataclass(frozen=True)
class Person:
    """Whoever a request comes from."""

    name: str
    roles: tuple[str, ...]
    via: Literal["token", "proxy"]
    read_only: bool = False
    may_resume: bool = False


def is_operator(roles: Iterable[str]) -> bool:
    return OPERATOR in map(str.casefold, roles)


def checked_name(name: str, what: str = "name", example: str = "finance lead") -> str:
    name = _tidy(name)
    if not 0 < len(name) <= MAX_NAME or visible(name) != name:
        raise BadInput(f"A {what} is 1 to {MAX_NAME} visible characters, such as {example!r}.")
    return name


def digest(token: str) -> str:
    """Tokens are random and long, so a slow hash would add nothing."""
    return sha256(token.strip().encode(errors="replace")).hexdigest()


class Tokens:
    """One file for each token, read at each request, so that a change holds at once.

    They are kept beside the keys: whoever can write only to the trail cannot add one.
    """

    def __init__(self, trail: Trail) -> None:
        self._home = trail.keys.home
        self._folder = self._home / "tokens" / digest(trail.store.identity)[:32]
        self._unsaved: dict[str, Holder] = {}

    def add(self, name: str, *, read_only: bool = False, roles: Iterable[str] = ()) -> str:
        """Make a token that lasts until it is revoked."""
        holder, token = _new(name, read_only, roles)
        self._home.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.parent.mkdir(0o700, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)

        def save() -> None:
            if self._named(name):
                raise BadInput(f"{holder.name} has a token already. Revoke it to make another.")
            write_new(self._folder / f"{digest(token)}.json", msgspec.json.encode(holder))

        alone_in(self._folder.parent, save)
        return token

    def add_unsaved(self, name: str, *, read_only: bool = False) -> str:
        """Make a token that lasts as long as this object."""
        holder, token = _new(name, read_only, ())
        self._unsaved[digest(token)] = holder
        return token

    def revoke(self, name: str) -> None:
        if not (paths := self._named(name)):
            raise BadInput(f"{name} has no token for this trail. See `sealtrail tokens list`.")
        for path in paths:
            alone_in(self._folder, partial(path.unlink, missing_ok=True))

    def person(self, token_digest: str) -> Person | None:
        holder = self._unsaved.get(token_digest) or _read(self._folder / f"{token_digest}.json")
        if holder is None:
            return None
        may_resume = not holder.roles or is_operator(holder.roles)
        return Person(holder.name, holder.roles, "token", holder.read_only, may_resume)

    def holders(self) -> list[Holder]:
        return sorted(self._saved().values(), key=lambda holder: holder.created)

    def _saved(self) -> dict[Path, Holder]:
        return {path: holder for path in self._folder.glob("*.json") if (holder := _read(path))}

    def _named(self, name: str) -> list[Path]:
        wanted = _tidy(name).casefold()
        return [path for path, each in self._saved().items() if each.name.casefold() == wanted]


def _tidy(name: str) -> str:
    return " ".join(name.split())


def _new(name: str, read_only: bool, roles: Iterable[str]) -> tuple[Holder, str]:
    held = tuple(dict.fromkeys(checked_name(role, "role", "finance") for role in roles))
    if read_only and held:
        raise BadInput("A read-only token cannot act in a role. Leave out --read-only or --role.")
    holder = Holder(checked_name(name), read_only, datetime.now(timezone.utc), held)
    return holder, secrets.token_hex(24)


def _read(path: Path) -> Holder | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Holder)
    except (OSError, msgspec.DecodeError):
        return None
