"""Loops drawn from stock habits. Workers share out each batch, and one process is the oracle."""

import copy
import random

import torch
from models import assert_same, batch, make_model, on_tables
from torch import nn, optim

import gradsum as gs
import gradsum.torch as gt


class Loop:
    def __init__(self, model, seed, share, wrap=lambda optimizer: optimizer, kinds=None):
        self.model, self.share, self.wrap = model, share, wrap
        self.random = random.Random(seed)
        self.kinds = kinds or [optim.SGD, optim.Adagrad]
        self.scaler = torch.amp.GradScaler("cpu", enabled=self.random.random() < 0.3)
        self.saved = None
        self.renew()

    def renew(self):
        everything = list(self.model.parameters())
        groups = self.random.choice([[everything], [everything[:2], everything[2:]]])
        self.optimizers = [self.wrap(self.make_optimizer(each)) for each in groups]
        self.schedulers = [optim.lr_scheduler.StepLR(each, 2, 0.7) for each in self.optimizers]
        self.saved = None

    def make_optimizer(self, parameters):
        # Without an accumulator, Adagrad would blow the rounding of a near-zero sum up to a step.
        kind = self.random.choice(self.kinds)
        return kind(
            parameters, 0.1, **{"initial_accumulator_value": 0.1} if kind is optim.Adagrad else {}
        )

    def loss(self):
        return self.model(self.share(batch(self.random.getrandbits(30))))

    def zero(self):
        to_none = self.random.random() < 0.7
        for each in self.random.choice([[self.model], self.optimizers]):
            each.zero_grad(set_to_none=to_none)

    def step(self):
        self.zero()
        for _ in range(self.random.choice([1, 1, 3])):
            self.scaler.scale(self.loss()).backward()
        if self.random.random() < 0.5:
            for each in self.optimizers:
                self.scaler.unscale_(each)
            clip = self.random.choice([nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
            clip(self.model.parameters(), 0.05)
        for optimizer, scheduler in zip(self.optimizers, self.schedulers, strict=True):
            self.scaler.step(optimizer)
            scheduler.step()
        self.scaler.update()

    def skip(self):
        (self.loss() * self.random.choice([1, float("nan")])).backward()
        self.model.zero_grad()

    def ask(self):
        torch.autograd.grad(self.loss(), [p for p in self.model.parameters() if p.requires_grad])

    def evaluate(self):
        with self.random.choice([torch.no_grad, torch.inference_mode])():
            self.loss()

    def freeze(self):
        self.model.zero_grad()
        self.model.items.requires_grad_(not self.model.items.weight.requires_grad)

    def everything(self):
        return [self.model, *self.optimizers, *self.schedulers]

    def save(self):
        self.saved = copy.deepcopy([each.state_dict() for each in self.everything()])

    def restore(self):
        for each, state in zip(self.everything(), self.saved or [], strict=False):
            each.load_state_dict(copy.deepcopy(state))

    def run(self):
        others = [
            self.skip,
            self.ask,
            self.evaluate,
            self.freeze,
            self.save,
            self.restore,
            self.renew,
        ]
        for _ in range(12):
            self.random.choice(others)()
            self.step()


def check(worker, seed):
    """Every third loop is on declared tables, with DistributedOptimizer."""
    rank, size = worker.rank(), worker.size()
    ours, plain = make_model(seed), make_model(seed)
    options = {"kinds": [optim.SGD]} if seed % 3 == 0 else {}
    Loop(plain, seed, lambda ids: ids, **options).run()
    if options:
        on_tables(ours, worker, gs.Sgd(0.1), prefix=str(seed))
        options["wrap"] = lambda optimizer: gt.DistributedOptimizer(optimizer, worker)
    else:
        gt.distribute(ours, worker)
    Loop(ours, seed, lambda ids: ids[rank::size], **options).run()
    try:
        assert_same(ours, plain)
    except AssertionError as error:
        raise AssertionError(f"seed {seed}: {error}") from None
