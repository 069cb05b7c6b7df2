"""What of a value is stored: redacted, bounded JSON, or only its digest."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any

import msgspec

from sealtrail.capture.documents import redact_json
from sealtrail.capture.exact import Limits, decode, encode, encode_if_plain, unescapings
from sealtrail.capture.known import concealing, current_scanner, with_concealed
from sealtrail.capture.masking import mask, without_secrets
from sealtrail.capture.personal import PSEUDONYM, Digest, PersonalScanner, pseudonymized
from sealtrail.capture.rules.names import is_secret_name
from sealtrail.capture.rules.values import MARK
from sealtrail.capture.scanner import Scanner
from sealtrail.capture.snapshot import SMALLEST, Snapshot
from sealtrail.errors import BadInput

__all__ = [
    "MARK",
    "PSEUDONYM",
    "Capture",
    "concealing",
    "is_secret_name",
    "mask",
    "plain",
    "pseudonymized",
    "unescapings",
    "without_secrets",
]

_MODES = ("full", "summary", "metadata")
_DEEPEST = 128
_LABEL = Limits(size=1024, depth=4)
_KEYS = Limits(size=4096, depth=1)
# These stop a value that never ends, such as a list that holds itself twice at each level.
_DIGESTED = Limits(size=8 << 20, depth=_DEEPEST, item_cost=32)
_UNCUT = Limits(size=1 << 32, depth=_DEEPEST, item_cost=1 << 13)

_PERSONAL_ID = "sealtrail.personal"

_is_random_id = re.compile(r"[0-9a-f]{16}").fullmatch
_is_vocabulary = re.compile(r"[a-z]+(?:[._][a-z]+)*").fullmatch
_canonical = msgspec.json.Encoder(order="sorted").encode


class _Withheld(Exception):
    """The caller's function failed, so nothing that it was meant to filter may be stored."""


def plain(value: object) -> Any:
    """Anything as JSON data, neither redacted nor cut to size. Never raises."""
    encoded = encode_if_plain(value, _UNCUT, encode)
    return decode(encoded) if encoded else Snapshot(None).take(value, _UNCUT)


