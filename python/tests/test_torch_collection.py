"""TorchRec's EmbeddingBagCollection on tables, with an untouched one as the oracle."""

import copy
import io
import json
import pickle
from functools import partial

import pytest
import torch
from models import assert_same
from tensordict import TensorDict
from torch import nn, optim
from torch.testing import assert_close
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType

import gradsum as gs
import gradsum.torch as gt

ROWS = 12
BAGS = 5
KEYS = ["user", "item", "history", "tag"]
SUM, MEAN = PoolingType.SUM, PoolingType.MEAN


def make_collection(poolings=(SUM, MEAN, SUM), seed=0, **options):
    """Its tables differ in width. One serves two features, and two serve the feature "user"."""
    torch.manual_seed(seed)
    tables = [
        ("users", 4, ["user"]),
        ("goods", 8, ["item", "history"]),
        ("tags", 3, ["tag", "user"]),
    ]
    configs = [
        EmbeddingBagConfig(ROWS, width, name, feature_names=features, pooling=pooling)
        for (name, width, features), pooling in zip(tables, poolings, strict=True)
    ]
    return EmbeddingBagCollection(configs, **options)


def pair(worker, *arguments, **options):
    """Our collection and the plain one, with the same values."""
    make = partial(make_collection, *arguments, **options)
    return gt.distribute(make(), worker), make()


def batch(number, keys=KEYS, lengths=None, dtype=torch.int64, weighted=False, **options):
    """Unless `lengths` says otherwise, about a quarter of the bags are empty."""
    generator = torch.Generator().manual_seed(number)
    if lengths is None:
        lengths = torch.randint(4, (len(keys) * BAGS,), generator=generator)
    lengths = torch.as_tensor(lengths, dtype=dtype)
    ids = torch.randint(ROWS, (int(lengths.sum()),), generator=generator, dtype=dtype)
    weights = torch.rand(len(ids), generator=generator) if weighted else None
    return KeyedJaggedTensor(keys, ids, weights, lengths, **options)


def step(collection, optimizer, features):
    optimizer.zero_grad()
    pooled = collection(features)
    values = pooled.values()
    # Each element gets a gradient of its own, so that a mix-up of bags or columns shows.
    (values - torch.arange(values.numel()).view_as(values).sin()).square().sum().backward()
    optimizer.step()
    return pooled


def assert_trains_alike(ours, plain, batches):
    optimizers = [optim.SGD(each.parameters(), 0.01) for each in (ours, plain)]
    for features in batches:
        got, expected = map(step, (ours, plain), optimizers, (features, features))
        assert got.keys() == expected.keys()
        assert got.length_per_key() == expected.length_per_key()
        assert_close(got.values(), expected.values())
    assert_same(ours, plain)


def with_inverse_indices(number):
    """Each key has only its distinct bags, and the indices give each example one of them."""
    counts = [2, 3, 1, 2]
    indices = torch.stack([torch.arange(BAGS) % count for count in counts])
    return batch(
        number,
        lengths=[2, 1, 0, 3, 1, 2, 1, 2],
        stride_per_key_per_rank=[[count] for count in counts],
        inverse_indices=(KEYS, indices),
    )


def from_offsets(number):
    features = batch(number)
    return KeyedJaggedTensor(KEYS, features.values(), offsets=features.offsets())


def as_tensor_dict(number):
    nested = torch.nested.nested_tensor_from_jagged
    bags = {
        key: nested(each.values(), each.offsets()) for key, each in batch(number).to_dict().items()
    }
    return TensorDict(bags, BAGS)


BATCHES = {
    "keys in order": batch,
    "keys in another order each time": lambda n: batch(n, KEYS[n:] + KEYS[:n]),
    "extra keys": lambda n: batch(n, ["before", *KEYS[:2], "between", *KEYS[2:], "after"]),
    "a table without ids": lambda n: batch(n, lengths=[1, 2, 0, 0, 0, 0, 3, 1]),
    "no ids": lambda n: batch(n, lengths=[n % 2] * 8),
    "no examples": lambda n: batch(n, lengths=[1] * 4 * (n % 2)),
    "int32": partial(batch, dtype=torch.int32),
    "offsets": from_offsets,
    "weights that the collection ignores": partial(batch, weighted=True),
    "strides by key": partial(batch, stride_per_key_per_rank=[[2, 3], [1, 4], [5, 0], [3, 2]]),
    "inverse indices": with_inverse_indices,
    "a TensorDict": as_tensor_dict,
}


@pytest.mark.parametrize("form", BATCHES)
def test_every_form_of_batch_trains_as_in_torchrec(worker, form):
    assert_trains_alike(*pair(worker), map(BATCHES[form], range(3)))


@pytest.mark.parametrize("pooling", [SUM, MEAN])
def test_every_pooling_trains_as_in_torchrec(worker, pooling):
    assert_trains_alike(*pair(worker, [pooling] * 3), map(batch, range(3)))


def test_weights_scale_the_rows_and_their_gradients(worker):
    batches = (batch(number, weighted=True) for number in range(3))
    assert_trains_alike(*pair(worker, [SUM] * 3, is_weighted=True), batches)


def test_learned_weights_get_their_gradient(worker):
    ours, plain = pair(worker, [SUM] * 3, is_weighted=True)
    gradients = []
    for collection in (ours, plain):
        features = batch(0, weighted=True)
        weights = features.weights().requires_grad_()
        step(collection, optim.SGD(collection.parameters(), 0.01), features)
        gradients.append(weights.grad)
    assert gradients[1].count_nonzero() == len(gradients[1])
    assert_close(*gradients)
    assert_same(ours, plain)


