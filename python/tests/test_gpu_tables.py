"""Tables on a GPU. With the emulator in its place, PyTorch's tensors stay on the host."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from models import assert_same, batch, make_model, train
from torch import nn, optim
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt
from gradsum._devices import why_unusable

pytestmark = pytest.mark.skipif(why_unusable(0) is not None, reason="there is no GPU")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def test_numpy_arrays_train_it_as_one_on_the_host(worker):
    tables = [
        worker.table(name, 5, 40, gs.Adam(0.1), gs.Constant(1), **options)
        for name, options in [("host", {}), ("gpu", {"device": "cuda", "device_bytes_max": 640})]
    ]
    assert (tables[0].device, tables[1].device, tables[1].device_bytes_max) == (None, "cuda:0", 640)
    rng = np.random.default_rng(0)
    for _ in range(5):
        ids, gradients = rng.integers(40, size=(9, 2)), rng.integers(-4, 5, size=(9, 2, 5))
        for table in tables:
            table.push(ids, gradients.astype(np.float32))
        worker.step()
    host, gpu = worker.pull([(table, np.arange(40)) for table in tables])
    np.testing.assert_allclose(gpu, host, rtol=1e-6, strict=True)
    usage = worker.counters().shards[0].tables
    assert usage["gpu"].device_bytes > 640 and usage["gpu"].memory_bytes > 0
    assert usage["host"].device_bytes == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "gpu"}, "a device of"),
        ({"device": "cuda:99"}, "got 99"),
        ({"device": "cuda", "device_bytes_max": 1.5}, "device_bytes_max to be None or an integer"),
        ({"device": "cpu", "device_bytes_max": 1}, "needs a device"),
        ({"device": "cuda", "storage": "bfloat16"}, "cannot be on a GPU"),
    ],
)
def test_bad_options_are_named(worker, options, cause):
    with pytest.raises(gs.RefusedError, match=cause):
        worker.table("t", 4, **options)


def test_a_standalone_server_has_no_gpu_so_distribute_leaves_tables_there(address, monkeypatch):
    monkeypatch.setattr("gradsum.torch._placement.gpu_of", lambda weight, model: 0)
    with gs.connect([address]) as worker:
        with pytest.raises(gs.RefusedError, match="each worker must hold a shard"):
            worker.table("t", 4, device="cuda")
        assert gt.distribute(make_model(), worker).items.weight.source.table.device is None


def test_distribute_keeps_a_table_on_the_host_if_its_options_need_that(worker, monkeypatch):
    monkeypatch.setattr("gradsum.torch._placement.gpu_of", lambda weight, model: 0)
    model = nn.ModuleList(nn.Embedding(5, 2) for _ in range(3))
    tables = {"1": {"wire": "float16"}, "2": {"device": "cpu"}}
    gt.distribute(model, worker, tables=tables, device_bytes_max=100)
    assert model[0].weight.source.table.device_bytes_max == 100
    assert [each.weight.source.table.device for each in model] == ["cuda:0", None, None]


@pytest.mark.parametrize("loads_first", [False, True])
def test_a_model_moves_between_the_gpu_and_the_host_through_checkpoints(tmp_path, loads_first):
    plain = make_model()
    theirs = optim.Adagrad(plain.parameters(), 0.1, initial_accumulator_value=0.1)
    states = None
    for number, place in enumerate(["cuda", "cpu", "cuda"]):
        with gs.local() as worker:
            if states and loads_first:
                worker.load(tmp_path)
            ours = gt.distribute(make_model().to(DEVICE), worker, device=place, whole_bytes_max=0)
            optimizer = optim.Adagrad(ours.parameters(), 0.1, initial_accumulator_value=0.1)
            if states:
                if not loads_first:
                    worker.load(tmp_path)
                ours.load_state_dict(states[0])
                optimizer.load_state_dict(states[1])
            batches = [batch(3 * number + each) for each in range(3)]
            train(ours, optimizer, [each.to(DEVICE) for each in batches])
            train(plain, theirs, batches)
            assert_close(ours(batch(99).to(DEVICE)).cpu(), plain(batch(99)))
            worker.save(tmp_path, incremental=True)
            states = copy.deepcopy((ours.state_dict(), optimizer.state_dict()))


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("place", ["cuda", "cpu"])
def test_bags_with_padding_empty_bags_and_spare_ids_agree_with_pytorch(worker, mode, place):
    torch.manual_seed(0)
    plain = nn.EmbeddingBag(30, 8, mode=mode, padding_idx=2, include_last_offset=True)
    ours = gt.distribute(copy.deepcopy(plain).to(DEVICE), worker, device=place)
    ids = torch.randint(6, (300,))
    offsets = torch.tensor([0, 0, 1, 90, 90, 300])
    factors = torch.rand(300) if mode == "sum" else None
    spare = torch.cat([ids, torch.tensor([29])])
    given = [spare, offsets, factors if factors is None else torch.cat([factors, torch.ones(1)])]
    results = []
    for model, inputs in [(ours, given), (plain, [ids, offsets, factors])]:
        device = DEVICE if model is ours else "cpu"
        results.append(model(*(each if each is None else each.to(device) for each in inputs)))
        results[-1].square().sum().backward()
        optim.SGD(model.parameters(), 1e-3).step()
    assert_close(results[0].cpu(), results[1], atol=1e-4, rtol=1e-5)
    assert_same(gt.to_plain(ours).cpu(), plain)


def test_a_gradient_that_is_not_finite_changes_neither_the_tables_nor_the_dense_part(worker):
    ours = gt.distribute(make_model().to(DEVICE), worker, device="cuda")
    optimizer = optim.SGD(ours.parameters(), 0.1)
    (ours(batch(0).to(DEVICE)) * torch.inf).backward()
    with pytest.raises(gs.RefusedError, match="expected finite"):
        optimizer.step()
    assert_same(gt.to_plain(ours).cpu(), make_model())


def test_the_benchmark_runs_and_its_sides_agree(execute):
    sizes = ["--rows=800", "--ids=200", "--width=4", "--samples=2", "--rounds=1"]
    out = execute(sys.executable, "-m", "benchmarks.gpu_tables", f"--device={DEVICE}", *sizes)
    assert "| On the host only |" in out and "| Dense part |" in out


@pytest.mark.parametrize("ranks", [2, 3])
def test_several_workers(start, ranks):
    process = start(Path(__file__).with_name("gpu_workers.py"), ranks=ranks, launcher="torchrun")
    out, errors = process.communicate(timeout=150)
    assert process.returncode == 0 and out.count("finished") == ranks, out + errors
    # On the emulator they share a GPU whatever they say.
    assert ("and not NCCL" in errors) == (DEVICE == "cpu"), errors
