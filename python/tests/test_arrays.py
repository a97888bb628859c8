"""How arrays, numbers and ids cross into the library and back."""

import array
import gc
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import gradsum as gs


def test_tensors_give_tensors_and_bfloat16_rounds_as_pytorchs():
    torch.manual_seed(1)
    a, b = torch.randn(5, 7).bfloat16().T, torch.randn(5).bfloat16()
    assert torch.equal(gs.add(a, b), a + b)
    assert torch.equal(gs.multiply(a, 0.5), a * 0.5)
    assert torch.equal(gs.add(np.float32([1, 2]), torch.tensor(1.0)), torch.tensor([2.0, 3.0]))
    assert gs.add(torch.empty(0, 3), torch.ones(3)).shape == (0, 3)


def test_lazily_conjugated_and_negated_tensors_are_read_as_their_values():
    z = torch.tensor([1 + 2j]).conj()
    assert torch.equal(gs.add(z, 0), z)
    assert torch.equal(gs.add(z.imag, 0), torch.tensor([-2.0]))
    with pytest.raises(gs.Error, match="conjugated"):
        gs.add(z, z, out=z)


@pytest.mark.parametrize("make", [np.asarray, torch.as_tensor])
def test_inputs_are_not_copied(make):
    """A copy of this view would need 4 TB."""
    row = make(np.float32([1, 2]))
    tall = (torch if torch.is_tensor(row) else np).broadcast_to(row, (2**39, 2))
    assert gs.gather(tall, [2**39 - 1]).tolist() == [[1, 2]]
    slices = gs.IndexedSlices(ids := make([0, 1]), row)
    assert slices.ids is ids and slices.values is row


def test_results_are_writable_outlive_their_job_and_keep_no_input():
    ids = np.arange(3)
    alive = weakref.ref(ids)
    with gs.local() as worker:
        rows = worker.table("t", 2, init=gs.Constant(4)).pull(ids)
        del ids
        assert alive() is None
    del worker
    gc.collect()
    rows += 1
    assert rows.tolist() == [[5, 5]] * 3


def test_buffers_and_other_dlpack_producers_are_taken():
    class Foreign:
        def __init__(self, values):
            self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__

    out = array.array("d", [0, 0])
    gs.add(memoryview(array.array("d", [1, 2])), Foreign(np.array([10.0, 20.0])), out=out)
    assert out.tolist() == [11, 22]


def test_arrays_that_dlpack_cannot_describe_are_read_but_not_written():
    record = np.zeros(3, [("flag", "i1"), ("value", "f4")])
    record["value"] = [1, 2, 3]
    for odd in (record["value"], np.array([1, 2, 3], ">f4")):
        assert gs.add(odd, 1).tolist() == [2, 3, 4]
        with pytest.raises(gs.Error, match="unaligned or byte-swapped"):
            gs.add(odd, 1, out=odd)


