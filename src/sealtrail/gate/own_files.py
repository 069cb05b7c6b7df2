"""Finds a gate's own key, policy and trail in a tool's arguments.

Any word of any text may be a path, so each is resolved as a shell or a file tool would resolve it.
A program that builds a path at run time cannot be seen through.
"""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatch
from typing import Any
from urllib.parse import unquote

from sealtrail.errors import SealtrailError
from sealtrail.fields import fields_of
from sealtrail.store import open_store
from sealtrail.trail import Trail
from sealtrail.trail.keys import home

_SIDE_FILES = ("", "-wal", "-shm", "-journal")
_LONGEST_PATH = 4096
_MOST_FOLDERS = 16  # That one call's relative paths are tried in.
_SETTLED = 20_000_000  # Nanoseconds, after which a folder's time shows every change.
_SCALARS = frozenset({int, float, bool, type(None)})
_BREAKS = r"""\s;|&<>(),=:'"`@"""
_WORD = re.compile(rf"[^{_BREAKS}]+")
_QUOTED = re.compile(r"""'([^'\n]{1,4096})'|"([^"\n]{1,4096})\"""")
_DATABASE = re.compile(r"""postgres(?:ql)?://[^\s'"]{1,4096}""")
_QUOTING = str.maketrans("", "", "'\"\\")
_is_pattern = re.compile(r"(?=[^*?\[\n]*[*?\[])(?=.*?[./].)(?=.*?\w\w)").match
_FROM_SIGN = re.compile(r"[/~*?\[]\S*")
_has_sign = re.compile(r"[/~*?\[]").search


class OwnFiles:
    def __init__(self, trail: Trail | None, policy_source: str | None) -> None:
        self._home = os.path.realpath(trail.keys.home if trail else home())
        self._files: dict[str, str] = {}  # What each is, by its real path.
        self._database = None
        if trail and os.path.isabs(trail.store.identity):
            path = os.path.realpath(trail.store.identity)
            self._files = {path + ending: "trail" for ending in _SIDE_FILES}
        elif trail:
            self._database = trail.store.identity
        if policy_source and os.path.isfile(path := os.path.expanduser(policy_source)):
            self._files[os.path.realpath(path)] = "policy"
        self._listed: object = None
        self._listed_at = -math.inf
        self._looked_in: object = None
        self.names: frozenset[str] = frozenset()
        """The bare names that led to them at the last look."""

    def look_again(self, commit: object) -> frozenset[str]:
        """`names` as they are now. One look serves a commit, as its calls all came before it."""
        if commit is None or commit is not self._looked_in:
            self._list_names()
            self._looked_in = commit
        return self.names

    def named_in(self, args: Mapping[str, Any], *, lease: float = 0) -> str | None:
        """Which of them the arguments name. A look at the working folder lasts `lease` seconds."""
        texts = []
        for value in args.values():
            if type(value) is str:
                texts.append(value)
            elif type(value) not in _SCALARS:
                texts += _texts_in(value)
        if not texts:
            return None
        if (now := time.monotonic()) >= self._listed_at + lease:
            self._list_names()
            self._listed_at = now
        joined = "\n".join(texts)
        return self._search(texts, joined) if self._may_name(joined) else None

    def _may_name(self, text: str) -> bool:
        """A quick look, which clears most text: it has none of their names, and no real path."""
        if "$" in text or "%" in text:
            text = f"{text}\n{_expanded(text)}"
        if "'" in text or '"' in text or "\\" in text:
            text = text.replace("'", "").replace('"', "").replace("\\", "")
        folded = text.casefold()
        for name in self.names:
            if name in folded:
                return True
        if not ("/" in text or "~" in text or "*" in text or "?" in text or "[" in text):
            return False
        exists = _Exists()
        for word in set(_words_with_signs(text)):
            if word[0] == "~" or ".." in word or ("/" in word and exists.at_start("", word)):
                return True
            if _is_pattern(word):
                return True
        return self._database is not None and "postgres" in text

    def _list_names(self) -> None:
        """Learn the bare names that lead to them: their own, and links in the working folder."""
        with suppress(OSError):
            status = os.stat(".")
            if (version := (status.st_ino, status.st_mtime_ns)) == self._listed:
                return
            inodes = {found.st_ino for found in map(_status, self._files) if found}
            with os.scandir() as entries:
                links = [e.name for e in entries if e.is_symlink() or e.inode() in inodes]
            names = [
                *filter(self._what_is, links),
                *map(os.path.basename, [*self._files, self._home]),
            ]
            settled = time.time_ns() - status.st_mtime_ns > _SETTLED
            self.names, self._listed = frozenset(map(str.casefold, names)), settled and version

    def _search(self, texts: list[str], joined: str) -> str | None:
        for url in set(_DATABASE.findall(joined)) if self._database else ():
            with suppress(SealtrailError):
                if open_store(url).identity == self._database:
                    return "trail"
        for path in (*self._files, self._home):  # Such a path may have spaces.
            if " " in path and re.search(rf"{re.escape(path)}(?![\w.-])", joined):
                return self._what_is(path)
        folders, exists = [""], _Exists()
        for word in _words(texts, joined, self.names):
            names = "/" in word or word.casefold() in self.names
            for folder in folders[:1] if os.path.isabs(word) else folders.copy():
                path = os.path.join(folder, word)
                if _is_pattern(word) and (what := self._matched_by(path)):
                    return what
                if names and (".." in word or exists.at_start(folder, word)):
                    for form in {path, os.path.normpath(path)}:
                        if what := self._what_is(form):
                            return what
                    if len(folders) < _MOST_FOLDERS and os.path.isdir(path):
                        folders.append(path)  # As after `cd`, or in a `cwd` argument.
        return None

    def _what_is(self, path: str) -> str | None:
        with suppress(OSError, ValueError):
            real = os.path.realpath(path)
            if real == self._home or real.startswith(self._home + os.sep):
                return "key folder"
            if real in self._files:
                return self._files[real]
            status = os.stat(real)  # A hard link, or another letter case.
            for own, what in (*self._files.items(), (self._home, "key folder")):
                if (theirs := _status(own)) and os.path.samestat(status, theirs):
                    return what
        return None

    def _matched_by(self, pattern: str) -> str | None:
        parts = os.path.abspath(pattern).split(os.sep)
        for own, what in (*self._files.items(), (self._home, "key folder")):
            wanted = own.split(os.sep)
            long_enough = len(parts) == len(wanted) or (
                own == self._home and len(parts) > len(wanted)
            )
            if long_enough and all(map(fnmatch, wanted, parts)):
                return what
        return None


