"""Checking a bundle, manifest or handoff, on any machine."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from sealtrail.capture import Capture
from sealtrail.errors import BadInput, KeyProblem, Tampered
from sealtrail.evidence import artifacts
from sealtrail.evidence.authority import Certificate
from sealtrail.evidence.bundles import (
    Bundle,
    Proved,
    RecordSubject,
    cited_policies,
    open_bundle,
    signatures,
)
from sealtrail.evidence.content import matches, readings, why_not_comparable
from sealtrail.evidence.cosignatures import WitnessKeys, parse_witness_keys, with_cosignatures
from sealtrail.evidence.loading import File, load
from sealtrail.evidence.options import Location
from sealtrail.evidence.reconciling import reconcile
from sealtrail.evidence.statements import HandoffFile, ManifestFile, digest_of, open_statement
from sealtrail.evidence.timestamps import check_stamps
from sealtrail.proof.checkpoint import vouched_for
from sealtrail.text import utc
from sealtrail.trail import Problem, Record, Verdict
from sealtrail.trail.keys import Keyring, parse_verifiers
from sealtrail.trail.reading import Keys

_FINDINGS_LISTED = 20


def verify_file(
    path: Location,
    *,
    key: Keys | None = None,
    root: Location | None = None,
    tsa_cert: Location | None = None,
    content: Location | None = None,
    capture: Capture | None = None,
    witness: WitnessKeys = (),
) -> Verdict:
    """Check a bundle, manifest or handoff. Only an unusable option raises.

    `key` replaces the keys that this machine trusts. `root` is the folder under which to recheck
    artifacts, `tsa_cert` a timestamp authority's root certificate, and `content` a file that one
    of a bundle's records must match, as redacted by `capture`. Each `witness` must have cosigned
    all of its records.
    """
    trusted = Keyring().trusted() if key is None else parse_verifiers(key)
    certificate = None if tsa_cert is None else Certificate(tsa_cert)
    witnesses = parse_witness_keys(witness)
    path = Path(path)
    try:
        file, proved = _open(path, content=content is not None)
    except Tampered as fault:
        return Verdict("tampered", problems=[Problem(fault)])
    except BadInput as error:
        return Verdict("missing", problems=[Problem(error)])

    problems: list[Problem] = []
    if isinstance(file, Bundle):
        if root is not None:
            raise BadInput("A bundle names no artifacts. Give a root only with a manifest.")
        size, notes = len(proved.records), list(_about_bundle(file, proved))
        if content is not None:
            problems += _compare(Path(content), proved.records, capture, notes)
    else:
        if content is not None:
            raise BadInput(f"Content is checked against a bundle, and this is a {file.KIND}.")
        size, notes = file.run.records, list(_about_statement(file))
        problems += _recheck(file, root, notes)
        if isinstance(file, HandoffFile):
            problems += _check_cited(file, path, notes)
    notes += _about_keys(proved)
    checkpoint = proved.checkpoint
    if problems:
        return Verdict("tampered", size, problems, notes, checkpoint)

    if not vouched_for(checkpoint.signer, proved.changes, trusted):
        problems.append(Problem(f"it is signed by a key not trusted here: {checkpoint.signer}"))
    if certificate:
        problems += _check_times(proved, certificate, notes)
    elif proved.stamps:
        notes.append("Its timestamp was not checked: give the authority's certificate.")
    verdict = Verdict("untrusted" if problems else "intact", size, problems, notes, checkpoint)
    return with_cosignatures(verdict, proved, witnesses)


def read_bundle(path: Location, *, key: Keys | None = None) -> Proved:
    """A bundle's `records` and `policies`, with their content, if it verifies under a trusted key.

    Raises `Tampered` if it was edited, `KeyProblem` for another key, and else `BadInput`.
    """
    trusted = Keyring().trusted() if key is None else parse_verifiers(key)
    try:
        file, proved = _open(Path(path), content=True)
    except Tampered as fault:
        raise Tampered(f"{path} is not what was signed: {fault}.") from None
    if not isinstance(file, Bundle):
        raise BadInput(f"{path} is a {file.KIND}, which holds no records. Ask for a bundle.")
    if not vouched_for(proved.checkpoint.signer, proved.changes, trusted):
        raise KeyProblem(
            f"{path} is signed by a key not trusted here: {proved.checkpoint.signer}\n"
            "Get the owner's key by another route, and pass it with --key."
        )
    return proved


def _open(path: Path, *, content: bool = False) -> tuple[File, Proved]:
    file = load(path, content=content)
    try:
        return file, open_bundle(file) if isinstance(file, Bundle) else open_statement(file)
    except UnicodeError as error:
        raise Tampered(f"it is not in the form in which it was written: {error!s:.200}") from None


def _about_bundle(bundle: Bundle, proved: Proved) -> Iterator[str]:
    subject, records = bundle.subject, proved.records
    if isinstance(subject, RecordSubject):
        yield f"It proves record {subject.index}, a {records[0].kind} record, and no other."
    else:
        numbered = sum(record.seq is not None for record in records)
        if subject.complete:
            yield f"Run {subject.id} is complete: none of its {numbered:,} records was left out."
        else:
            yield (
                f"Run {subject.id} is unfinished as far as this bundle shows, so it is unproved"
                " that none of its records was left out."
            )
        if late := len(records) - numbered:
            yield f"Records from outside the run's start and end: {late:,}. There may be others."
        found = reconcile(records)
        yield from (f"Record {f.index}: {f.message}" for f in found[:_FINDINGS_LISTED])
        if len(found) > _FINDINGS_LISTED:
            yield f"And {len(found) - _FINDINGS_LISTED:,} more findings."
        cited = len(cited_policies(records))
        if held := sum(bool(policy.content) for policy in proved.policies.values()):
            yield f"Policies that it holds, for `sealtrail policy replay`: {held:,}."
        if cited > held:
            yield f"Policies that judged its calls, and that it does not hold: {cited - held:,}."
    disclosed = Counter(proved.disclosures)
    if disclosed["withheld"]:
        yield f"Left out of this bundle: the content of {disclosed['withheld']:,} of its records."
    if disclosed["erased"]:
        yield f"Erased on record: the content of {disclosed['erased']:,} of its records."


def _about_statement(file: ManifestFile | HandoffFile) -> Iterator[str]:
    yield f"It is the {file.KIND} of run {file.run.id}, which {file.run.status}."
    if failures := sum(failure.count for failure in file.tool_failures):
        yield f"Tool calls that failed: {failures:,}."
    if file.findings:
        yield f"Findings that it lists: {len(file.findings):,}."
    if isinstance(file, ManifestFile):
        for refused in file.refused_artifacts:
            yield f"It lists the artifact {refused.name} as refused: it {refused.problem}."


def _about_keys(proved: Proved) -> Iterator[str]:
    yield from map(str, proved.changes)
    if others := signatures(proved.checkpoint.note) - 1:
        yield f"Further signature lines on its checkpoint, which were not checked: {others}."


def _compare(
    path: Path, records: Sequence[Record], capture: Capture | None, notes: list[str]
) -> list[Problem]:
    comparable = [record for record in records if not why_not_comparable(record, capture)]
    for how, content in readings(path):
        # With none to compare, `matches` says why.
        for record in comparable or records[:1]:
            if matches(record, content, capture):
                notes.append(f"{path}, read {how}, is the content of record {record.index}.")
                return []
    which = f"record {records[0].index}" if len(records) == 1 else "any record that shows its own"
    return [Problem(f"the bundle is sound, but {path} is not the content of {which}")]


def _recheck(
    file: ManifestFile | HandoffFile, root: Location | None, notes: list[str]
) -> list[Problem]:
    if root is None:
        if file.artifacts:
            notes.append("Its artifacts were not rechecked: give the project's root folder.")
        return []
    if not os.path.isdir(root):
        raise BadInput(f"The project root {root} is not a folder. Check the path.")
    problems = []
    for sealed in file.artifacts:
        try:
            found = artifacts.describe(Path(root).absolute(), sealed.path)
            if (found.sha256, found.size) != (sealed.sha256, sealed.size):
                problems.append(Problem(f"the artifact {sealed.path} was changed"))
        except artifacts.Refused as refusal:
            problems.append(Problem(refusal))
    notes.append(f"Artifacts that match: {len(file.artifacts) - len(problems):,}.")
    return problems


def _check_cited(handoff: HandoffFile, path: Path, notes: list[str]) -> list[Problem]:
    cited = path.parent / Path(handoff.manifest.file).name
    if not os.path.isfile(cited):
        notes.append(f"Its manifest, {cited.name}, is not beside it, and was not checked.")
        return []
    try:
        manifest, _ = _open(cited)
    except (BadInput, Tampered) as fault:
        return [Problem(f"its manifest, {cited.name}, does not verify: {fault}")]
    if not isinstance(manifest, ManifestFile) or digest_of(manifest) != handoff.manifest.digest:
        return [Problem(f"{cited.name} is not the manifest that it cites")]
    notes.append(f"Its manifest, {cited.name}, is the one that it cites.")
    return []


def _check_times(proved: Proved, certificate: Certificate, notes: list[str]) -> list[Problem]:
    indexes = [record.index for record in proved.records]
    covering = [stamp for stamp in proved.stamps if stamp.checkpoint.size > indexes[0]]
    dated, remarks, problems = check_stamps(covering, certificate)
    for stamp, when in dated:
        covered = bisect_left(indexes, stamp.checkpoint.size)
        which = "All" if covered == len(indexes) else f"The first {covered:,}"
        notes.append(f"{which} of its records existed by {utc(when)}, by its timestamp.")
    notes += remarks
    return problems