def test_autograd_notices_a_write_into_a_tensor_that_it_saved():
    factor = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * factor).sum()
    gs.multiply(factor, 5, out=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_add_n_lists_gives_a_list_the_dtype_of_its_position():
    totals = gs.add_n_lists([[np.ones(1, np.float32), [2]], [[3], np.ones(1, np.int32)]])
    assert [(each.dtype, each.item()) for each in totals] == [(np.float32, 4), (np.int32, 3)]


def test_numbers_and_lists_take_the_dtype_of_the_arrays():
    assert gs.add(np.float16([1]), 2).dtype == np.float16
    assert gs.multiply([2], np.int32([3])).dtype == np.int32
    slices, dense = gs.IndexedSlices([0], [[2]]), np.float32([[1]])
    gs.oneside_add(slices, dense)
    assert gs.add_n([slices, dense]).tolist() == [[5]] and gs.multiply(slices, 0.25).values == 0.5
    assert gs.add([1, 2], 0.5).tolist() == [1.5, 2.5]
    assert gs.add(np.float32(1), np.float32(2)).shape == ()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.add(np.float32([1]), np.float64([1])), "float32.*float64"),
        (lambda: gs.add(np.int32([1]), 0.5), "int32 can hold, got 0.5"),
        (lambda: gs.add(np.int32([1]), 2**31), "int32 can hold"),
        (lambda: gs.add(np.uint8([1]), 1), "add: .*got uint8"),
        (lambda: gs.add(torch.tensor([True]), 1), "got torch.bool"),
        (lambda: gs.add(torch.eye(2).to_sparse(), 1), "strided"),
        (lambda: gs.add("1", "2"), "add: expected"),
        (lambda: gs.add([[1], [2, 3]], 1), "expected an array"),
        (lambda: gs.add(None, 1), "add: "),
        (lambda: gs.add(np.ones([1] * 9), 1), "at most 8 axes"),
        (lambda: gs.add(1, 2, out=[0]), "an array to write into"),
        (lambda: gs.add(1.0, 2.0, out=np.broadcast_to(0.0, ())), "read-only"),
        (lambda: gs.add(1, 2, pool=2), "a ThreadPool"),
        (lambda: gs.dot(gs.IndexedSlices([0], [1.0]), 1), "dense arrays"),
        (lambda: gs.add_n(3), "a sequence"),
        (lambda: gs.deduplicate(np.ones(2)), "expected IndexedSlices"),
        (lambda: gs.IndexedSlices([0, 1], np.ones((3, 2))), r"\(3, 2\)"),
        (lambda: gs.IndexedSlices([0], [1.0], rows=-1), "rows"),
        (lambda: gs.IndexedSlices([0], [1.0]).to_dense(), "to_dense"),
        (lambda: gs.IndexedSlices([5], [1.0], rows=5).to_dense(), "5"),
    ],
)
def test_a_mistake_is_an_error_that_names_the_cause(call, message):
    with pytest.raises(gs.Error, match=message):
        call()


@pytest.mark.parametrize(
    "ids",
    [np.float64([1]), torch.ones(1), [1.0], [2**64], [-(2**63) - 1], [True], ["1"], [None], 1.0],
)
def test_ids_that_are_not_64_bit_integers_are_refused(worker, ids):
    with pytest.raises(gs.Error, match="integer ids"):
        worker.table("t", 1).pull(ids)


def test_every_spelling_of_an_id_finds_the_same_row(worker):
    table = worker.table("t", 3, init=gs.Normal())
    expected = table.pull(np.int64([7, 9]))
    for dtype in ("int32", "uint64", "uint8", ">i8", ">u8"):
        assert_array_equal(table.pull(np.array([7, 9], dtype)), expected)
    for ids in ([7, 9], (7, 9), range(7, 10, 2), torch.tensor([7, 9], dtype=torch.uint64)):
        assert_array_equal(table.pull(ids), expected)
    assert_array_equal(table.pull([2**64 - 1, -2, 7]), table.pull(np.int64([-1, -2, 7])))
    assert_array_equal(table.pull([2**63 + 1, np.int8(7)]), table.pull(np.uint64([2**63 + 1, 7])))
    assert (table.pull(7).shape, table.pull([]).shape, table.pull([[7]]).shape) == (
        (3,),
        (0, 3),
        (1, 1, 3),
    )


@pytest.mark.parametrize("make", [np.asarray, torch.as_tensor])
def test_unsigned_ids_come_back_unsigned_and_ascending(make):
    ids = np.uint64([2**64 - 1, 5, 2**63, 5, 0])
    slices, inverse = gs.deduplicate_with_inverse(gs.IndexedSlices(make(ids), make(np.arange(5.0))))
    distinct, places = np.unique(ids, return_inverse=True)
    assert slices.ids.tolist() == distinct.tolist() and inverse.tolist() == places.tolist()
    assert slices.values.tolist() == [4, 4, 2, 0]
