"""Finds personal data that has a shape: e-mail addresses, phone numbers, IBANs, IP addresses."""

from __future__ import annotations

import re2

_SHAPES = {
    "EMAIL": rb"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    "IBAN": rb"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b",
    "PHONE": rb"\+\d(?:[ .()-]{0,2}\d){7,14}",
    "IP": rb"\b\d{1,3}(?:\.\d{1,3}){3}\b",
}


def without_personal(text: bytes) -> bytes:
    for kind, shape in _SHAPES.items():
        text = re2.sub(shape, f"[{kind}]".encode(), text)
    return text
