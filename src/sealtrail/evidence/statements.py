"""What manifests and handoffs hold, and the seal that ties each to its trail."""

from __future__ import annotations

from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec

from sealtrail.errors import Tampered
from sealtrail.evidence.bundles import Bundle, Proved, RecordSubject, open_bundle
from sealtrail.evidence.documents import Document

Sha256 = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
Count = Annotated[int, msgspec.Meta(ge=0)]
Time = Annotated[str, msgspec.Meta(extra_json_schema={"format": "date-time"})]


class Artifact(Document):
    path: str
    sha256: Sha256
    size: Count
    media_type: str


class RefusedArtifact(Document):
    name: str
    problem: str


class RunFacts(Document):
    id: str
    name: str | None
    status: Literal["succeeded", "failed"]
    error_type: str | None
    started_at: Time
    ended_at: Time
    duration_us: Count
    framework: str | None
    metadata: dict[str, Any]
    records: Count


class TaskFacts(Document):
    id: str | None
    name: str | None
    actor: str | None
    status: Literal["succeeded", "failed", "unknown"]


class Counts(Document):
    tasks: Count
    task_failures: Count
    tool_calls: Count
    tool_failures: Count


class ToolFailure(Document):
    tool: str | None
    error_type: str | None
    count: Count


class DecisionCount(Document):
    outcome: str | None
    actor: str | None
    name: str | None
    policy: str | None
    shadow: bool
    count: Count


class FindingFacts(Document):
    kind: str
    index: Count
    message: str


class Usage(Document):
    model_calls: Count
    input_tokens: Count
    output_tokens: Count


class Output(Document):
    """The run's result, if it was asked for. `cut` says that it is not all there."""

    mode: Literal["summary", "full"]
    content: Any
    max_bytes: Count
    cut: bool
    redacted: bool
    withheld: str | None


class ManifestFile(Document):
    """What one run did and produced. `seal` proves a record with the digest of all the rest."""

    KIND = "manifest"

    format: Literal["sealtrail-manifest/1"]
    id: str
    run: RunFacts
    task_refs: list[str]
    input_keys: list[str]
    counts: Counts
    tasks: list[TaskFacts]
    tool_failures: list[ToolFailure]
    decisions: list[DecisionCount]
    findings: list[FindingFacts]
    usage: Usage
    artifacts: list[Artifact]
    refused_artifacts: list[RefusedArtifact]
    output: Output | None
    seal: Bundle


class CitedManifest(Document):
    file: str
    sha256: Sha256
    digest: Sha256


class HandoffFile(Document, rename={"sender": "from", "recipient": "to"}):
    KIND = "handoff"

    format: Literal["sealtrail-handoff/1"]
    id: str
    run: RunFacts
    sender: str
    recipient: str
    produced: str
    limitations: list[str]
    tool_failures: list[ToolFailure]
    findings: list[FindingFacts]
    how_to_verify: list[str]
    manifest: CitedManifest
    artifacts: list[Artifact]
    seal: Bundle


def digest_of(statement: ManifestFile | HandoffFile) -> str:
    """Covers all but the seal. The random `id` keeps content from being guessed through it."""
    fields = msgspec.structs.replace(statement, seal=None).to_dict()
    del fields["seal"]
    fields = msgspec.json.Decoder(float_hook=_plain).decode(msgspec.json.encode(fields))
    return sha256(msgspec.json.encode(fields, order="sorted")).hexdigest()


def _plain(text: str) -> float:
    """Many JSON tools save 1.0 as 1."""
    return int(number) if (number := float(text)).is_integer() else number


def open_statement(statement: ManifestFile | HandoffFile) -> Proved:
    proved = open_bundle(statement.seal)
    sealed = [(record.kind, record.run, record.meta.get("digest")) for record in proved.records]
    expected = [(statement.KIND, statement.run.id, digest_of(statement))]
    if sealed != expected or not isinstance(statement.seal.subject, RecordSubject):
        raise Tampered(f"it is not the {statement.KIND} that was sealed: a field was edited")
    return proved
