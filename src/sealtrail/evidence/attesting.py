"""Writing a run's manifest and handoff, and having it timestamped, when it ends."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import cast

import msgspec

from sealtrail.errors import BadInput, RecordingFailed, StorageError, add_note
from sealtrail.evidence import artifacts
from sealtrail.evidence.authority import Authority
from sealtrail.evidence.bundles import Bundle, RunSubject
from sealtrail.evidence.documents import already_exists
from sealtrail.evidence.facts import facts_of
from sealtrail.evidence.options import Handoff, Location, Manifest
from sealtrail.evidence.proving import prove
from sealtrail.evidence.statements import (
    Artifact,
    CitedManifest,
    HandoffFile,
    ManifestFile,
    Output,
    RefusedArtifact,
    digest_of,
)
from sealtrail.evidence.timestamps import timestamp_soon
from sealtrail.trail import Run

_UNSEALED = cast(Bundle, None)


class EvidenceFailed(RecordingFailed):
    """The run succeeded, and an artifact, manifest or handoff then failed. Use `output`."""

    def __init__(self, message: str, output: object = None, manifest: Path | None = None) -> None:
        super().__init__(message, output)
        self.manifest = manifest
        """The manifest, if it was written."""


def checked_options(manifest: Manifest | Location | None, timestamp: str | None) -> Manifest | None:
    """Refuse options that cannot work. An adapter calls this when it is given them."""
    if timestamp is not None:
        Authority(timestamp)
    return manifest if manifest is None or isinstance(manifest, Manifest) else Manifest(manifest)


@contextmanager
def attest(
    run: Run,
    manifest: Manifest | Location | None = None,
    *,
    timestamp: str | None = None,
    output: Callable[[], object] | None = None,
    files: Iterable[Location] = (),
) -> Iterator[Run]:
    """`with run:`, and then its evidence, whether it succeeded or failed.

    `timestamp` is an authority's URL. The other two are read when the run has ended: `output`
    gives what the summarizer receives (by default `run.result`), and `files` are more artifacts.
    """
    options = checked_options(manifest, timestamp)
    if options:
        _require_room(options, run.id)
    with ExitStack() as last:
        started = False
        try:
            with run:
                started = True
                if timestamp:
                    last.callback(timestamp_soon, run.trail, timestamp)
                yield run
        except BaseException as error:
            if options and started:
                try:
                    _write(run, options, None, files)
                except Exception as problem:
                    add_note(error, f"sealtrail: {_explain(run, problem)}")
            raise
        if options:
            result = output() if output else run.result
            try:
                _write(run, options, result, files)
            except Exception as problem:
                message = f"The run succeeded, but {_explain(run, problem)}"
                raise EvidenceFailed(message, result, run.manifest_path) from problem


def _require_room(options: Manifest, run_id: str) -> None:
    handoff = [options.handoff_path_for(run_id)] if options.handoff else []
    for path in (options.path_for(run_id), *handoff):
        if os.path.lexists(path):
            raise already_exists(path)
    if not options.root.is_dir():
        raise BadInput(f"The project root {options.root} is not a folder. Check the path.")


def _explain(run: Run, problem: Exception) -> str:
    cause = str(problem).rstrip(".")
    if run.manifest_path:
        return f"its evidence is incomplete: {cause}. Its manifest is {run.manifest_path}."
    return f"its manifest was not written: {cause}."


def _write(run: Run, options: Manifest, result: object, files: Iterable[Location]) -> None:
    proof, proved = prove(run.trail, None, run, content=False, for_manifest=True)
    if proof.subject != RunSubject(run.id, complete=True):
        raise StorageError("the run's end is not in the trail")
    facts = facts_of(proved.records)
    succeeded = facts["run"].status == "succeeded"
    found, refusals = _artifacts(options.root, [*options.artifacts, *files])
    names = dict.fromkeys(task.name for task in facts["tasks"] if task.name)
    manifest = ManifestFile(
        format="sealtrail-manifest/1",
        id=os.urandom(16).hex(),
        task_refs=_clean(run, options.task_refs) or list(names),
        artifacts=found,
        refused_artifacts=[RefusedArtifact(each.name, each.problem) for each in refusals],
        output=_output(run, options, result) if succeeded else None,
        seal=_UNSEALED,
        **facts,
    )
    run.manifest_path = _publish(run, manifest, options.path_for(run.id))
    if refusals:
        raise BadInput("; ".join(map(str, refusals)))
    if options.handoff and succeeded:
        handoff = _handoff(run, options.handoff, manifest, run.manifest_path.name)
        run.handoff_path = _publish(run, handoff, options.handoff_path_for(run.id))


def _artifacts(root: Path, paths: list[Location]) -> tuple[list[Artifact], list[artifacts.Refused]]:
    found, refusals = {}, []
    for path in dict.fromkeys(root / each for each in paths):
        try:
            artifact = artifacts.describe(root, path)
            found[artifact.path] = artifact
        except artifacts.Refused as refusal:
            refusals.append(refusal)
    return list(found.values()), refusals


def _output(run: Run, options: Manifest, result: object) -> Output | None:
    capture = options.capture_beside(run.trail.capture)
    if capture.mode == "metadata":
        return None
    # In full, the result alone: a framework's output object also holds prompts and inputs.
    summary = capture.mode == "summary"
    body = msgspec.json.decode(capture.body(result if summary else run.result, b""))
    return Output(
        "summary" if summary else "full",
        body.get("content"),
        capture.max_bytes,
        cut="cut" in body,
        redacted="redacted" in body,
        withheld=body.get("withheld"),
    )


def _handoff(run: Run, asked: Handoff, manifest: ManifestFile, name: str) -> HandoffFile:
    sender, recipient, produced = _clean(run, [asked.sender, asked.recipient, asked.produced])
    recheck = " --root PROJECT_FOLDER" if manifest.artifacts else ""
    return HandoffFile(
        format="sealtrail-handoff/1",
        id=os.urandom(16).hex(),
        run=manifest.run,
        sender=sender,
        recipient=recipient,
        produced=produced or ", ".join(each.path for each in manifest.artifacts) or "No files.",
        limitations=_clean(run, asked.limitations),
        tool_failures=manifest.tool_failures,
        findings=manifest.findings,
        how_to_verify=[
            "Get the sender's verifier key (VKEY) by another route than this file.",
            f"sealtrail verify {shlex.quote(name)} --key VKEY{recheck}",
            *_clean(run, asked.how_to_verify),
        ],
        manifest=CitedManifest(name, sha256(manifest.to_json()).hexdigest(), digest_of(manifest)),
        artifacts=manifest.artifacts,
        seal=_UNSEALED,
    )


def _clean(run: Run, texts: list[str]) -> list[str]:
    return [str(run.trail.capture.clean(text)) for text in texts]


def _publish(run: Run, statement: ManifestFile | HandoffFile, path: Path) -> Path:
    """Seal the statement's digest, and write it with the proof of that."""
    trail = run.trail
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = trail.draft(statement.KIND, name=run.name, run=run)
    # After redaction, which may take a digest for a secret.
    draft.meta.update(digest=digest_of(statement), artifacts=len(statement.artifacts))
    index = trail.transact(lambda tx: tx.append(draft))
    trail.settle()
    statement.seal = prove(trail, index, None, content=False, for_manifest=True)[0]
    return statement.write(path)
