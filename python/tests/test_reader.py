"""gs.open, scans and erasure, and PyTorch models on a reader."""

import copy
import multiprocessing
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torchrec
from models import batch, make_model, on_tables, sgd, through_a_file, train
from torch import nn
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt

ROOT = Path(__file__).resolve().parents[2]
equal = np.testing.assert_array_equal


def by_id(batches):
    pairs = [
        pair for ids, rows in batches for pair in zip(ids.tolist(), rows.tolist(), strict=True)
    ]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def resident_bytes():
    """Of this process's own, which leaves out the pages of files."""
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def test_a_reader_has_the_tables_and_parameters_in_the_callers_kind_of_array(worker, folder):
    items = worker.table("items", 2, optimizer=gs.Sgd(1), init=gs.Constant(7))
    worker.parameter("bias", (1, 2), gs.Sgd(1)).push([[1, 2]])
    items.push([2**64 - 1, 5], [[1, 2], [3, 4]])
    worker.step()
    worker.save(folder, metadata="é")
    reader = pickle.loads(pickle.dumps(gs.open(folder)))
    assert (reader.step, reader.metadata, list(reader.tables)) == (1, "é", ["items"])
    table = pickle.loads(pickle.dumps(reader.tables["items"]))
    equal(table.pull([[5, -1, 6]]), np.float32([[[4, 3], [6, 5], [7, 7]]]), strict=True)
    assert_close(table.pull_stored(torch.tensor([6, 5])), torch.tensor([[0.0, 0], [4, 3]]))
    equal(reader.parameters["bias"].pull(), [[-1, -2]])
    assert by_id(table.scan(1)) == by_id(items.scan(1)) == {5: [4, 3], -1: [6, 5]}
    with pytest.raises(KeyError, match=r"no table .users.; its tables are \[.items.\]"):
        reader.tables["users"]
    with pytest.raises(gs.RefusedError, match="integer ids"):
        table.pull([1.5])
    with pytest.raises(gs.RefusedError, match="no checkpoint"):
        gs.open(folder / "none")


def test_rows_take_no_memory_and_threads_and_forks_share_a_reader(worker, folder):
    ids = np.arange(40_000)
    rows = np.random.default_rng(0).random((len(ids), 256), np.float32)
    worker.table("t", 256, optimizer=gs.Adam()).assign(ids, rows)
    worker.save(folder)
    before = resident_bytes()
    table = gs.open(folder).tables["t"]
    assert sum(len(some) for some, _ in table.scan(100)) == len(ids)
    assert resident_bytes() - before < rows.nbytes / 8

    def check(first):
        equal(table.pull(ids[first::7]), rows[first::7])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, range(7)))
    child = multiprocessing.get_context("fork").Process(target=check, args=[0], daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_an_erasure_reaches_every_workers_cache(serve):
    server = serve("--shards", 2)

    def work(rank):
        with gs.connect([server.address], rank, 2, job="j", consistency="stale:6") as worker:
            table = worker.table("t", 1, optimizer=gs.Sgd(1), cache_rows=8)
            table.assign([1, 2], [10, 20])
            worker.barrier()
            table.push([1, 2], table.pull([1, 2]))
            worker.step()
            table.erase([1] if rank else [])
            seen = table.pull([1, 2]).tolist()
            worker.barrier()
            return seen, by_id(table.scan())

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(work, range(2))) == [([[0], [-20]], {2: [-20]})] * 2


def test_a_replica_has_an_erasure_and_a_scan_that_it_takes_over_is_refused(serve):
    servers = [serve(), serve()]
    with gs.connect([each.address for each in servers], replicas=2, timeout=2) as worker:
        table = worker.table("t", 1)
        table.assign(range(40), np.ones((40, 1), np.float32))
        table.erase(range(0, 40, 2))
        scan = table.scan(1)
        next(scan)
        servers[0].kill()
        with pytest.raises(gs.RefusedError, match="scan again"):
            list(scan)
        assert by_id(table.scan()) == {each: [1] for each in range(1, 40, 2)}