class _Exists(dict[str, bool]):
    """Most words with a slash are no paths, which their first part is enough to show."""

    def at_start(self, folder: str, word: str) -> bool:
        end = word.find("/", len(word) - len(word.lstrip("/")))
        start = (f"{folder}/" if folder else "") + (word if end < 0 else word[:end])
        if start not in self:
            try:
                self[start] = os.access(start, os.F_OK)
            except ValueError:  # No path has such characters.
                self[start] = False
        return self[start] or "/" not in word


def _words(texts: list[str], joined: str, names: frozenset[str]) -> list[str]:
    """Whatever may be a path: absolute ones first, as the others may be relative to them."""
    found = [text.strip() for text in texts]
    forms = [joined]
    if "$" in joined or "%" in joined:
        forms.append(_expanded(joined))
    if "'" in joined or '"' in joined or "\\" in joined:
        forms.append(joined.translate(_QUOTING))
        found += [one or other for one, other in _QUOTED.findall(joined)]
    for form in forms:
        folded = form.casefold()
        has_name = any(name in folded for name in names)
        found += _WORD.findall(form) if has_name else _words_with_signs(form)
    words: dict[str, None] = {}
    for word in dict.fromkeys(found):
        bare = word.rstrip(".!?]}").lstrip("[{")
        if (bare.casefold() in names or _has_sign(bare)) and len(word) <= _LONGEST_PATH:
            if word.startswith("///"):  # A URL's path, which some read as relative.
                words[word[3:]] = None
            for form in (word, bare) if word.isprintable() else ():
                words[os.path.expanduser(form) if form.startswith("~") else form] = None
        elif word.endswith("?") and "." in word:
            words[word] = None
    return sorted(filter(None, words), key=lambda word: not word.startswith("/"))


def _words_with_signs(text: str) -> list[str]:
    """Looking for the signs first spares a look at each word of prose."""
    chunks, done = [], 0
    for found in _FROM_SIGN.finditer(text):
        start = max(text.rfind(" ", done, found.start()), done)
        done = found.end()
        chunks.append(text[start:done])
    return list(filter(_has_sign, _WORD.findall(" ".join(chunks))))


def _expanded(text: str) -> str:
    return unquote(os.path.expandvars(text.encode(errors="replace").decode()))


def _texts_in(value: object) -> list[str]:
    texts: list[str] = []
    ahead: list[Any] = [value]
    seen: dict[int, object] = {}
    while ahead:
        value = ahead.pop()
        if (kind := type(value)) is str:
            texts.append(value)
        elif kind in _SCALARS or id(value) in seen:
            continue
        elif kind is dict or kind is list:
            seen[id(value)] = value
            ahead += [*value.values(), *value] if kind is dict else value
        elif isinstance(value, str):
            texts.append(str.__str__(value))
        elif isinstance(value, os.PathLike) or (
            isinstance(value, bytes) and len(value) <= _LONGEST_PATH
        ):
            texts.append(os.fsdecode(value))
        else:
            seen[id(value)] = value
            if (fields := fields_of(value)) is not None:
                ahead += [*fields.values(), *fields]
            elif isinstance(value, list | tuple | set | frozenset):
                ahead += value
    return texts


def _status(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.stat(path)
    return None
