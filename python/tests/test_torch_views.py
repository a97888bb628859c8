"""Views and aliases of a table's weight, gradient and optimizer state, against plain PyTorch."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
from models import ROWS, assert_same, batch, every_row, make_model, pair, train
from safetensors import torch as safetensors
from torch import nn, optim
from torch.distributed import checkpoint
from torch.testing import assert_close

import gradsum as gs
import gradsum.torch as gt


def step(model, number=0):
    train(model, optim.SGD(model.parameters(), 0.5), [batch(number)])


def swap_data_and_back(model):
    old, row = model.items.weight.data, model.items.weight.data[3]
    model.items.weight.data = torch.ones(ROWS, 3)
    seen = model(batch(0)).detach(), row.clone()
    model.items.weight.data = old
    return seen


def swap_with_an_average(model):
    ours, average = model.items.weight, nn.Parameter(torch.ones(ROWS, 3))
    ours.data, average.data = average.data, ours.data
    return average.detach()


def write_to_many_rows(model):
    for row in [model.items.weight.data[i] for i in range(ROWS)]:
        row.add_(1)
    for number, row in enumerate(model.tags.weight.data):
        row[1] = number


def write_to_overlapping_views(model):
    data = model.items.weight.data
    first, second, block = data[:, 0], data[:, 1], data[2:5]
    first.zero_()
    data[3] = 5
    second.mul_(2)
    block += 1
    return first.clone()


def keep_a_view_across_steps(model):
    row = model.tags.weight.detach()[batch(0)[0, 1].item()]
    step(model)
    seen = row.clone()
    step(model, 1)
    row.data.mul_(2)
    return seen


def keep_a_state_dict_without_a_copy(model):
    kept = model.state_dict()
    step(model)
    torch.save(kept, file := io.BytesIO())
    step(model, 1)
    model.load_state_dict(kept)
    return dict(torch.load(io.BytesIO(file.getvalue())))


def edit_a_state_dict_in_inference_mode(model):
    with torch.inference_mode():
        model.state_dict()["tags.weight"].data[1:].mul_(2)


def average_state_dicts_by_list_operations(model):
    own, other = (list(each.state_dict().values()) for each in (model, make_model(1)))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch._foreach_lerp_(own, other, 0.3)
            torch._foreach_mul_(own, 0.5)
        assert_close(model.tags.weight.detach() + 0, own[2] + 0)


def keep_a_state_dict_across_a_conversion(model):
    kept = model.state_dict()
    step(model.double())
    model.float()
    return dict(kept)


def make_a_module_of_a_state_dict(model):
    rows = model.state_dict()["tags.weight"]
    other = nn.Embedding.from_pretrained(rows, freeze=False)
    assert type(other.weight) is nn.Parameter
    return other(batch(0)).detach()


def swap_state_dicts_by_assignment(model):
    backup = model.state_dict()
    model.load_state_dict(make_model(1).state_dict(), assign=True)
    model.load_state_dict(backup, assign=True)


def take_a_kept_state_dict_past_its_methods(model):
    kept, other = model.state_dict()["tags.weight"], nn.Parameter(torch.zeros(ROWS, 3))
    step(model)
    copied = torch.tensor(kept)
    step(model, 1)
    other.data = kept
    return copied, other.detach().clone(), kept.tolist()


def edit_an_array_of_an_optimizers_state(model):
    train(model, optimizer := optim.Adagrad(model.parameters(), 0.1), [batch(0)])
    optimizer.state[model.tags.weight]["sum"].numpy()[:] = 9
    train(model, optimizer, [batch(1)])


def edit_arrays_of_a_state_dict(model):
    for array in [each.detach_().numpy() for each in model.state_dict().values()]:
        array *= 2


def edit_an_optimizers_state_dict(model):
    train(model, optimizer := optim.Adagrad(model.parameters(), 0.1), [batch(0)])
    kept = optimizer.state_dict()["state"]
    train(model, optimizer, [batch(1)])
    for each in kept.values():
        each["sum"].mul_(4)
    train(model, optimizer, [batch(2)])
    train(model, optim.SGD(model.parameters(), 0.1), [batch(3)])
    return [each["sum"].clone() for each in kept.values()]


def export_parameters_to_safetensors(model):
    tensors = {name: each.detach().cpu() for name, each in model.named_parameters()}
    return safetensors.load(safetensors.save(tensors))


def load_integers(model):
    model.tags.load_state_dict({"weight": torch.zeros(ROWS, 3, dtype=torch.int64)})
    model.items.load_state_dict({"weight": model.items.weight.detach().half()})
    return model.items.weight.detach() * 1e4


def replace_a_gradients_data(model):
    model(batch(0)).backward()
    gradient = model.tags.weight.grad
    old, row = gradient.data, gradient[batch(0)[0, 1].item()]
    row.mul_(3)
    gradient.data = torch.ones(ROWS, 3)
    gradient.data = old
    optim.SGD(model.parameters(), 1).step()


def refill_an_assigned_gradient(model):
    model.tags.weight.grad = gradient = torch.ones(ROWS, 3)
    optimizer = optim.SGD(model.parameters(), 1)
    optimizer.step()
    gradient.mul_(2)
    optimizer.step()


def take_an_elementwise_maximum(model):
    model(batch(0)).backward()
    return torch.max(model.tags.weight.grad, other=torch.tensor(0.0))


def index_with_nested_lists(model):
    with pytest.warns(UserWarning) if type(model.tags.weight) is nn.Parameter else torch.no_grad():
        model.tags.weight.data[[[0, 1], [1, 2]]] = 9


def reset_an_optimizers_state(model):
    optimizer = optim.Adam(model.tags.parameters(), 0.1)
    train(model, optimizer, [every_row()] * 2)
    state = optimizer.state[model.tags.weight]
    seen = state["exp_avg"][2:4].clone()
    state["exp_avg"][3].zero_()
    train(model, optimizer, [every_row()])
    state["exp_avg_sq"] = torch.ones(ROWS, 3)
    train(model, optimizer, [every_row()])
    for each in optimizer.state[model.tags.weight].values():
        each.zero_()
    train(model, optimizer, [every_row()] * 2)
    return seen


def copy_a_model_with_its_optimizer(model):
    train(model, optimizer := optim.Adagrad(model.parameters(), 0.1), [batch(0)])
    copies = [copy.deepcopy((model, optimizer)), pickle.loads(pickle.dumps((model, optimizer)))]
    for each in copies:
        train(*each, [batch(1)])
    return [dict(each.state_dict()) for each, _ in copies]


def turn_momentum_off_and_on(model):
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for momentum in (0.9, 0, 0, 0.5):
        optimizer.param_groups[0]["momentum"] = momentum
        train(model, optimizer, [every_row()])


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize(
    "use",
    [
        swap_data_and_back,
        swap_with_an_average,
        write_to_many_rows,
        write_to_overlapping_views,
        keep_a_view_across_steps,
        keep_a_state_dict_without_a_copy,
        edit_a_state_dict_in_inference_mode,
        average_state_dicts_by_list_operations,
        keep_a_state_dict_across_a_conversion,
        make_a_module_of_a_state_dict,
        swap_state_dicts_by_assignment,
        take_a_kept_state_dict_past_its_methods,
        edit_an_array_of_an_optimizers_state,
        edit_arrays_of_a_state_dict,
        edit_an_optimizers_state_dict,
        export_parameters_to_safetensors,
        load_integers,
        replace_a_gradients_data,
        refill_an_assigned_gradient,
        take_an_elementwise_maximum,
        index_with_nested_lists,
        reset_an_optimizers_state,
        copy_a_model_with_its_optimizer,
        turn_momentum_off_and_on,
    ],
)
def test_a_use_of_shared_memory_has_pytorchs_result(worker, use):
    ours, plain = pair(worker)
    assert_close(use(ours), use(plain), atol=2e-5, rtol=1e-4)
    assert_same(ours, plain)


def test_views_of_weights_train_in_a_compiled_model(worker):
    def loss(model, ids):
        rows = model.items(ids) + model.tags.weight[:4]
        return (rows.tanh() @ model.items.weight.T).logsumexp(-1).mean()

    ours, plain = pair(worker)
    for model, run in ((ours, torch.compile(loss, backend="aot_eager")), (plain, loss)):
        train(partial(run, model), optim.SGD(model.parameters(), 0.1), map(batch, range(3)))
    assert_same(ours, plain)


def test_a_write_to_either_key_of_a_tied_weight_holds(worker, folder):
    model = nn.Sequential(nn.Embedding(ROWS, 3), nn.Linear(3, ROWS, bias=False))
    model[1].weight = model[0].weight
    state = gt.distribute(model, worker).state_dict()
    state["0.weight"].fill_(2)
    model.load_state_dict(state)
    assert model[1].weight.eq(2).all()
    safetensors.save_model(model, f"{folder}/tied")
    assert len(safetensors.load_file(f"{folder}/tied")) == 1


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_bfloat16_model_is_saved_in_the_background_and_loaded_in_place(worker, folder):
    ours = pair(worker)[0].bfloat16()
    before = {key: each.float() for key, each in ours.state_dict().items()}
    checkpoint.async_save(ours.state_dict(), checkpoint_id=folder).result()
    step(ours)
    assert not torch.equal(ours.state_dict()["tags.weight"], before["tags.weight"])
    checkpoint.load(ours.state_dict(), checkpoint_id=folder)
    assert_close({key: each.float() for key, each in ours.state_dict().items()}, before)


def test_a_state_dict_outlives_its_worker():
    with gs.local() as worker:
        ours, plain = pair(worker)
        kept = ours.state_dict()
        step(ours), step(plain)
    assert_close(dict(kept), dict(plain.state_dict()))


def test_a_numpy_array_refuses_a_write_that_would_be_lost(worker):
    ours, _ = pair(worker)
    array = ours.tags.weight.detach().numpy()
    array[0] = 4
    assert ours.tags.weight[0].tolist() == [4] * 3
    with pytest.raises(ValueError, match="read-only"):
        array[1] = 5


def test_an_ordinary_tensor_cannot_share_a_tables_memory(worker):
    ours, plain = pair(worker)
    with pytest.raises(gs.RefusedError, match=r"no memory.*clone"):
        plain.tags.weight.data = ours.tags.weight.data
    assert_same(ours, plain)


def test_a_parameter_made_of_a_weight_takes_its_place_or_is_refused(worker):
    ours, plain = pair(worker)
    for model in (ours, plain):
        model.tags.weight = nn.Parameter(model.tags.weight.data)
        step(model)
    assert_same(ours, plain)
    second = nn.Embedding.from_pretrained(ours.tags.weight, freeze=False)
    with pytest.raises(gs.RefusedError, match="has a parameter already"):
        train(lambda ids: second(ids).sum(), optim.SGD(second.parameters(), 1), [batch(0)])
    assert_same(ours, plain)