def test_a_load_can_keep_the_declared_optimizer(worker, folder):
    worker.table("t", 1, optimizer=gs.Adam()).assign([1], [5])
    worker.save(folder)
    with gs.local() as other:
        table = other.table("t", 1, optimizer=gs.Sgd(0.5))
        other.load(folder, fresh_optimizers=True)
        table.push([1], [2])
        other.step()
        assert (table.optimizer, table.pull([1]).item()) == (gs.Sgd(0.5), 4)


@pytest.mark.parametrize("options", [{}, {"whole_bytes_max": 0}, {"wire": "bfloat16"}])
def test_a_model_predicts_on_a_reader_as_in_training(worker, folder, options):
    model = gt.distribute(make_model(), worker, **options)
    optimizer = sgd(model)
    train(model, optimizer, map(batch, range(3)))
    stale = through_a_file(model.state_dict())
    train(model, optimizer, [batch(3)])
    worker.save(folder)
    served = gt.distribute(make_model(seed=1), gs.open(folder))
    with pytest.raises(gs.RefusedError, match="at step 4"):
        served.load_state_dict(stale)
    served.load_state_dict(through_a_file(model.state_dict()))
    with torch.inference_mode():
        for each in (served, copy.deepcopy(served), gt.to_plain(served)):
            assert_close(each(batch(9)), model(batch(9)))
    assert_close(served.double()(batch(9)), model(batch(9)).double())
    assert "items.weight" not in served.state_dict()
    assert "items.weight" in gt.to_plain(served).state_dict()
    with pytest.raises(gs.RefusedError, match="cannot be changed"):
        served.items.weight[1] = 0


def test_views_and_state_dicts_do_not_bring_an_erased_row_back(worker, folder):
    module = gt.distribute(nn.Embedding.from_pretrained(torch.ones(8, 1), freeze=False), worker)
    earlier = through_a_file(module.state_dict())
    view, state = module.weight.data[4:7], module.state_dict()
    gt.table_of(module).erase([5])
    view[0] += 1
    assert through_a_file(state)["weight"][4:7].tolist() == [[2], [0], [1]]
    assert 5 not in by_id(gt.table_of(module).scan())
    gt.table_of(module).assign([4], [1])
    worker.save(folder)
    served = gt.distribute(nn.Embedding(8, 1), gs.open(folder))
    served.load_state_dict(earlier)
    assert served(torch.tensor([4, 5])).tolist() == [[1], [0]]


def test_padding_stays_zeros_in_a_table_that_evicts_and_scripting_is_refused(worker, folder):
    def make():
        return nn.Sequential(nn.Embedding(9, 2, padding_idx=0, device="meta"))

    model, ids = gt.distribute(make(), worker, evict_after_steps=2), torch.tensor([0, 3])
    optimizer = sgd(model)
    for _ in range(3):
        optimizer.zero_grad()
        model(ids).sum().backward()
        optimizer.step()
    worker.save(folder)
    for each in (model, gt.distribute(make(), gs.open(folder))):
        assert (each(ids) == 0).tolist() == [[True, True], [False, False]]
        with pytest.raises(gs.RefusedError, match="to_plain"):
            torch.jit.script(each)
        assert_close(torch.jit.script(gt.to_plain(each))(ids), each(ids))


def test_modules_take_a_readers_table(worker, folder):
    model = on_tables(make_model(), worker, gs.Sgd(0.1))
    hashed = worker.table("h", 3, init=gs.Normal())
    hashed.assign([7], [1, 2, 3])
    worker.save(folder)
    tables = gs.open(folder).tables
    ids = torch.tensor([[0, 7, 7], [3, 0, 11]])
    assert_close(gt.Embedding(tables["i"], padding_idx=0)(ids), model.items(ids).detach())
    ids[1, 2] = 2**40
    for kind in (gt.Embedding, gt.EmbeddingBag):
        assert_close(kind(tables["h"], padding_idx=3)(ids), kind(hashed, padding_idx=3)(ids))
    flat, offsets, factors = ids.flatten(), torch.tensor([0, 0, 4]), torch.arange(6.0)
    served, trained = (gt.EmbeddingBag(each, "sum") for each in (tables["h"], hashed))
    assert_close(served(flat, offsets, factors), trained(flat, offsets, factors))


