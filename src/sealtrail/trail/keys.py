"""The keys that this machine signs with and trusts."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from sealtrail.errors import BadInput, KeyProblem
from sealtrail.files import alone_in, write_new
from sealtrail.proof.note import NoteError, Signer, Verifier

Key = TypeVar("Key", Signer, Verifier)
MAX_KEY_FILE_BYTES = 1024 * 1024


def home() -> Path:
    """The folder of keys and last-seen checkpoints."""
    if chosen := os.environ.get("SEALTRAIL_HOME"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("sealtrail", appauthor=False)


def generate() -> Signer:
    return Signer("sealtrail", os.urandom(32))


def read_text(path: Path) -> str:
    """A small file that a person may have saved, with any line ends."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_KEY_FILE_BYTES + 1)
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(text) > MAX_KEY_FILE_BYTES:
        raise BadInput(f"{path} is larger than 1 MiB, which no key or checkpoint is.")
    return text


def _parse_all(text: str, parse: Callable[[str], Key], source: object, kind: str) -> list[Key]:
    words = (word for line in text.splitlines() for word in line.partition("#")[0].split())
    try:
        return [parse(word.strip("\"'")) for word in words]
    except NoteError as error:
        command = "export" if kind == "signing" else "show"
        raise KeyProblem(
            f"{source} is not a {kind} key: {error}. Use what `sealtrail keys {command}` prints."
        ) from None


def parse_verifiers(
    given: str | os.PathLike[str] | Verifier | Iterable[str | Verifier],
) -> list[Verifier]:
    """Verifier keys, each given as itself or as a file that holds some."""
    if isinstance(given, Verifier):
        return [given]
    if not isinstance(given, (str, os.PathLike)):
        return [key for item in given for key in parse_verifiers(item)]
    text, source = os.fspath(given), "That"
    if os.path.exists(text):
        text, source = read_text(Path(text)), text
    elif "+" not in text:
        raise KeyProblem("That is neither a file nor a key. Use what `sealtrail keys show` prints.")
    if Signer.PREFIX in text:
        raise KeyProblem(
            f"{source} is a signing key: keep it secret. Use what `sealtrail keys show` prints."
        )
    if not (keys := _parse_all(text, Verifier.parse, source, "verifier")):
        raise KeyProblem(f"{source} holds no key. Use what `sealtrail keys show` prints.")
    return keys


def parse_signer(text: str, source: object) -> Signer:
    keys = _parse_all(text, Signer.parse, source, "signing")
    if len(keys) != 1:
        raise KeyProblem(f"{source} must hold one key, as `sealtrail keys export` prints it.")
    return keys[0]


class Keyring:
    """`SEALTRAIL_KEY` and the home folder, as they were when this was made."""

    def __init__(self) -> None:
        self.home = home()
        self.default_path = self.home / "signing.key"
        self._supplied = os.environ.get("SEALTRAIL_KEY", "").strip()

    @property
    def supplied(self) -> bool:
        """Whether the environment gives the signing keys."""
        return bool(self._supplied)

    def signers(self) -> list[Signer]:
        """The keys that can sign here. New trails get the first."""
        if self._supplied:
            return _parse_all(self._supplied, Signer.parse, "SEALTRAIL_KEY", "signing")
        return self._stored()

    def _stored(self) -> list[Signer]:
        paths = [self.default_path, *sorted(self.home.glob("keys/*.key"))]
        return [parse_signer(read_text(path), path) for path in paths if os.access(path, os.F_OK)]

    def signer_for(self, verifier: Verifier) -> Signer | None:
        return next((key for key in self.signers() if key.verifier == verifier), None)

    def default(self) -> Signer:
        """The key for a new trail, made on first use."""
        if not self._supplied and not os.access(self.default_path, os.F_OK):
            key = generate()
            if self.keep(key, self.default_path):
                logging.getLogger("sealtrail").warning(
                    "sealtrail made a signing key: %s\n"
                    "Back it up: trails that it signs can be extended only with it. In a container"
                    " or CI, set SEALTRAIL_KEY to what `sealtrail keys export` prints.",
                    self.default_path,
                )
        return self.signers()[0]

    def keep(self, key: Signer, path: Path | None = None) -> bool:
        """Store a key, unless its file exists."""
        path = path or self.home / "keys" / f"{key.verifier.public_key[:8].hex()}.key"
        try:
            self.home.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(0o700, exist_ok=True)
            write_new(path, f"{key.export()}\n".encode())
        except OSError as error:
            if os.access(path, os.F_OK):
                return False
            raise KeyProblem(
                f"A signing key cannot be kept in {self.home}: {error.strerror}. Point"
                " SEALTRAIL_HOME at a writable folder, or set SEALTRAIL_KEY to what"
                " `sealtrail keys generate` prints."
            ) from None
        return True

    def trusted(self) -> list[Verifier]:
        """Every key whose signature counts here: this machine's own, and those added."""
        own = [*self.signers(), *(self._stored() if self._supplied else ())]
        path = self.home / "trusted"
        added = read_text(path) if os.access(path, os.F_OK) else ""
        keys = [
            *(key.verifier for key in own),
            *_parse_all(added, Verifier.parse, path, "verifier"),
        ]
        return list(dict.fromkeys(keys))

    def trust(self, verifier: Verifier) -> bool:
        """Trust a key from now on. False if it was trusted already."""

        def add() -> bool:
            with (self.home / "trusted").open("a", encoding="utf-8") as file:
                if new := verifier not in self.trusted():
                    file.write(f"\n{verifier}\n")
            return new

        try:
            self.home.mkdir(0o700, parents=True, exist_ok=True)
            return alone_in(self.home, add)
        except OSError as error:
            raise KeyProblem(
                f"The key cannot be kept in {self.home}: {error.strerror}."
                " Point SEALTRAIL_HOME at a writable folder, or pass --key to `verify`."
            ) from None
