"""Checkpoints between Python, C++ and the safetensors package."""

import os
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import gradsum as gs

ID = 2**53 + 1


def declare(worker):
    """The table of checkpoint_peer.cc. Gradients of 3, 4 and 12 take a row to -1, -1.8 and -2.72;
    an optimizer that had lost its state would move it by 1 each time."""
    return worker.table("items", 1, optimizer=gs.Adagrad(lr=1, eps=0))


def test_a_checkpoint_goes_from_cpp_to_python_and_back(worker, execute, program, tmp_path):
    peer, folder = program("gradsum-checkpoint-peer"), tmp_path / "saved"
    assert execute(peer, folder, 3) == "-1.000000\n"
    assert worker.load(folder) == gs.Checkpoint(step=1, metadata="from C++")
    table = declare(worker)
    table.push([ID], [4])
    worker.step()
    assert_allclose(table.pull(ID), -1.8, rtol=1e-6)
    worker.save(str(folder), metadata="from Python")
    metadata, row = execute(peer, folder, 12).splitlines()
    assert (metadata, float(row)) == ("from Python", pytest.approx(-1.8 - 12 / 13))


def test_a_checkpoint_of_two_servers_loads_on_one(worker, execute, tmp_path):
    def script():
        def main(worker):
            table = worker.table("items", 1, optimizer=gs.Adagrad(lr=1, eps=0))
            table.push(range(20), [3] * 20)
            worker.step()
            worker.save(sys.argv[1])

        gs.run(main, servers=2)

    execute(script, tmp_path / "saved", ranks=3)
    table = declare(worker)
    worker.load(tmp_path / "saved")
    table.push(range(20), [4] * 20)
    worker.step()
    assert_allclose(table.pull(range(20)), -1.8, rtol=1e-6)


def test_safetensors_reads_what_pull_gives(worker, tmp_path):
    rng = np.random.default_rng(1)
    table = worker.table("items", 3, optimizer=gs.Adagrad(), init=gs.Normal())
    bias = worker.parameter("bias", (2, 5), init=gs.Uniform())
    ids, gradients = rng.integers(-(2**63), 2**63, 100), rng.normal(size=(100, 3))
    table.push(ids, gradients)
    worker.step()
    worker.save(tmp_path)
    (file,) = tmp_path.glob("checkpoint-*/*.safetensors")
    saved = load_file(file)
    order = np.argsort(saved["items.ids"])
    assert_array_equal(saved["items.ids"][order], np.sort(ids))
    assert_array_equal(saved["items.rows"], table.pull(saved["items.ids"]))
    assert_allclose(saved["items.state"][order], gradients[np.argsort(ids)] ** 2, rtol=1e-6)
    assert_array_equal(saved["bias.values"], bias.pull().ravel())


def test_the_options_of_save_arrive(worker, tmp_path):
    table, folder = declare(worker), tmp_path / "é 'x'"
    assert worker.find_checkpoint(folder) is None
    for row, incremental in enumerate([False, False, True]):
        table.assign([row], [[1]])
        worker.step()
        worker.save(os.fsencode(folder), incremental=incremental, keep=1, metadata=f"né {row}")
    assert worker.find_checkpoint(folder) == gs.Checkpoint(3, "né 2")
    files = sorted(folder.glob("checkpoint-*/*.safetensors"))
    assert [len(load_file(file)["items.ids"]) for file in files] == [2, 1]


def test_a_bad_folder_is_an_error_and_the_job_goes_on(worker, tmp_path):
    for folder, message in [(tmp_path, "no checkpoint"), (3, "a path"), ("a\0b", "a path")]:
        with pytest.raises(gs.Error, match=message):
            worker.load(folder)
    worker.step()