def test_a_collection_on_the_meta_device_and_a_tied_layer_are_served(worker, folder):
    def make(device):
        config = torchrec.EmbeddingBagConfig(9, 4, name="a", feature_names=["f"])
        model = nn.ModuleDict(
            {"bags": torchrec.EmbeddingBagCollection([config], device=torch.device(device))}
        )
        model.update({"words": nn.Embedding(5, 4), "head": nn.Linear(4, 5, bias=False)})
        model.head.weight = model.words.weight
        return model

    def predict(model):
        ids, lengths = torch.tensor([1, 8, 8]), torch.tensor([2, 1])
        return model.head(model.bags(torchrec.KeyedJaggedTensor(["f"], ids, lengths=lengths))["f"])

    plain = make("cpu")
    gt.distribute(copy.deepcopy(plain), worker)
    worker.save(folder)
    assert_close(predict(gt.distribute(make("meta"), gs.open(folder))), predict(plain))
    with pytest.raises(gs.RefusedError, match=r"\(6, 4\) in the model, and \(5, 4\)"):
        gt.distribute(nn.ModuleDict({"words": nn.Embedding(6, 4)}), gs.open(folder))
    with pytest.raises(gs.RefusedError, match=r"no table .other\.weight"):
        gt.distribute(nn.ModuleDict({"other": nn.Embedding(5, 4)}), gs.open(folder))


def test_a_state_dict_is_refused_with_the_rows_of_another_run_at_its_step(tmp_path):
    def make(source):
        return gt.distribute(nn.Sequential(nn.Embedding(9, 2)), source, rows=None)

    def look(source, state):
        model = make(source)
        model.load_state_dict(state)
        return model(torch.tensor([1]))

    states = {}
    for name in "ab":
        with gs.local() as worker:
            model = make(worker)
            optimizer = torch.optim.SGD(model.parameters(), lr=1)
            model(torch.tensor([1])).sum().backward()
            optimizer.step()
            worker.save(tmp_path / name)
            states[name] = model.state_dict()
    with gs.local() as worker:
        worker.load(tmp_path / "a")
        worker.save(tmp_path / "copy")
        with pytest.raises(gs.RefusedError, match="another run"):
            look(worker, states["b"])
    with pytest.raises(gs.RefusedError, match="another run"):
        look(gs.open(tmp_path / "a"), states["b"])
    # The stamps of 79a1658 name no run.
    released = {"0.weight": states["a"]["0.weight"][:4]}
    expected = look(gs.open(tmp_path / "a"), released)
    assert_close(look(gs.open(tmp_path / "copy"), states["a"]), expected)
    for state in (states["a"], released):
        with gs.local() as worker:
            worker.load(tmp_path / "copy")
            assert_close(look(worker, state), expected)


def test_the_page_on_serving_runs(start, program, tmp_path, monkeypatch):
    program("gradsum-checkpoint")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/serving.md").read_text()
    printed, address = [], "127.0.0.1:0"
    for kind, shown in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        code = shown.replace("127.0.0.1:7171", address)
        if code.endswith("&\n"):
            address = start(*code.split()[:-1]).stdout.readline().split()[-1]
            continue
        command = [sys.executable, "-c", code] if kind == "python" else ["bash", "-ec", code]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        printed.append(done.stdout)
    neighbours = [int(each) for each in re.findall(r"\d+", printed[1])]
    assert len(set(neighbours)) == 5 and {each % 10 for each in neighbours} == {2}
    assert float(printed[2]) > 0.9
    assert 42 not in by_id(gs.open(tmp_path / "run/checkpoint-000001").tables["item.weight"].scan())
