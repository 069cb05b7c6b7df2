"""What models have written, so that an input which is given after them need not be distrusted."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from sealtrail.gate.history.values import all_texts, keep, text_of

MAX_CHARACTERS = 2_000_000
_REPLY_SIZE = 100  # What a reply counts for besides its characters.
_SEPARATORS = re.compile(r"[\W_]+")


class Replies:
    """A reply that is not known could hold any value."""

    def __init__(self) -> None:
        self.has_any = False
        self.size = 0
        self._is_whole = True
        self._texts: list[str | None] = []

    def forget(self) -> None:
        self.has_any, self._is_whole = True, False

    def begin(self) -> int | None:
        """The number to `end` a reply by, if it is to be kept. It may be streamed before then."""
        self.has_any = True
        if not self._is_whole:
            return None
        self._texts.append(None)
        return len(self._texts) - 1

    def end(self, number: int, reply: Any) -> None:
        if reply is not None and (kept := keep({"reply": reply})):
            text = " ".join(_bare(text_of(leaf)) for leaf in all_texts(kept.value))
            if (size := self.size + len(text) + _REPLY_SIZE) <= MAX_CHARACTERS:
                self._texts[number], self.size = text, size
                return
        self.forget()

    def so_far(self) -> Callable[[str], bool] | None:
        """A test that a value is in none of the replies begun so far. None if it cannot be told."""
        if not (self._is_whole and (count := len(self._texts))):
            return None

        def lacks(value: str) -> bool:
            bare = _bare(value)
            return all(text is not None and bare not in text for text in self._texts[:count])

        return lacks


def _bare(text: str) -> str:
    """A program may cut a value out of a reply, or tidy it, before it hands it on."""
    return _SEPARATORS.sub("", text).casefold()