class Capture:
    """Decides how much of each record's content is stored.

    `full` stores the content, `summary` what `summarizer` returns for it, and `metadata` only its
    digest, size and key names. `redactor` takes and returns JSON data, between two runs of the
    built-in redaction. `personal` stores e-mail addresses, phone numbers, IBANs and IP addresses
    as pseudonyms. The summarizer gets a deep copy of the content, or with `isolate=False` the
    object itself.
    """

    def __init__(
        self,
        mode: str = "full",
        *,
        summarizer: Callable[[Any], object] | None = None,
        redactor: Callable[[Any], object] | None = None,
        redactor_id: str | None = None,
        personal: bool = False,
        max_bytes: int = 256 * 1024,
        max_depth: int = 64,
        isolate: bool = True,
    ) -> None:
        if mode not in _MODES:
            raise BadInput(f"Unknown capture mode {mode!r}. Use 'full', 'summary' or 'metadata'.")
        if mode == "summary" and summarizer is None:
            raise BadInput("Capture mode 'summary' needs a function: pass summarizer=.")
        for name, function in ("summarizer", summarizer), ("redactor", redactor):
            if function is not None and not callable(function):
                raise BadInput(f"{name} must be a function, not a {type(function).__name__}.")
        if redactor is not None and not (isinstance(redactor_id, str) and redactor_id.strip()):
            raise BadInput("A redactor needs a name for the record: pass redactor_id='pii-v1'.")
        if redactor is None and redactor_id is not None:
            raise BadInput("redactor_id names a redactor, but none was given: pass redactor=.")
        if type(max_bytes) is not int or max_bytes < SMALLEST:
            raise BadInput(f"max_bytes must be a whole number, {SMALLEST} or more: {max_bytes!r}.")
        if type(max_depth) is not int or not 1 <= max_depth <= _DEEPEST:
            raise BadInput(f"max_depth must be a whole number, 1 to {_DEEPEST}: {max_depth!r}.")
        if type(personal) is not bool:
            raise BadInput(f"personal must be True or False, not {personal!r:.60}.")
        self.mode = mode
        self.personal = personal
        if personal:
            redactor_id = f"{redactor_id}+{_PERSONAL_ID}" if redactor_id else _PERSONAL_ID
        self.redactor_id = redactor_id
        """Names all that filters content besides the built-in redaction. Each record states it."""
        self.max_bytes = max_bytes
        self.max_depth = max_depth
        self._summarizer = summarizer
        self._redactor = redactor
        self._isolate = isolate
        self._limits = Limits(max_bytes, max_depth)
        self._digest: Digest | None = None
        self._labels: dict[str, str] = {}
        self._identifiers: dict[str, str] = {}
        self._labelled_by: Scanner | None = None

    def keyed(self, digest: Digest) -> Capture:
        """This capture for one trail, whose keyed digest makes the pseudonyms."""
        if not self.personal:
            return self
        twin = copy.copy(self)
        twin._digest, twin._labels, twin._identifiers = digest, {}, {}
        return twin

    def body(self, content: object, salt: bytes) -> bytes:
        """The JSON object that a record stores for this content. Never raises."""
        try:
            if self.mode == "full":
                if encoded := self._encode_if_plain(content, self._limits, encode):
                    if (scanner := self._scanner()).is_clean(encoded):
                        return b'{"content":%b}' % encoded
                    redacted, is_cut = redact_json(encoded, scanner, self._limits)
                    flags = b',"cut":true' if is_cut else b""
                    flags += b',"redacted":true' if redacted != encoded else b""
                    return b'{"content":%b%b}' % (redacted, flags)
                data, snapshot = self._take(content, self._limits)
                return encode({"content": data, **_flags(snapshot)})
            body, _ = self._describe(content, salt)
            if self.mode == "summary":
                body.pop("keys", None)
                body = self._with_summary(content, body)
            return encode(body)
        except _Withheld as failure:
            mode = {} if self.mode == "full" else {"mode": self.mode}
            return encode({**mode, "withheld": str(failure)})

    def matches(self, content: object, salt: bytes, sha256_hex: str) -> bool:
        """Whether this is the content behind a digest that `body` stored."""
        try:
            body, snapshot = self._describe(content, salt)
        except _Withheld:
            return False
        if body["sha256"] != sha256_hex.lower():
            return False
        if snapshot and snapshot.dropped_items:
            raise BadInput(
                "This content is too large or deep to compare whole, though its first part "
                "matches. To compare all of such content, log it as text or bytes."
            )
        return True

    def clean(self, value: object, *, max_bytes: int | None = None) -> Any:
        """A redacted, bounded copy as JSON data, whatever the mode. Never raises."""
        limits = self._limits
        if max_bytes is not None:
            limits = Limits(max(max_bytes, SMALLEST), self.max_depth)
        if encoded := self._encode_if_plain(value, limits, encode):
            if (scanner := self._scanner()).is_clean(encoded):
                return decode(encoded)
            return decode(redact_json(encoded, scanner, limits)[0])
        try:
            return self._take(value, limits)[0]
        except _Withheld as failure:
            return {"withheld": str(failure)} if isinstance(value, dict) else f"[{failure}]"

    def keeps(self, data: dict[str, Any]) -> bool:
        """Whether `clean` would change nothing in this JSON data, which sealtrail has made."""
        try:
            encoded = encode(data)
        except (TypeError, UnicodeEncodeError):  # A subclass of str, or a lone surrogate.
            return False
        is_plain = self._redactor is None and len(encoded) <= self.max_bytes
        return is_plain and self._scanner().is_clean(encoded)

    def label(self, text: str) -> str:
        """An actor or a name that is safe to store: redacted, short, valid and without NUL."""
        try:
            return self._labels[text]
        except (KeyError, TypeError):
            return self._new_label(text, self._labels, is_ours=_is_random_id)

    def identifier(self, text: str) -> str:
        """The same for a kind, an outcome or an id.

        Records are told apart and paired by these, so the redactor does not see those of the
        forms that sealtrail makes: `tool.start`, or 16 hexadecimal digits.
        """
        if (known := self._identifiers.get(text)) is not None:
            return known
        if _is_random_id(text):
            return text
        return self._new_label(text, self._identifiers, is_ours=_is_vocabulary)

    def stored_forms(self, values: Iterable[object], *, named: bool) -> list[str]:
        """How these labels, or identifiers, are stored: by this capture, or with no redactor."""
        texts = list(map(str, values))
        forms = [*map(self.label if named else self.identifier, texts)]
        if self.redactor_id is not None:
            forms += (_as_label(text, self._label_scanner()) for text in texts)
        return list(dict.fromkeys(forms))

    def _new_label(
        self, text: object, remembered: dict[str, str], is_ours: Callable[[str], object]
    ) -> str:
        scanner = self._label_scanner()
        scanner = PersonalScanner(scanner, self._digest) if self.personal else scanner
        label = _as_label(text, scanner)
        if self._redactor is not None and label and not is_ours(label):
            try:
                label = _as_label(_call("redactor", self._redactor, label), scanner)
            except _Withheld as failure:
                return f"[{failure}]"
        if type(text) is str and len(text) <= _LABEL.size:
            if len(remembered) >= 4096:
                remembered.clear()
            remembered[text] = label
        return label

    def full(self, room: int = 0) -> Capture:
        """The same redaction and bounds, in mode `full`, and for at least `room` bytes."""
        twin = copy.copy(self)
        twin.max_bytes = max(room, self.max_bytes)
        twin._limits = Limits(twin.max_bytes, self.max_depth)
        twin.mode = "full"
        return twin

    def _scanner(self) -> Scanner:
        scanner = current_scanner()
        if scanner is not self._labelled_by:
            self._label_scanner()
        scanner = with_concealed(scanner)
        return PersonalScanner(scanner, self._digest) if self.personal else scanner

    def _label_scanner(self) -> Scanner:
        """Labels are remembered across runs, so only the environment's secrets apply to them."""
        scanner = current_scanner()
        if scanner is not self._labelled_by:
            self._labels.clear()
            self._identifiers.clear()
            self._labelled_by = scanner
        return scanner

    def _encode_if_plain(
        self, value: object, limits: Limits, encoder: Callable[[Any], bytes]
    ) -> bytes | None:
        """The usual case, in which there is nothing to convert or cut, and no redactor to call."""
        return encode_if_plain(value, limits, encoder) if self._redactor is None else None

    def _take(self, value: object, limits: Limits) -> tuple[Any, Snapshot]:
        snapshot = Snapshot(self._scanner())
        if self._redactor is None:
            return snapshot.take(value, limits), snapshot
        # The redactor sees more than will be kept, so that the cut cannot hide a match from it.
        data = snapshot.take(value, limits._replace(size=2 * limits.size + 65536))
        before = encode(data)
        data = _call("redactor", self._redactor, data)
        snapshot.redacted |= encode_if_plain(data, _UNCUT, encode) != before
        return snapshot.take(data, limits), snapshot

    def _describe(self, content: object, salt: bytes) -> tuple[dict[str, Any], Snapshot | None]:
        data, snapshot = content, None
        encoded = self._encode_if_plain(content, _DIGESTED, _canonical)
        if encoded is None or not self._scanner().is_clean(encoded):
            data, snapshot = self._take(content, _DIGESTED)
            encoded = _canonical(data)
        digest = sha256(salt + encoded)
        body: dict[str, Any] = {"mode": self.mode, "size": len(encoded)}
        if snapshot and snapshot.cut:
            body["cut"] = True
            for text in snapshot.cut_texts.values():
                for start in range(0, len(text), 1 << 20):
                    part = text[start : start + (1 << 20)]
                    digest.update(
                        part.encode(errors="surrogatepass") if isinstance(part, str) else part
                    )
        body["sha256"] = digest.hexdigest()
        if type(data) is dict:
            body["keys"] = _key_names(data)
        return body, snapshot

    def _with_summary(self, content: object, body: dict[str, Any]) -> dict[str, Any]:
        assert self._summarizer is not None
        try:
            summary = _call("summarizer", self._summarizer, self._for_summarizer(content))
            data, snapshot = self._take(summary, self._limits)
        except _Withheld as failure:
            return {**body, "withheld": str(failure)}
        return {"content": data, **body, **_flags(snapshot)}

    def _for_summarizer(self, content: object) -> object:
        if not self._isolate:
            return content
        try:
            return copy.deepcopy(content)
        except Exception:
            return plain(content)


def _as_label(value: object, scanner: Scanner) -> str:
    name = value if type(value) is str else plain(value)
    label: str = (name if type(name) is str else encode(name).decode()).replace("\0", "\ufffd")
    encoded = encode_if_plain(label, _LABEL, encode)
    if encoded is None or scanner.suspects(encoded):
        label = Snapshot(scanner).take(label, _LABEL)
    return label


def _key_names(data: dict[str, Any]) -> Any:
    names = list(data)
    return names if len(encode(names)) <= _KEYS.size else Snapshot(None).take(names, _KEYS)


def _call(role: str, function: Callable[[Any], object], argument: object) -> object:
    try:
        return function(argument)
    except Exception as error:
        # Its message may quote the very content that it was meant to remove.
        raise _Withheld(f"the {role} raised {type(error).__name__}") from None


def _flags(snapshot: Snapshot) -> dict[str, bool]:
    return {flag: True for flag in ("cut", "redacted", "lossy") if getattr(snapshot, flag)}
