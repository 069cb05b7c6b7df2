import random
import string

import pytest

from sealtrail.proof.checkpoint import Checkpoint, KeyChange
from sealtrail.proof.cosignature import Cosignature, Submission, TreeHead, WitnessKey
from sealtrail.proof.note import NoteError, Signer, UnknownSigner, Verifier, sign_note

OLD, NEW = Signer("sealtrail", b"1" * 32), Signer("sealtrail", b"2" * 32)
HEAD = Checkpoint.sign("sealtrail/test", 7, b"r" * 32, b"s" * 32, OLD)
TREE, WITNESS = TreeHead("sealtrail/test", 7, b"r" * 32), Signer("witness", b"3" * 32)
WITNESS_KEY = WitnessKey.of(WITNESS)


def cosigned(seconds=1_700_000_000):
    return sign_note(str(TREE), OLD) + Cosignature.line(str(TREE), WITNESS, seconds)


def mutations(text, count=2000):
    chance = random.Random(text)
    alphabet = string.printable + "\0—\ud800é\u2028٣"
    for _ in range(count):
        at = chance.randrange(len(text))
        piece = "".join(chance.choices(alphabet, k=chance.randrange(3)))
        if (changed := text[:at] + piece + text[at + chance.randrange(3) :]) != text:
            yield changed


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (Verifier.parse, str(OLD.verifier)),
        (Signer.parse, OLD.export()),
        (lambda note: Checkpoint.open(note, [OLD.verifier]), HEAD.note),
        (KeyChange.open, KeyChange.sign(HEAD, OLD, NEW)),
        (WitnessKey.parse, str(WITNESS_KEY)),
        (
            lambda note: Cosignature.open(note, [WITNESS_KEY]),
            f"{TREE}\n{Cosignature.line(str(TREE), WITNESS, 1)}",
        ),
    ],
    ids=["verifier key", "signing key", "checkpoint", "key change", "witness key", "cosignature"],
)
def test_any_damage_is_refused_cleanly(parse, text):
    assert parse(text)
    for changed in mutations(text):
        with pytest.raises(NoteError):
            parse(changed)


def test_a_checkpoint_may_carry_the_signatures_of_witnesses():
    cosigned = HEAD.note + NEW.signature_line(HEAD.note.partition("\n\n")[0] + "\n")
    assert Checkpoint.open(cosigned, [OLD.verifier]).size == 7


def test_no_keys_verify_nothing():
    with pytest.raises(UnknownSigner):
        Checkpoint.open(HEAD.note, [])


def test_a_rotation_needs_both_signatures():
    without_new = KeyChange.sign(HEAD, OLD, NEW).rpartition("—")[0]
    with pytest.raises(NoteError, match="lacks a signature"):
        KeyChange.open(without_new)


def test_a_signing_key_does_not_show_itself():
    assert "111" not in repr(OLD)


def test_a_cosignature_says_when_and_keeps_no_stranger_s_line():
    stranger = NEW.signature_line(str(TREE))
    found = Cosignature.open(cosigned() + stranger, [WITNESS_KEY])
    assert (found.head, found.time.timestamp(), found.note) == (TREE, 1_700_000_000, cosigned())


@pytest.mark.parametrize("seconds", [0, 2**63 - 1, 2**64 - 1])
def test_a_cosignature_with_an_impossible_time_is_refused(seconds):
    with pytest.raises(NoteError, match="impossible"):
        Cosignature.open(cosigned(seconds), [WITNESS_KEY])


def test_neither_kind_of_key_or_signature_passes_for_the_other():
    with pytest.raises(NoteError, match="a witness's key, not a trail's"):
        Verifier.parse(str(WITNESS_KEY))
    with pytest.raises(NoteError, match="a trail's key, not a witness's"):
        WitnessKey.parse(str(WITNESS.verifier))
    with pytest.raises(UnknownSigner):
        Cosignature.open(sign_note(str(TREE), WITNESS), [WITNESS_KEY])


@pytest.mark.parametrize("hashes", [0, 1, 63])
def test_a_submission_reads_back(hashes):
    submission = Submission(3, [b"h" * 32] * hashes, HEAD.note)
    assert Submission.parse(str(submission)) == submission
    assert submission.head == TREE
