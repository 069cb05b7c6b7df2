"""Posting alerts, by the Standard Webhooks convention.

The trail is the queue. A file in the home folder says how far it has been read, and holds the one
message that is not yet delivered, so a restart loses nothing and repeats that message at most.
"""

from __future__ import annotations

import hmac
import logging
import os
import random
import secrets
import threading
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from sealtrail.errors import BadInput, SealtrailError, Tampered
from sealtrail.files import write_new, writing
from sealtrail.outbound import PostFailed, host_of, http_address, post
from sealtrail.trail import Trail
from sealtrail.web.alerts.events import Event, sealed_events, witness_faults
from sealtrail.web.alerts.message import Burst
from sealtrail.web.render import title_of
from sealtrail.web.tokens import digest
from sealtrail.web.watch import Watch

SECRET_VARIABLE = "SEALTRAIL_ALERT_SECRET"
LOOK_EVERY = 0.5
QUIET = 1.0
"""A burst ends after this many seconds without an event, or `LONGEST_BURST` after its first."""
LONGEST_BURST = 5.0
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60.0
_TIMEOUT = 10.0
_STRIDE = 20_000
_OF_INTEGRITY = {"tampered": "tampered", "untrusted": "untrusted", "missing": "unreadable"}

log = logging.getLogger("sealtrail")


class _Progress(msgspec.Struct):
    origin: str
    next: int
    """The events of the records before this index are delivered, or in `body`."""
    faults: list[Event] = []
    """Those that the receiver has been told of, and that still stand."""
    id: str = ""
    body: str = ""


def signing_secret(home: Path) -> bytes:
    """From the environment, or else from the home folder, where it is made once."""
    source, text = SECRET_VARIABLE, os.environ.get(SECRET_VARIABLE)
    if not text:
        path = _folder(home) / "secret"
        with suppress(FileExistsError):
            write_new(path, b"whsec_" + b64encode(secrets.token_bytes(32)) + b"\n")
        source, text = str(path), path.read_text(errors="replace")
    with suppress(ValueError):
        if len(secret := b64decode(text.strip().removeprefix("whsec_"), validate=True)) >= 24:
            return secret
    raise BadInput(
        f"{source} must hold at least 24 bytes in base64."
        " Make them with `echo whsec_$(openssl rand -base64 32)`."
    )


def _folder(home: Path) -> Path:
    home.mkdir(0o700, parents=True, exist_ok=True)
    (home / "alerts").mkdir(0o700, exist_ok=True)
    return home / "alerts"


class Sender:
    """Follows a trail for one receiver. `site` is where people reach the dashboard."""

    def __init__(self, trail: Trail, url: str, site: str, secret: bytes) -> None:
        if not http_address(url):
            raise BadInput("--alert is an http:// or https:// address that takes a POST.")
        self._trail, self._url, self._site, self._secret = trail, url, site.rstrip("/"), secret
        name = digest(f"{trail.store.identity} {url}")[:32]
        self._path = _folder(trail.keys.home) / f"{name}.json"
        self._stopped = threading.Event()
        self._damaged_at: datetime | None = None
        self.failing = False
        """Whether the last attempt to post failed."""
        try:
            self._progress = msgspec.json.decode(self._path.read_bytes(), type=_Progress)
        except FileNotFoundError:  # A new receiver hears of what happens from now on.
            self._progress = _Progress("", 0)
            with suppress(Tampered):
                head = trail.checkpoint()
                self._progress = _Progress(head.origin, head.size)
            self._save()
        except msgspec.DecodeError:
            raise BadInput(f"{self._path} is damaged. Delete it to alert from now on.") from None

    def start(self, watch: Watch) -> None:
        threading.Thread(
            target=self._run, args=[watch], name="sealtrail-alert", daemon=True
        ).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, watch: Watch) -> None:
        while not self._stopped.is_set():
            try:
                if self._progress.body:
                    self._deliver()
                else:
                    self._gather(watch)
            except Exception:  # Were this thread to end, nobody would hear of anything again.
                log.exception("An alert could not be prepared.")
                self._stopped.wait(LONGEST_BURST)

    def _gather(self, watch: Watch) -> None:
        """Wait for a burst of events, and keep its message."""
        burst, progress = Burst(), msgspec.structs.replace(self._progress)
        first = latest = 0.0
        while not self._stopped.wait(LOOK_EVERY):
            before = burst.events
            self._look(watch, burst, progress)
            now = time.monotonic()
            if burst.events > before:
                first, latest = first or now, now
            if burst.events and (now - latest >= QUIET or now - first >= LONGEST_BURST):
                progress.id = f"msg_{secrets.token_hex(12)}"
                progress.body = burst.body(title_of(self._trail.location), self._site)
                self._progress = progress
                self._save()
                return

    def _look(self, watch: Watch, burst: Burst, progress: _Progress) -> None:
        integrity = watch.status()
        faults = [Event(kind)] if (kind := _OF_INTEGRITY.get(integrity.status)) else []
        if integrity.damaged_at != self._damaged_at:  # It may have been put right already.
            self._damaged_at = integrity.damaged_at
            faults.append(Event("tampered"))
        known = integrity.status in ("intact", "untrusted")
        try:
            if integrity.status != "missing":
                faults += witness_faults(self._trail)
                self._read(burst, progress)
        except SealtrailError as error:
            watch.take_note(error)
            known = False
        # Nothing counts as cleared while the trail cannot be checked.
        faults = list(dict.fromkeys(faults if known else [*progress.faults, *faults]))
        for fault in faults:
            if fault not in progress.faults:
                burst.add(fault)
        for fault in progress.faults:
            if fault not in faults:
                burst.add(Event("cleared", name=f"{fault.type} {fault.name or ''}".rstrip()))
        progress.faults = faults

    def _read(self, burst: Burst, progress: _Progress) -> None:
        head = self._trail.checkpoint()
        if head.origin != progress.origin:  # It was restored, or is another trail altogether.
            restored = next(self._trail.query("trail.restore", limit=1, newest_first=True), None)
            progress.next = min(progress.next, restored.index if restored else 0)
        progress.origin, progress.next = head.origin, min(progress.next, head.size)
        while progress.next < head.size:
            end = min(progress.next + _STRIDE, head.size)
            try:
                events = sealed_events(self._trail, progress.next, end)
            except Tampered:  # That gets an alert, and must not keep back those of later records.
                progress.next = end
                raise
            for index, event in events:
                burst.add(event, index)
            progress.next = end

    def _deliver(self) -> None:
        """Every failure is tried again, as a wrong address or secret may yet be put right."""
        pause = FIRST_PAUSE
        while not self._stopped.is_set():
            try:
                self._post(self._progress.id, self._progress.body.encode())
            except PostFailed as error:
                self.failing = True
                log.warning(
                    "%s did not take an alert: %s. Trying again in %.0f s.",
                    *(host_of(self._url), error, pause),
                )
                self._stopped.wait(pause * random.uniform(0.8, 1.2))
                pause = min(2 * pause, LONGEST_PAUSE)
            else:
                self.failing, self._progress.body = False, ""
                self._save()
                return

    def _post(self, id: str, body: bytes) -> None:
        now = str(int(time.time()))
        signature = hmac.digest(self._secret, f"{id}.{now}.".encode() + body, "sha256")
        headers = {
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }
        post(self._url, body, "application/json", _TIMEOUT, headers=headers)

    def _save(self) -> None:
        with writing(self._path, replace=True) as file:
            file.write(msgspec.json.encode(self._progress))