def test_a_weighted_mean_is_refused_as_in_torchrec(worker):
    for collection in pair(worker, is_weighted=True):
        with pytest.raises(NotImplementedError, match="per_sample_weights"):
            collection(batch(0, weighted=True))


def test_a_missing_key_is_named_as_in_torchrec(worker):
    for collection in pair(worker):
        with pytest.raises(KeyError, match="tag"):
            collection(batch(0, KEYS[:3]))


def test_an_id_beyond_a_table_is_refused_with_the_tables_name(worker):
    features = batch(0, lengths=[1] * 4)
    features.values()[2] = ROWS
    with pytest.raises(gs.RefusedError, match=r"embedding_bags\.goods"):
        pair(worker)[0](features)


def test_a_frozen_table_stays_while_the_others_train(worker):
    ours, plain = pair(worker)
    for collection in (ours, plain):
        collection.embedding_bags["goods"].requires_grad_(False)
    assert_trains_alike(ours, plain, map(batch, range(3)))


def test_two_bags_may_share_a_weight(worker):
    def make():
        torch.manual_seed(0)
        configs = [EmbeddingBagConfig(ROWS, 4, key) for key in KEYS]
        collection = EmbeddingBagCollection(configs)
        collection.embedding_bags["history"].weight = collection.embedding_bags["item"].weight
        return collection

    assert_trains_alike(gt.distribute(make(), worker), make(), map(batch, range(3)))


def test_only_the_chosen_bags_become_tables(worker):
    ours = gt.distribute(make_collection(), worker, modules="embedding_bags.goods")
    assert_trains_alike(ours, make_collection(), map(batch, range(3)))
    assert list(worker.counters().tables) == ["embedding_bags.goods.weight"]


def test_a_hook_on_one_bag_is_still_called(worker):
    ours, plain = pair(worker)
    for collection in (ours, plain):
        collection.embedding_bags["tags"].register_forward_hook(lambda bag, ids, rows: 2 * rows)
    assert_trains_alike(ours, plain, map(batch, range(3)))


def test_a_huge_table_on_the_meta_device_starts_from_its_initialiser_and_trains(worker):
    rows = 2**36
    uniform = partial(nn.init.uniform_, a=2, b=3)
    configs = [
        EmbeddingBagConfig(rows, 4, "user", init_fn=uniform),
        EmbeddingBagConfig(rows, 4, "item"),
        EmbeddingBagConfig(ROWS, 4, "tag", init_fn=uniform),
    ]
    ours = gt.distribute(EmbeddingBagCollection(configs, device=torch.device("meta")), worker)
    ids = torch.tensor([0, rows - 1, 7, rows // 2, 1, 2])
    features = KeyedJaggedTensor(["user", "item", "tag"], ids, lengths=torch.ones(6, dtype=int))
    optimizer = optim.Adagrad(ours.parameters(), 0.5)
    before = ours(features)
    for key in ("user", "tag"):
        assert 2 <= before[key].min() < before[key].max() <= 3
    assert 0 < before["item"].abs().max() <= rows**-0.5
    before.values().sum().backward()
    optimizer.step()
    assert_close(ours(features).values(), before.values() - 0.5)


def through_pickle(collection):
    return pickle.loads(pickle.dumps(collection))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle, gt.to_plain])
def test_a_copy_is_torchrecs_own_collection_with_rows_of_its_own(worker, duplicate):
    ours, plain = pair(worker)
    assert_trains_alike(ours, plain, [batch(0)])
    copied = duplicate(ours)
    assert type(copied) is EmbeddingBagCollection
    assert {type(each) for each in copied.parameters()} == {nn.Parameter}
    assert_trains_alike(copied, copy.deepcopy(plain), [batch(1)])
    assert_trains_alike(ours, plain, [batch(2)])


def test_a_plain_collection_pickles_without_gradsum(worker):
    assert b"gradsum" not in pickle.dumps(gt.to_plain(pair(worker)[0]))


def test_state_dicts_move_to_and_from_torchrec_with_the_optimizers_state(worker):
    def set_up(collection):
        return collection, optim.Adagrad(collection.parameters(), 0.1)

    unbroken = set_up(make_collection())
    plain, ours = make_collection(seed=1), gt.distribute(make_collection(seed=2), worker)
    relay = [set_up(make_collection()), set_up(ours), set_up(plain)]
    states = [each.state_dict() for each in relay[0]]
    for number, holders in enumerate(relay):
        for holder, state in zip(holders, states, strict=True):
            holder.load_state_dict(state)
        step(*holders, batch(number))
        step(*unbroken, batch(number))
        torch.save([each.state_dict() for each in holders], file := io.BytesIO())
        states = torch.load(io.BytesIO(file.getvalue()))
    assert_same(plain, unbroken[0])


@pytest.mark.parametrize("weighted", [False, True])
def test_a_forward_pass_is_one_request_for_all_tables(address, tmp_path, weighted):
    path = tmp_path / "timeline.json"
    with gs.connect(address, timeline=path) as worker:
        ours, _ = pair(worker, [SUM] * 3, is_weighted=weighted)
        optimizer = optim.SGD(ours.parameters(), 0.01)
        for number in range(5):
            step(ours, optimizer, batch(number, weighted=weighted))
        assert all(each.pulled_ids for each in worker.counters().tables.values())
    names = [event["name"] for event in json.loads(path.read_bytes())]
    assert (names.count("pull"), names.count("step")) == (5, 5)
