"""distribute, a table's weight, state_dicts and to_plain, against plain PyTorch."""

import copy
import io
import pickle

import pytest
import torch
from models import ROWS, assert_same, batch, make_model, pair, train
from safetensors import torch as safetensors
from torch import nn, optim
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt

HUGE = 10**9


def huge(worker, **options):
    return gt.distribute(nn.Embedding(HUGE, 4, device="meta", **options), worker)


def total(module):
    return lambda ids: module(torch.tensor(ids)).sum()


def table_names(worker):
    return sorted(worker.counters().tables)


def test_names_ties_and_earlier_optimizers_are_kept(worker):
    def make():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(ROWS, 3), nn.Linear(3, ROWS, bias=False))
        model[1].weight = model[0].weight
        return model, optim.Adagrad(model.parameters(), 0.1)

    (ours, _), (plain, _) = both = make(), make()
    for number in range(2):
        for model, optimizer in both:
            train(lambda ids, model=model: model(ids).logsumexp(-1).mean(), optimizer, [batch(0)])
        if number == 0:
            assert gt.distribute(ours, worker) is ours
    assert ours[0].weight is ours[1].weight
    assert isinstance(ours[0].weight, nn.Parameter) and table_names(worker) == ["0.weight"]
    assert_same(ours, plain)
    assert (exported := gt.to_plain(ours))[0].weight is exported[1].weight


def test_options_choose_modules_and_describe_their_tables(worker):
    gt.distribute(make_model(), worker, modules="it*")
    gt.distribute(make_model(), worker, modules=lambda name, each: isinstance(each, nn.Embedding))
    assert table_names(worker) == ["items.weight", "items.weight#2"]
    own = {"name": "any", "rows": None, "optimizer": gs.Sgd(1), "init": gs.Zeros(), "min_count": 2}
    model = gt.distribute(make_model(), worker, tables={"tags": own}, wire="bfloat16")
    bags = torch.tensor([[2**40, 2**40, -5]])
    train(lambda ids: 3 * model.tags(ids).sum(), optim.Adam(model.parameters()), [bags])
    assert model.tags.weight[[2**40, -5]][:, 0].tolist() == [-2, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"modules": ["item"]}, "'item' matches no embedding; the first are 'items', 'tags'"),
        ({"tables": {"head": {}}}, "'head' matches no embedding"),
        ({"lr": 1}, "expected options among name"),
    ],
)
def test_a_mistake_in_the_options_leaves_the_model_as_it_was(worker, options, cause):
    with pytest.raises(gs.RefusedError, match=cause):
        gt.distribute(make_model(), worker, **options)
    assert table_names(worker) == []


def test_max_norm_is_refused(worker):
    with pytest.raises(gs.RefusedError, match="max_norm"):
        gt.distribute(nn.Embedding(3, 3, max_norm=1), worker)


