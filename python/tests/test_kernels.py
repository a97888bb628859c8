"""Kernels against NumPy, and their backward passes against PyTorch, on seeded random inputs."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gradsum as gs

FLOATS = ["float16", "float32", "float64", "complex64", "complex128"]
DTYPES = [*FLOATS, "int32", "int64"]
TOLERANCE = {"float16": 4e-3, "float32": 1e-5, "complex64": 1e-5}
BROADCASTS = [
    ((0, 4), (1, 4)),
    ((2, 0, 5), (5,)),
    ((8, 1, 6, 1), (7, 1, 5)),
    ((15, 3), (4, 1, 3)),
    ((3, 1), (3, 0)),
    ((2, 3), ()),
]
PRODUCTS = [
    ((3, 0), (0, 4)),
    ((3,), (3,)),
    ((3, 4), (4, 5)),
    ((), ()),
    ((3, 4, 5), ()),
    ((), (3, 4, 5)),
    ((3, 4, 5), (5,)),
    ((3, 4, 5), (5, 2)),
    ((5,), (5, 2)),
    ((3, 5, 4), (5, 4, 3)),
    ((3, 4), (5, 4, 3)),
    ((4,), (5, 4, 3)),
]


def random_array(rng, shape, dtype):
    """With axes in any order, any steps, and perhaps read-only. No element is near zero."""
    order = rng.permutation(len(shape))
    steps = [int(rng.choice([1, 1, 2, -1, -3])) for _ in shape]
    sizes = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    values = rng.uniform(0.5, 2, sizes) * rng.choice([-1, 1], sizes)
    if dtype.startswith("complex"):
        values = values + 1j * rng.uniform(-2, 2, sizes)
    base = np.array(values * 1000 if dtype.startswith("int") else values).astype(dtype)
    view = base[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view.flags.writeable = bool(rng.integers(2))
    return view


def random_shape(rng, rank_max=4):
    return tuple(int(size) for size in rng.choice([0, 1, 2, 3, 5, 5, 17], rng.integers(rank_max)))


def broadcast_pairs(rng):
    yield from BROADCASTS
    yield from ((b, a) for a, b in BROADCASTS)
    for _ in range(30):
        shape = random_shape(rng, 5)
        tails = (shape[rng.integers(len(shape) + 1) * rng.integers(2) :] for _ in range(2))
        yield tuple(tuple(size if rng.integers(3) else 1 for size in tail) for tail in tails)


def product_pairs(rng):
    yield from PRODUCTS
    for _ in range(30):
        inner = int(rng.choice([0, 1, 7, 33]))
        columns = (*random_shape(rng, 2), inner, int(rng.integers(20)))
        yield (*random_shape(rng, 3), inner), columns if rng.integers(4) else (inner,)


def assert_same(got, expected, dtype):
    assert isinstance(got, np.ndarray)
    assert (got.dtype, got.shape) == (dtype, np.shape(expected))
    if dtype.startswith("int"):
        assert_array_equal(got, expected)
    else:
        tolerance = TOLERANCE.get(dtype, 1e-12)
        scale = np.abs(expected).max(initial=1)
        assert_allclose(got, expected, rtol=tolerance, atol=tolerance * scale)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "dot"])
def test_forward_passes_agree_with_numpy(name, dtype):
    rng = np.random.default_rng(1)
    pool = gs.ThreadPool(2)
    for shapes in product_pairs(rng) if name == "dot" else broadcast_pairs(rng):
        a, b = (random_array(rng, shape, dtype) for shape in shapes)
        expected = getattr(np, name)(a, b)
        assert_same(getattr(gs, name)(a, b), expected, dtype)
        out = np.full(expected.shape, -1 if dtype.startswith("int") else np.nan, dtype, order="F")
        assert getattr(gs, name)(a, b, out=out, pool=pool) is out
        assert_same(out, expected, dtype)
        getattr(gs, name)(a, b, out, accumulate=True)
        assert_same(out, expected * 2, dtype)
        assert (gs.dot_shape if name == "dot" else gs.broadcast_shape)(*shapes) == expected.shape


def numpy_dot_in_torch(a, b):
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return torch.tensordot(a, b, ([a.ndim - 1], [max(b.ndim - 2, 0)]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "dot"])
def test_backward_passes_agree_with_pytorch(name, dtype):
    rng = np.random.default_rng(2)
    wide = "complex128" if dtype.startswith("complex") else "float64"
    for shapes in product_pairs(rng) if name == "dot" else broadcast_pairs(rng):
        a, b = (random_array(rng, shape, dtype) for shape in shapes)
        leaves = [torch.tensor(np.array(x, wide, order="C"), requires_grad=True) for x in (a, b)]
        result = (numpy_dot_in_torch if name == "dot" else getattr(torch, name))(*leaves)
        assert_same(getattr(gs, name)(a, b), result.detach().numpy(), dtype)
        gradient = random_array(rng, result.shape, dtype)
        result.backward(torch.tensor(np.array(gradient, wide, order="C")))
        backward = getattr(gs, f"{name}_backward")
        for got, leaf in zip(backward(gradient, a, b), leaves, strict=True):
            assert_same(got, leaf.grad.resolve_conj().numpy(), dtype)
        out = np.ones(b.shape, dtype)
        only = backward(gradient, a, b, wanted=(False, True), out=(None, out), accumulate=(0, 1))
        assert only[0] is None and only[1] is out
        assert_same(out, leaves[1].grad.resolve_conj().numpy() + 1, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_add_n_of_dense_and_sparse_inputs_agrees_with_numpy(dtype):
    rng = np.random.default_rng(3)
    for _ in range(60):
        shape = (int(rng.integers(1, 9)), *random_shape(rng, 3))
        expected = np.zeros(shape, np.result_type(dtype, np.int64))
        inputs = [None]
        for _ in range(rng.integers(1, 6)):
            if rng.integers(3):
                ids = rng.integers(shape[0], size=rng.integers(7))
                values = random_array(rng, (len(ids), *shape[1:]), dtype)
                inputs.append(gs.IndexedSlices(ids, values, rows=shape[0]))
                np.add.at(expected, ids, values)
            else:
                inputs.append(random_array(rng, shape, dtype))
                expected += inputs[-1]
        total = gs.add_n(inputs)
        if not any(isinstance(each, np.ndarray) for each in inputs):
            assert_array_equal(total.ids, np.unique(np.concatenate([s.ids for s in inputs[1:]])))
            total = total.to_dense()
        assert_same(total, expected, dtype)


@pytest.mark.parametrize(
    ("kernel", "a", "b"),
    [
        (gs.add, (0, 4), (2, 4)),
        (gs.dot, (4, 5), (2, 3)),
        (gs.dot, (3, 4, 5), (6,)),
        (lambda a, b: gs.add_n([a, b]), (0, 3), (2, 3)),
        (lambda a, b: gs.add_n([a, b]), (2, 3), (0, 3)),
    ],
)
def test_a_mismatch_names_both_shapes(kernel, a, b):
    with pytest.raises(gs.Error) as caught:
        kernel(np.ones(a), np.ones(b))
    assert str(a) in str(caught.value) and str(b) in str(caught.value)


def test_shapes_may_have_unknown_sizes():
    assert gs.broadcast_shape((None, 4), (3, 1)) == (3, 4)
    assert gs.dot_shape((None, 4), (4, 2)) == (None, 2)


def test_integers_stay_exact():
    assert gs.dot(np.int32([4097]), np.int32([4097])) == 16785409
    assert gs.divide([-7, 2**62 + 1], [2, 1]).tolist() == [-3, 2**62 + 1]


@pytest.mark.parametrize("place", [None, 0, 4])
def test_add_n_may_write_over_an_input(place):
    inputs = [np.full(9, value, np.float32) for value in range(1, 6)]
    assert_array_equal(gs.add_n(inputs, out=None if place is None else inputs[place]), [15] * 9)


def test_add_n_rounds_float16_once():
    inputs = np.random.default_rng(4).normal(size=(32, 50)).astype(np.float16)
    assert_array_equal(gs.add_n(inputs), sum(inputs.astype(np.float32)).astype(np.float16))


def test_add_n_lists_sums_position_by_position():
    slices, out = gs.IndexedSlices([2, 2], [[1.0, 2], [3, 4]]), np.zeros((3, 2))
    dense, sparse, absent = gs.add_n_lists(
        [[np.ones((3, 2)), slices, None], [slices, slices, None]], out=[out, None, None]
    )
    assert dense is out and out.tolist() == [[1, 1], [1, 1], [5, 7]]
    assert (sparse.ids.tolist(), sparse.values.tolist(), absent) == ([2], [[8, 12]], None)


def test_a_hot_id_loses_nothing():
    ones = gs.IndexedSlices(np.zeros(20_000_000, np.int64), np.ones(20_000_000, np.float32))
    assert gs.deduplicate(ones).values.tolist() == [20_000_000]


def test_a_float16_add_leaves_its_neighbours_alone():
    buffer = np.zeros(5, np.float16)
    gs.oneside_add(gs.IndexedSlices([0, 2, 2], np.ones(3, np.float16)), buffer[1:4])
    assert buffer.tolist() == [0, 1, 0, 2, 0]


def test_slices_are_scaled_added_and_clipped():
    slices = gs.IndexedSlices([0, 0], np.float32([[3], [4]]))
    assert_allclose(gs.clip_by_norm(slices, 3.5).values, [[3.5]])
    assert gs.multiply(2, slices).values.tolist() == [[6], [8]]
    assert gs.add(slices, slices).values.tolist() == [[14]]
    assert gs.add([[1], [1]], slices).tolist() == [[8], [1]]


@pytest.mark.parametrize(("pooling", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_pooled_lookup_agrees_with_embedding_bag(pooling, weighted):
    torch.manual_seed(5)
    table = torch.randn(9, 4, requires_grad=True)
    ids, offsets, gradient = torch.randint(9, (20,)), torch.tensor([0, 3, 3, 11]), torch.randn(4, 4)
    weights = torch.rand(20) if weighted else None
    expected = torch.nn.functional.embedding_bag(
        ids, table, offsets, mode=pooling, per_sample_weights=weights
    )
    expected.backward(gradient)
    torch.testing.assert_close(gs.pooled_lookup(table, ids, offsets, weights, pooling), expected)
    slices = gs.pooled_lookup_backward(gradient, ids, offsets, weights, pooling, rows=9)
    torch.testing.assert_close(slices.to_dense(), table.grad)
    assert torch.equal(gs.gather(table, ids.reshape(4, 5)), table[ids.reshape(4, 5)])
