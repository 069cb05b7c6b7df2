"""Ed25519 keys and signed notes, as c2sp.org/signed-note specifies them."""

from __future__ import annotations

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import TypeVar

from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

MAX_NOTE_LENGTH = 256 * 1024
MAX_SIGNATURES = 100
_ED25519 = b"\x01"
COSIGNATURE_V1 = b"\x04"
_KEY_TYPES = {_ED25519: "a trail's", COSIGNATURE_V1: "a witness's"}
_KEY = re.compile(r"([^\s+\x00-\x1f\ud800-\udfff]+)\+([0-9a-f]{8})\+(\S{44})")
_SIGNATURE = re.compile(r"— ([^\s+]+) (\S+)")
_FORBIDDEN = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")

V = TypeVar("V", bound="Verifier")


class NoteError(ValueError):
    """A key or note is malformed, or a known key's signature on it is wrong."""


class UnknownSigner(NoteError):
    """A note is well formed, but none of the given keys signed it."""


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def from_base64(text: str) -> bytes:
    """Accept only the one spelling that `to_base64` gives, so that no edit goes unnoticed."""
    try:
        data = b64decode(text, validate=True)
    except ValueError:
        raise NoteError("it holds invalid base64") from None
    if to_base64(data) != text:
        raise NoteError("it holds invalid base64")
    return data


def _key_parts(text: str, key_type: bytes) -> tuple[str, str, bytes]:
    if not (match := _KEY.fullmatch(text)):
        raise NoteError("it does not have the form NAME+ID+KEY")
    key = from_base64(match[3])
    if len(key) != 33 or key[:1] not in _KEY_TYPES:
        raise NoteError("it is not an Ed25519 key")
    if key[:1] != key_type:
        raise NoteError(f"it is {_KEY_TYPES[key[:1]]} key, not {_KEY_TYPES[key_type]}")
    return match[1], match[2], key[1:]


@dataclass(frozen=True)
class Verifier:
    """A public key. `str` gives its verifier key."""

    name: str
    public_key: bytes

    TYPE = _ED25519

    @classmethod
    def parse(cls: type[V], text: str) -> V:
        name, key_id, public_key = _key_parts(text, cls.TYPE)
        verifier = cls(name, public_key)
        if verifier.id.hex() != key_id:
            raise NoteError("its id does not match its key")
        return verifier

    @cached_property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + self.TYPE + self.public_key).digest()[:4]

    @cached_property
    def _text(self) -> str:
        return f"{self.name}+{self.id.hex()}+{to_base64(self.TYPE + self.public_key)}"

    def __str__(self) -> str:
        return self._text

    def check(self, text: str, signature: bytes) -> None:
        """Raises `NoteError` unless this key signed `text`."""
        try:
            if len(signature) != 64:
                raise BadSignatureError
            crypto_sign_open(signature + text.encode(), self.public_key)
        except BadSignatureError:
            raise NoteError("its signature is wrong") from None

    def line(self, signature: bytes) -> str:
        """A signature of this key, as it stands in a note."""
        return f"— {self.name} {to_base64(self.id + signature)}\n"


@dataclass(frozen=True)
class Signer:
    """A private key. Only `export` shows it."""

    name: str
    seed: bytes = field(repr=False)

    PREFIX = "PRIVATE+KEY+"

    @classmethod
    def parse(cls, text: str) -> Signer:
        if not text.startswith(cls.PREFIX):
            raise NoteError(f"it does not start with {cls.PREFIX}")
        name, key_id, seed = _key_parts(text.removeprefix(cls.PREFIX), _ED25519)
        signer = cls(name, seed)
        if signer.verifier.id.hex() != key_id:
            raise NoteError("its id does not match its key")
        return signer

    def export(self) -> str:
        return (
            f"{self.PREFIX}{self.name}+{self.verifier.id.hex()}+{to_base64(_ED25519 + self.seed)}"
        )

    @cached_property
    def _pair(self) -> tuple[bytes, bytes]:
        return crypto_sign_seed_keypair(self.seed)

    @cached_property
    def verifier(self) -> Verifier:
        return Verifier(self.name, self._pair[0])

    def sign(self, text: str) -> bytes:
        return crypto_sign(text.encode(), self._pair[1])[:64]

    def signature_line(self, text: str) -> str:
        return self.verifier.line(self.sign(text))


def sign_note(text: str, *signers: Signer) -> str:
    return text + "\n" + "".join(signer.signature_line(text) for signer in signers)


def split_note(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    """A note's text, and each signature line's name and bytes. Nothing is verified."""
    if len(note) > MAX_NOTE_LENGTH:
        raise NoteError(f"it is longer than {MAX_NOTE_LENGTH} characters")
    body, gap, block = note.rpartition("\n\n")
    if not gap or not block.endswith("\n") or _FORBIDDEN.search(note):
        raise NoteError("it is not a signed note")
    lines = block[:-1].split("\n")
    if len(lines) > MAX_SIGNATURES:
        raise NoteError(f"it has more than {MAX_SIGNATURES} signatures")
    signatures = []
    for line in lines:
        match = _SIGNATURE.fullmatch(line)
        if not match or len(signature := from_base64(match[2])) < 5:
            raise NoteError("it has a malformed signature line")
        signatures.append((match[1], signature))
    return body + "\n", signatures


def open_note(note: str, verifiers: Iterable[V]) -> tuple[str, dict[V, bytes]]:
    """A note's text, and the signature of each of `verifiers` that signed it, at least one."""
    text, signatures = split_note(note)
    known = {(verifier.name, verifier.id): verifier for verifier in verifiers}
    signed: dict[V, bytes] = {}
    for name, signature in signatures:
        if verifier := known.get((name, signature[:4])):
            verifier.check(text, signature[4:])
            signed.setdefault(verifier, signature[4:])
    if not signed:
        raise UnknownSigner("it is not signed by the expected key")
    return text, signed