CHANGES = {
    "normal": nn.init.normal_,
    "kaiming": nn.init.kaiming_uniform_,
    "xavier": nn.init.xavier_uniform_,
    "orthogonal": nn.init.orthogonal_,
    "truncated": nn.init.trunc_normal_,
    "data": lambda weight: weight.data.normal_(0, 0.02),
    "row": lambda weight: weight.data[3].zero_(),
    "row's data": lambda weight: weight[3].data.fill_(7),
    "constant row": lambda weight: nn.init.constant_(weight[-1], 2),
    "columns": lambda weight: weight.detach()[:, 1:].mul_(2),
    "items": lambda weight: weight.data.__setitem__(([1, 5], 2), 9),
    "mask": lambda weight: weight.data.__setitem__(weight.data[:, 0] > 0, 1),
    "numpy": lambda weight: weight.detach().numpy().fill(3),
    "new data": lambda weight: setattr(weight, "data", torch.rand(ROWS, 3)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_any_way_of_writing_to_a_weight_reaches_the_rows(worker, change):
    ours, plain = pair(worker)
    for model in (ours, plain):
        torch.manual_seed(1)
        change(model.items.weight)
    assert_close(ours.items(torch.arange(ROWS)), plain.items.weight)
    assert not torch.equal(plain.items.weight, make_model().items.weight)


def test_a_write_to_a_state_dicts_tensor_reaches_the_rows(worker):
    ours, plain = pair(worker)
    for model in (ours, plain):
        model.state_dict()["tags.weight"].mul_(2)
    assert_same(ours, plain)


def test_a_weight_reads_as_the_one_that_it_replaces(worker):
    ours, plain = (each.items.weight for each in pair(worker))
    for index in (3, -1, slice(2, 9, 3), [1, 1], batch(0), (batch(0), 1), (..., 0), (None, 2), []):
        assert_close(ours[index], plain[index])
    assert ours.tolist() == plain.tolist() and ours.shape == plain.shape and len(ours) == ROWS
    assert_close(ours.detach().cpu().numpy(), plain.detach().numpy())
    assert "'items.weight': 12 x 3" in repr(ours)
    with pytest.raises(IndexError):
        ours[ROWS]
    with pytest.raises(gs.RefusedError, match="no_grad"):
        ours.mul_(2)


def test_conversions_keep_the_table(worker):
    ours, plain = pair(worker)
    for model in (ours, plain):
        model(batch(0)).backward()
        train(model.double().to("cpu"), optim.SGD(model.parameters(), 0.1), [batch(1)])
        model.load_state_dict(model.float().state_dict(), assign=True)
        train(model, optim.SGD(model.parameters(), 0.1), [batch(2)])
    assert worker.steps() == 2
    assert_same(ours, plain)


def test_a_billion_rows_train_through_clipping_and_are_never_made_whole(worker):
    ours, ids = huge(worker, padding_idx=0), torch.tensor([0, 5, HUGE - 1])
    assert not ours.weight[0].any()
    nn.init.uniform_(ours.weight, 2, 3)
    ours.weight.data[5] = 1
    plain = nn.Embedding.from_pretrained(ours.weight[ids].detach(), freeze=False, padding_idx=0)
    assert plain.weight[1].tolist() == [1] * 4 and 2 <= plain.weight[2, 0] <= 3
    for module, own in ((ours, ids), (plain, torch.arange(3))):
        optimizer = optim.Adagrad(module.parameters(), 0.1, initial_accumulator_value=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (module(own).square().sum() + module.weight[own[1]].sum()).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1)
            optimizer.step()
    assert_close(ours.weight[ids], plain.weight)
    for whole in (lambda: ours.weight.square().sum(), lambda: copy.deepcopy(ours)):
        with pytest.raises(gs.RefusedError, match=r"needs all rows.*weight\[ids\]"):
            whole()


def test_a_model_on_the_meta_device_gets_values(worker):
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(HUGE, 3), nn.Linear(3, 2), nn.BatchNorm1d(2))
    gt.distribute(model, worker)
    before = model[0].weight[torch.arange(1000)].detach()
    train(lambda ids: model(ids)[0].sum(), optim.SGD(model.parameters(), 1), [torch.arange(3)])
    assert before.std() == pytest.approx(1, abs=0.1) and model[2].running_var.isfinite().all()
    assert (model[0].weight[:4] != before[:4]).any(dim=1).tolist() == [True, True, True, False]


@pytest.mark.parametrize("is_loaded_first", [False, True])
def test_a_large_table_resumes_from_its_checkpoint_and_from_no_other_step(folder, is_loaded_first):
    with gs.local() as worker:
        model = huge(worker)
        train(total(model), optimizer := optim.Adam(model.parameters(), 0.1), [[1], [2]])
        states = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
        worker.save(folder)
        train(total(model), optimizer, [[1], [2]])
        expected = model.weight[:3].detach()
        model.load_state_dict(states[0])
        with pytest.raises(gs.RefusedError, match=r"at step 2, but that is at step 4.*worker.load"):
            model(torch.tensor([1]))
    assert len(pickle.dumps(states)) < 5000

    with gs.local() as worker:
        if is_loaded_first:
            worker.load(folder)
        optimizer = optim.Adam((model := huge(worker)).parameters(), 0.1)
        optimizer.load_state_dict(states[1])
        if not is_loaded_first:
            with pytest.raises(gs.RefusedError, match="optimizer's state_dict belongs with"):
                train(total(model), optimizer, [[1]])
            worker.load(folder)
        model.load_state_dict(states[0])
        train(total(model), optimizer, [[1], [2]])
        assert torch.equal(model.weight[:3], expected)


def test_a_checkpoint_keeps_decoupled_weight_decay(worker, folder):
    adamw = gs.Adam(weight_decay=0.5, decoupled_weight_decay=True)
    worker.table("t", 1, optimizer=adamw)
    worker.save(folder)
    with gs.local() as later:
        later.load(folder)
        assert later.table("t", 1, optimizer=gs.Adam()).optimizer == adamw


def test_a_new_optimizer_is_in_the_next_increment(worker, folder):
    ours, plain = pair(worker)
    for kind in (optim.SGD, optim.Adagrad):
        for model in (ours, plain):
            train(model, kind(model.parameters(), 0.1), [batch(0, size=1)])
        worker.save(folder, incremental=True)
    with gs.local() as later:
        later.load(folder)
        assert_close(pair(later)[0].items.weight.detach() + 0, plain.items.weight)


def test_an_optimizers_state_that_does_not_fit_is_refused_and_another_trains(serve):
    with gs.connect([serve("--shards", 2, "--memory-bytes-max", "8MiB").address]) as worker:
        model = gt.distribute(nn.Embedding.from_pretrained(torch.ones(10_000, 100), False), worker)
        with pytest.raises(gs.RefusedError, match="no room for the state"):
            train(total(model), optim.Adam(model.parameters()), [[1]])
        train(total(model), optim.SGD(model.parameters(), 0.5), [[1]])
        assert model.weight[:2, 0].tolist() == [1, 0.5]


def test_rows_and_a_new_optimizer_outlive_a_server(serve):
    servers = [serve("--shards", 2) for _ in range(2)]
    with gs.connect([each.address for each in servers], replicas=2, timeout=5) as worker:
        ours, plain = gt.distribute(make_model(), worker, evict_after_steps=99), make_model()
        for model in (ours, plain):
            train(model, optimizer := optim.Adagrad(model.parameters(), 0.1), [batch(0)])
            servers[0].kill()
            train(model, optimizer, [batch(1), batch(2)])
        assert_same(gt.to_plain(ours), plain)


@pytest.mark.parametrize("form", ["distributed", "declared"])
def test_a_plain_copy_exports_and_needs_no_gradsum(worker, form):
    ours, plain = pair(worker, form)
    for model in (ours, plain):
        train(model, optim.SGD(model.parameters(), 0.1), [batch(0)])
    exported = gt.to_plain(ours)
    assert_close(safetensors.load(safetensors.save(ours.state_dict())), dict(plain.state_dict()))
    train(ours, optim.SGD(ours.parameters(), 0.1), [batch(1)])
    assert b"gradsum" not in pickle.dumps(exported)
    assert_close(torch.export.export(exported, (batch(2),)).module()(batch(3)), plain(batch(3)))


def test_a_copy_of_a_model_is_a_snapshot(worker):
    ours, plain = pair(worker)
    torch.save(ours, file := io.BytesIO())
    copies = [copy.deepcopy(ours), torch.load(io.BytesIO(file.getvalue()), weights_only=False)]
    train(ours, optim.SGD(ours.parameters(), 0.1), [batch(0)])
    for each in copies:
        assert_same(each, plain)


def test_several_tables_are_pulled_in_one_call(serve):
    with gs.connect([serve("--shards", 3).address]) as worker:
        a = worker.table("a", 2, init=gs.Normal())
        b = worker.table("b", 5, 100, init=gs.Uniform(), wire="float16")
        pulls = [(a, [7, -1, 7]), (b, batch(0)), (a, a.lookup([3])), (b, [])]
        for got, (table, ids) in zip(worker.pull(pulls), pulls, strict=True):
            assert_close(got, table.pull(ids), atol=0, rtol=0)
        with pytest.raises(gs.RefusedError, match="100"):
            worker.pull([(a, [1]), (b, [100])])


def test_a_large_tables_initialisation_follows_pytorchs_seed(worker):
    def first_row(seed=None):
        if seed is not None:
            torch.manual_seed(seed)
        return nn.init.normal_(model.weight)[1].tolist()

    model = gt.distribute(nn.Embedding(9, 4), worker, whole_bytes_max=0)
    assert first_row(1) == first_row(1) != first_row() != first_row(2) != first_row(1)


def test_a_large_table_refuses_the_state_of_another_table_or_of_other_rows(worker):
    model, other = huge(worker), huge(worker)
    model.load_state_dict(other.state_dict())
    with pytest.raises(gs.RefusedError, match="belongs with another table"):
        model(torch.tensor([1]))
    saved = other.state_dict()
    other.weight.data[3] = 1
    other.load_state_dict(saved)
    with pytest.raises(gs.RefusedError, match="before or after a write"):
        other(torch.tensor([1]))


def test_on_the_meta_device_a_module_initialises_its_table_and_nothing_stays_unset(worker):
    class Sevens(nn.Embedding):
        def reset_parameters(self):
            nn.init.constant_(self.weight, 7)

    with torch.device("meta"):
        sevens, model, layer = Sevens(HUGE, 2), make_model(), nn.Linear(2, 2)
        layer.gain = nn.Parameter(torch.ones(2))
    assert gt.distribute(sevens, worker).weight[5].tolist() == [7, 7]
    for each, name in ((model, "scale"), (layer, "gain")):
        with pytest.raises(gs.RefusedError, match=f"{name} is on the meta device"):
            gt.distribute(each, worker)
