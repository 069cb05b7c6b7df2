"""RFC 3161: asking a timestamp authority, and checking its answer."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, cast

from sealtrail.errors import BadInput, SealtrailError
from sealtrail.evidence.documents import read_bytes
from sealtrail.extras import needs_extra
from sealtrail.outbound import PostFailed, host_of, http_address, post

if TYPE_CHECKING:
    from rfc3161_client import TimeStampResponse

MAX_TOKEN_BYTES = 64 * 1024
_QUERY = "application/timestamp-query"


class TimestampFailed(SealtrailError):
    """The authority gave no usable timestamp. Nothing was sealed; try again later."""


def _require_extra() -> None:
    with needs_extra("timestamps", "Timestamping"):
        import asn1crypto  # type: ignore[import-untyped]  # noqa: F401
        import rfc3161_client  # noqa: F401


class Certificate:
    """The roots that the user trusts to vouch for a time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        _require_extra()
        from cryptography import x509
        from rfc3161_client import VerifierBuilder

        data = read_bytes(Path(path))
        try:
            if b"-----BEGIN" in data:
                roots = x509.load_pem_x509_certificates(data)
            else:
                roots = [x509.load_der_x509_certificate(data)]
        except (ValueError, x509.InvalidVersion):
            raise BadInput(
                f"{path} holds no certificate. Give the authority's root, as PEM or DER."
            ) from None
        self._verifier = VerifierBuilder(roots=roots).build()

    def time_of(self, token: bytes, message: bytes) -> datetime:
        """When the authority saw `message`. Raises `ValueError` unless the token proves it."""
        from rfc3161_client import VerificationError

        response = _granted(token)
        try:
            self._verifier.verify_message(response, message)
        except VerificationError as error:
            raise ValueError(str(error)) from None
        return response.tst_info.gen_time


@dataclass(frozen=True)
class Authority:
    """A timestamp authority, at an address that the user names."""

    url: str = field(repr=False)
    timeout: float = 10.0

    def __post_init__(self) -> None:
        _require_extra()
        if not http_address(self.url):
            raise BadInput("A timestamp authority's address is an http:// or https:// URL.")
        if not 0 < self.timeout <= 3600:
            raise BadInput(f"The timeout is above 0 and at most 3600 seconds, not {self.timeout}.")

    @property
    def name(self) -> str:
        """Its host. The rest of the address may hold a password."""
        return host_of(self.url)

    def stamp(self, message: bytes) -> tuple[bytes, datetime]:
        """The authority's response for `message`, and the time that it states."""
        from rfc3161_client import TimestampRequestBuilder

        request = TimestampRequestBuilder().data(message).build()
        try:
            token = post(self.url, request.as_bytes(), _QUERY, self.timeout, MAX_TOKEN_BYTES)
            answer = _granted(token).tst_info
            asked = request.nonce, request.message_imprint.message
            if (answer.nonce, answer.message_imprint.message) != asked:
                raise ValueError("it answered another request")
        except (PostFailed, ValueError) as error:
            raise TimestampFailed(
                f"{self.name} gave no timestamp: {error}. Check the address, or try again later."
            ) from None
        return token, answer.gen_time


def _granted(token: bytes) -> TimeStampResponse:
    from rfc3161_client import PKIStatus, decode_timestamp_response

    try:
        try:
            response = decode_timestamp_response(token)
        except ValueError:
            response = _decode_loosely(token)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise ValueError("the answer is not an RFC 3161 response") from None
    if response.status != PKIStatus.GRANTED:
        raise ValueError(f"the request was not granted (status {response.status})")
    return response


def _decode_loosely(token: bytes) -> TimeStampResponse:
    """Read a response that is BER but not DER, such as DigiCert's, whose sets are unsorted.

    Its fields are read from a copy in DER. Its signature is still checked on the bytes as they
    came, because sorting the signed attributes would break it.
    """
    from asn1crypto.tsp import TimeStampResp  # type: ignore[import-untyped]
    from rfc3161_client import decode_timestamp_response

    loose = TimeStampResp.load(token, strict=True)
    as_signed = loose["time_stamp_token"].dump()
    strict = decode_timestamp_response(loose.dump(force=True))
    response = SimpleNamespace(
        status=strict.status,
        tst_info=strict.tst_info,
        signed_data=strict.signed_data,
        time_stamp_token=lambda: as_signed,
    )
    return cast("TimeStampResponse", response)
