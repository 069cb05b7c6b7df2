"""Published vectors, since our prover and our verifier could share a mistake."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from sealtrail.proof.merkle import Frontier, extends, includes, leaf_hash
from sealtrail.proof.note import NoteError, UnknownSigner, Verifier, open_note

VECTORS = Path(__file__).parents[3] / "shared" / "vectors"
pytestmark = pytest.mark.skipif(not VECTORS.is_dir(), reason=f"no public vectors in {VECTORS}")


def load(name):
    return json.loads((VECTORS / name).read_text(encoding="utf-8"))


def test_roots():
    vectors = load("rfc6962/roots.json")
    leaves = [leaf_hash(bytes.fromhex(entry)) for entry in vectors["leaves"]]
    for size, root in enumerate(vectors["roots"]):
        tree = Frontier()
        tree.extend(leaves[:size])
        assert tree.root().hex() == root


def test_inclusion_proofs():
    for case in load("rfc6962/inclusion.json"):
        proof = [b64decode(node) for node in case["proof"] or []]
        root, leaf = b64decode(case["root"]), b64decode(case["leafHash"])
        accepted = includes(root, case["treeSize"], case["leafIdx"], leaf, proof)
        assert accepted != case["wantErr"], case["name"]


def test_consistency_proofs():
    for case in load("rfc6962/consistency.json"):
        proof = [b64decode(node) for node in case["proof"] or []]
        old_root, root = b64decode(case["root1"]), b64decode(case["root2"])
        accepted = extends(root, case["size2"], old_root, case["size1"], proof)
        # Their verifier refuses every proof from the empty tree, where a witness must start.
        from_empty = (case["size1"], old_root, proof) == (0, Frontier().root(), [])
        assert accepted != case["wantErr"] or from_empty, case["name"]


def test_signed_notes():
    for case in load("signed-note/notes.json")["notes"]:
        if case.get("go_specific"):
            continue
        note = case.get("note") or b64decode(case["note_base64"]).decode(errors="surrogateescape")
        keys = [Verifier.parse(key) for key in case["vkeys"]]
        if case["verifies"]:
            text, signers = open_note(note, keys)
            assert (text, [key.name for key in signers]) == (case["text"], case["verified_by"])
        else:
            with pytest.raises(NoteError) as refusal:
                open_note(note, keys)
            assert (refusal.type is UnknownSigner) == (case["result"] == "unverified"), case["name"]


def test_verifier_keys():
    for case in load("signed-note/notes.json")["vkeys"]:
        if case["valid"]:
            assert str(Verifier.parse(case["vkey"])) == case["vkey"]
        else:
            with pytest.raises(NoteError):
                Verifier.parse(case["vkey"])
