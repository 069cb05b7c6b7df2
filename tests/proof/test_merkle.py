from hashlib import sha256

from hypothesis import given
from hypothesis import strategies as st

from sealtrail.proof.merkle import (
    Frontier,
    audit_path,
    consistency_path,
    extends,
    includes,
    leaf_hash,
    subtrees,
)

LEAVES = [leaf_hash(str(n).encode()) for n in range(300)]


def root_by_the_rfc(leaves):
    if len(leaves) < 2:
        return leaves[0] if leaves else sha256().digest()
    split = max(2**n for n in range(10) if 2**n < len(leaves))
    return sha256(
        b"\1" + root_by_the_rfc(leaves[:split]) + root_by_the_rfc(leaves[split:])
    ).digest()


@given(st.lists(st.integers(0, 70), max_size=4))
def test_the_root_does_not_depend_on_how_leaves_are_batched(batches):
    tree = Frontier()
    for count in batches:
        for level, first, nodes in tree.extend(LEAVES[tree.size : tree.size + count]):
            for position, node in enumerate(nodes, first):
                assert node == root_by_the_rfc(LEAVES[position << level : position + 1 << level])
    assert tree.root() == root_by_the_rfc(LEAVES[: sum(batches)])


@given(st.integers(0, 150), st.integers(0, 150))
def test_a_tree_grows_by_whole_subtrees(old, added):
    tree = Frontier()
    tree.extend(LEAVES[:old])
    for level, position in subtrees(old, old + added):
        tree.extend([root_by_the_rfc(LEAVES[position << level : position + 1 << level])], level)
    assert tree.root() == root_by_the_rfc(LEAVES[: old + added])


def test_every_proof_of_every_small_tree_holds_and_no_damaged_one_does():
    for size in range(1, 34):
        root = root_by_the_rfc(LEAVES[:size])
        for index, leaf in enumerate(LEAVES[:size]):
            proof = [root_by_the_rfc(LEAVES[a:b]) for a, b in audit_path(index, size)]
            assert includes(root, size, index, leaf, proof)
            assert not includes(root, size, index + 1, leaf, proof)
            assert not includes(root, size, index, leaf, [*proof, leaf])
            for n, node in enumerate(proof):
                flipped = bytes([node[0] ^ 1]) + node[1:]
                assert not includes(root, size, index, leaf, [*proof[:n], flipped, *proof[n + 1 :]])
                assert not includes(root, size, index, leaf, proof[:n])


def flip(node):
    return bytes([node[0] ^ 1]) + node[1:]


def subproof_by_the_rfc(old_size, leaves, whole=True):
    if old_size == len(leaves):
        return [] if whole else [root_by_the_rfc(leaves)]
    split = max(2**n for n in range(10) if 2**n < len(leaves))
    left, right = leaves[:split], leaves[split:]
    if old_size <= split:
        return [*subproof_by_the_rfc(old_size, left, whole), root_by_the_rfc(right)]
    return [*subproof_by_the_rfc(old_size - split, right, False), root_by_the_rfc(left)]


def test_every_small_tree_extends_each_of_its_beginnings_and_no_damaged_proof_shows_it():
    roots = [root_by_the_rfc(LEAVES[:size]) for size in range(66)]
    for size, root in enumerate(roots):
        for old_size, old_root in enumerate(roots[: size + 1]):
            proof = [root_by_the_rfc(LEAVES[a:b]) for a, b in consistency_path(old_size, size)]
            assert proof == (subproof_by_the_rfc(old_size, LEAVES[:size]) if old_size else [])
            assert extends(root, size, old_root, old_size, proof)
            assert not extends(root, size, flip(old_root), old_size, proof)
            assert not extends(root, size, old_root, old_size, [*proof, root])
            assert extends(old_root, old_size, root, size, proof) == (old_size == size)
            assert extends(flip(root), size, old_root, old_size, proof) == (old_size == 0 < size)
            for n, node in enumerate(proof):
                for damaged in ([flip(node)], [node[:31]], []):
                    edited = [*proof[:n], *damaged, *proof[n + 1 :]]
                    assert not extends(root, size, old_root, old_size, edited)
