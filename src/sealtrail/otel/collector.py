"""OTLP over HTTP, in protobuf.

The SDK's exporter is not used: it takes a redirect or a partial rejection for success, and reads
addresses and credentials from the environment.
"""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from threading import Event

import httpx
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from sealtrail.errors import BadInput, SealtrailError
from sealtrail.otel.spans import Span, span_id, trace_id
from sealtrail.outbound import http_address
from sealtrail.text import count, visible

MAX_SPANS, MAX_BYTES = 512, 2**20  # A request is sent when it holds this much.
_TRY_AGAIN = (429, 502, 503, 504)
_LONGEST_PAUSE = 30.0
_SAMPLED = 1

log = logging.getLogger("sealtrail")


class ExportFailed(SealtrailError):
    """The collector lacks some spans. Fix the cause, and export again from `start`."""

    def __init__(self, why: str, start: int) -> None:
        super().__init__(f"{why}. The trail has lost nothing: export again with --start {start}.")
        self.start = start


class _Unavailable(Exception):
    def __init__(self, why: str, pause: float = 0) -> None:
        super().__init__(why)
        self.pause = pause


class Collector:
    """Gathers spans into requests, and returns from `flush` only once they are taken."""

    def __init__(
        self, endpoint: str, headers: Mapping[str, str], service: str, timeout: float, done: Event
    ) -> None:
        self._url, self._timeout, self._done = _url(endpoint), timeout, done
        self._http = httpx.Client(headers=dict(headers), timeout=timeout)
        self._http.headers["content-type"] = "application/x-protobuf"
        self._service = service
        self._start_request()
        self.sent = self._reached = 0
        self.resume = 0
        """Every span that the records before this index complete has been taken."""

    def add(self, span: Span) -> None:
        sent = self._spans.add(
            trace_id=trace_id(span.trace),
            span_id=span_id(span.trace, span.id),
            parent_span_id=b"" if span.parent is None else span_id(span.trace, span.parent),
            name=span.name,
            kind="SPAN_KIND_CLIENT" if span.client else "SPAN_KIND_INTERNAL",
            start_time_unix_nano=span.start * 1000,
            end_time_unix_nano=span.end * 1000,
            flags=_SAMPLED,
        )
        add = sent.attributes.add
        for key, value in span.attributes.items():
            if isinstance(value, str):
                add(key=key).value.string_value = value
                self._bytes += len(value) if value.isascii() else 4 * len(value)
            elif isinstance(value, bool):
                add(key=key).value.bool_value = value
            elif value is not None:
                add(key=key).value.int_value = value
        if span.error is not None:
            sent.status.code, sent.status.message = sent.status.STATUS_CODE_ERROR, span.error
            self._bytes += 4 * len(span.error)
        if len(self._spans) >= MAX_SPANS or self._bytes >= MAX_BYTES:
            self.flush()

    def reached(self, index: int) -> None:
        """All the spans that the records before `index` complete have been added."""
        self._reached = index
        if not self._spans:
            self.resume = index

    def flush(self) -> None:
        if self._spans:
            self._deliver(self._request.SerializeToString())
            self.sent += len(self._spans)
            self.resume = self._reached
            self._start_request()

    def close(self) -> None:
        self._http.close()

    def _start_request(self) -> None:
        self._request, self._bytes = ExportTraceServiceRequest(), 0
        ours = self._request.resource_spans.add()
        ours.resource.attributes.add(key="service.name").value.string_value = self._service
        self._spans = ours.scope_spans.add(scope={"name": "sealtrail"}).spans

    def _deliver(self, body: bytes) -> None:
        """Try again and again until `done` is set, and from then on for `timeout` seconds."""
        backoff, deadline = 0.1, None
        while True:
            if deadline is None and self._done.is_set():
                deadline = time.monotonic() + self._timeout
            try:
                return self._post(body)
            except _Unavailable as problem:
                pause = max(problem.pause, backoff * random.uniform(0.8, 1.2))
                if deadline is not None and time.monotonic() + pause > deadline:
                    raise ExportFailed(str(problem), self.resume) from None
                log.warning("%s. Trying again in %.1f s.", problem, pause)
            backoff = min(2 * backoff, _LONGEST_PAUSE)
            (time.sleep if deadline else self._done.wait)(pause)

    def _post(self, body: bytes) -> None:
        who = f"The collector at {self._url.netloc.decode()}"  # The rest may be a secret.
        try:
            reply = self._http.post(self._url, content=body)
        except httpx.HTTPError as error:
            raise _Unavailable(f"{who} gave no answer ({type(error).__name__})") from None
        said = f"{who} answered HTTP {reply.status_code}"
        if reply.status_code in _TRY_AGAIN:
            raise _Unavailable(said, _retry_after(reply.headers.get("retry-after", "")))
        if not reply.is_success:
            raise ExportFailed(f"{said}. Check the address and the headers", self.resume)
        answer = ExportTraceServiceResponse()
        try:
            if reply.content and "json" in reply.headers.get("content-type", ""):
                json_format.Parse(reply.text, answer, ignore_unknown_fields=True)
            else:
                answer.ParseFromString(reply.content)
        except (DecodeError, json_format.ParseError):
            raise ExportFailed(f"{said}, but not in OTLP. Check the address", self.resume) from None
        message = visible(answer.partial_success.error_message[:300])
        if rejected := answer.partial_success.rejected_spans:
            raise ExportFailed(f"{who} rejected {count(rejected, 'span')}: {message}", self.resume)
        if message:
            log.warning("%s says: %s", who, message)


def _retry_after(header: str) -> float:
    """Seconds to wait, up to an hour. The header gives either those or a date."""
    if header.isdecimal():
        return min(float(header), 3600)
    date = parsedate_tz(header)
    try:
        return min(mktime_tz(date) - time.time(), 3600) if date else 0
    except (OverflowError, ValueError):
        return 0


def _url(endpoint: str) -> httpx.URL:
    if http_address(endpoint):
        with suppress(httpx.InvalidURL, ValueError):
            url = httpx.URL(endpoint.strip())
            path = url.path.rstrip("/")
            return url if path.endswith("/traces") else url.copy_with(path=f"{path}/v1/traces")
    raise BadInput("The endpoint is a collector's OTLP/HTTP address, such as http://HOST:4318.")
