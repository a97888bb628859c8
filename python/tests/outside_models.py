"""Training scripts for the models of other libraries. Each is plain PyTorch but for `run.move`.

A script saves after each epoch, resumes from what it finds, and gives its model and optimizer.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import lightning
import torch
import torchrec
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn, optim
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.basic.initializers import RandomNormal
from torch_rechub.models.matching import SASRec
from torch_rechub.models.ranking import DeepFM
from torch_rechub.trainers import CTRTrainer, MatchTrainer
from torchrec.models.dlrm import DLRM

EPOCHS = 3
BATCHES = 8
BATCH = 32
ROWS = 200
RANK = int(os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)
SIZE = int(os.environ.get("WORLD_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE") or 1)


@dataclass
class Run:
    """`move` stands for the two added lines. `on_loss` is told how many losses there have been."""

    folder: Path
    move: Callable
    on_loss: Callable = lambda count: None
    losses: list = field(default_factory=list)

    def record(self, loss):
        self.losses.append(loss.item())
        self.on_loss(len(self.losses))

    def epochs(self, model, optimizer):
        """Yields once for each epoch that is still to do, and saves after it."""
        path, first = self.folder / "checkpoint.pt", 0
        if path.exists():
            first, model_state, optimizer_state = torch.load(path)
            model.load_state_dict(model_state)
            optimizer.load_state_dict(optimizer_state)
        for epoch in range(first, EPOCHS):
            yield
            if RANK == 0:
                torch.save((epoch + 1, model.state_dict(), optimizer.state_dict()), path)


def skewed_ids(*shape):
    """Some recur within a batch, and some are in no batch. None is 0."""
    return 1 + (torch.rand(shape) ** 3 * (ROWS - 1)).long()


def share(examples):
    return examples[RANK::SIZE]


def fit_rechub(run, trainer, *loaders):
    trainer.criterion.register_forward_hook(lambda module, inputs, loss: run.record(loss))
    for _ in run.epochs(trainer.model, trainer.optimizer):
        trainer.fit(*loaders)
    return trainer.model, trainer.optimizer


def deepfm(run, hidden):
    """A `hidden` layer has BatchNorm, which needs whole batches, so then each worker takes all."""

    def batch(take):
        columns = {name: skewed_ids(BATCH) for name in ("user", "item", "shop")}
        columns["price"] = torch.rand(BATCH)
        columns["history"] = skewed_ids(BATCH, 5) * (torch.rand(BATCH, 5) < 0.7)
        labels = (columns["user"] + columns["item"] < ROWS / 3).long()
        return {name: take(each) for name, each in columns.items()}, take(labels)

    training = [batch(torch.clone if hidden else share) for _ in range(BATCHES)]
    validation = [batch(torch.clone)]
    sparse = [SparseFeature(name, ROWS, 8) for name in ("user", "item", "shop")]
    sparse.append(SequenceFeature("history", ROWS, 8, "mean", shared_with="item", padding_idx=0))
    model = run.move(DeepFM([DenseFeature("price"), *sparse], sparse, {"dims": hidden}))
    kind, rate = (optim.SGD, 0.2) if hidden else (optim.Adagrad, 0.05)
    trainer = CTRTrainer(model, kind, {"lr": rate}, n_epoch=1, model_path=run.folder)
    return fit_rechub(run, trainer, training, validation)


def sasrec(run):
    """Its three features share a table, and it changes the looked-up rows in place."""

    def batch():
        is_real = torch.arange(6) >= torch.randint(4, (BATCH, 1))
        items, others = skewed_ids(BATCH, 7), torch.randint(1, ROWS, (BATCH, 6))
        columns = {"seq": items[:, :-1], "pos": items[:, 1:], "neg": others}
        return {name: share(each * is_real) for name, each in columns.items()}, torch.zeros(1)

    training = [batch() for _ in range(BATCHES)]
    feature = partial(SequenceFeature, vocab_size=ROWS, embed_dim=8, pooling="concat")
    features = [feature("seq", initializer=RandomNormal(0, 0.1))]
    features += [feature(name, shared_with="seq") for name in ("pos", "neg")]
    model = run.move(SASRec(features, max_len=6, dropout_rate=0, num_heads=2))
    settings = {"optimizer_fn": optim.SGD, "optimizer_params": {"lr": 0.5}}
    trainer = MatchTrainer(model, mode=1, n_epoch=1, model_path=run.folder, **settings)
    # The library's pairwise loss takes only flat scores, and its SASRec gives a matrix.
    trainer.criterion.register_forward_pre_hook(lambda _, scores: tuple(map(torch.ravel, scores)))
    return fit_rechub(run, trainer, training)


def dlrm(run):
    tables = {"users": ["user"], "goods": ["item", "history"], "tags": ["tags"]}
    keys = [key for each in tables.values() for key in each]

    def batch():
        dense, ids = torch.rand(BATCH, 4), skewed_ids(BATCH, len(keys), 3)
        lengths = torch.randint(4, (BATCH, len(keys)))
        labels = (ids[:, 0, 0] < ROWS / 8).float()
        ids, lengths = share(ids).transpose(0, 1), share(lengths).T
        values = ids[torch.arange(3) < lengths[..., None]]
        sparse = torchrec.KeyedJaggedTensor(keys, values, lengths=lengths.flatten())
        return share(dense), sparse, share(labels)

    training = [batch() for _ in range(BATCHES)]
    configs = [torchrec.EmbeddingBagConfig(ROWS, 8, n, feature_names=f) for n, f in tables.items()]
    model = run.move(DLRM(torchrec.EmbeddingBagCollection(configs), 4, [16, 8], [16, 1]))
    optimizer = optim.Adagrad(model.parameters(), lr=0.05)
    for _ in run.epochs(model, optimizer):
        for dense, sparse, labels in training:
            loss = functional.binary_cross_entropy_with_logits(model(dense, sparse)[:, 0], labels)
            run.record(loss)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model, optimizer


class Ratings(lightning.LightningModule):
    def __init__(self, record):
        super().__init__()
        self.record = record
        self.users = nn.Embedding(ROWS, 8)
        self.history = nn.EmbeddingBag(ROWS, 8)
        self.head = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))

    def training_step(self, batch):
        users, history, ratings = batch
        rows = torch.cat([self.users(users), self.history(history)], dim=1)
        loss = functional.mse_loss(self.head(rows)[:, 0], ratings)
        self.record(loss)
        return loss

    def configure_optimizers(self):
        optimizer = optim.Adagrad(self.parameters(), lr=0.1)
        return [optimizer], [optim.lr_scheduler.ExponentialLR(optimizer, 0.7)]


def lightning_ddp(run):
    """The sampler shuffles each epoch in the same way on any number of workers."""
    users, history = skewed_ids(BATCHES * BATCH), skewed_ids(BATCHES * BATCH, 4)
    examples = TensorDataset(users, history, users % 5.0)
    loader = DataLoader(examples, BATCH // SIZE, sampler=DistributedSampler(examples, SIZE, RANK))
    model = run.move(Ratings(run.record))
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=SIZE,
        strategy="ddp" if SIZE > 1 else "auto",
        gradient_clip_val=0.5,
        max_epochs=EPOCHS,
        callbacks=ModelCheckpoint(run.folder, save_top_k=-1),
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, loader, ckpt_path=max(run.folder.glob("*.ckpt"), default=None))
    return model, trainer.optimizers[0]


SCRIPTS = {
    "deepfm": partial(deepfm, hidden=[16, 8]),
    "deepfm_without_batch_norm": partial(deepfm, hidden=[]),
    "sasrec": sasrec,
    "dlrm": dlrm,
    "lightning": lightning_ddp,
}
