"""What passes between a waiting call and its approvers, and is for no other reader of the trail.

It lies encrypted in the request's row, so it goes when the request is closed.
"""

from __future__ import annotations

import base64
from typing import Any

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from sealtrail.trail import Trail


class Cipher:
    """Only a holder of the trail's signing key can make one."""

    def __init__(self, trail: Trail) -> None:
        self._box = SecretBox(bytes.fromhex(trail.keyed_digest(b"approval cipher")))

    def encrypt(self, fields: dict[str, Any]) -> str:
        return base64.b64encode(self._box.encrypt(msgspec.json.encode(fields))).decode()

    def decrypt(self, text: str) -> dict[str, Any]:
        """Empty if there is nothing, or if the key that it was written under has been lost."""
        try:
            return msgspec.json.decode(self._box.decrypt(base64.b64decode(text)), type=dict)
        except CryptoError:
            return {}
