"""The example in examples/dlrm."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import train
from criteo import batches
from model import Dlrm

STEPS = 50


def write_rows(path, count):
    """A click depends on the first category."""
    rng = np.random.default_rng(1)
    with path.open("w") as file:
        for _ in range(count):
            categories = rng.zipf(1.5, 26)
            label = int(rng.random() < (0.8 if categories[0] % 2 else 0.1))
            integers = [str(value) if value % 7 else "" for value in rng.integers(-1, 99, 13)]
            print(label, *integers, *(f"{value:08x}" for value in categories), sep="\t", file=file)
    return path


def one_process_losses(worker, options):
    """Plain PyTorch, from the same first values."""
    data = list(zip(range(STEPS), batches(options.train, options.batch), strict=False))
    ids = torch.cat([batch.ids for _, batch in data]).unique()
    first = train.make_table(worker, options).pull(ids)
    torch.manual_seed(options.seed)
    model = Dlrm(torch.nn.Embedding.from_pretrained(first, freeze=False), options.dim)
    optimizer = torch.optim.Adagrad(
        model.parameters(), options.lr, initial_accumulator_value=train.ACCUMULATOR
    )
    for _, batch in data:
        logits = model(batch.numbers, torch.searchsorted(ids, batch.ids))
        loss = binary_cross_entropy_with_logits(logits, batch.labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def test_two_workers_and_a_server_follow_one_process_and_learn(execute, worker, tmp_path):
    """On Criteo's data if GRADSUM_DATA_DIR is set, else on rows with a planted signal."""
    if folder := os.environ.get("GRADSUM_DATA_DIR"):
        files = [Path(folder, "criteo", name) for name in ("train.tsv", "test.tsv")]
    else:
        files = [write_rows(tmp_path / "rows.tsv", STEPS * 128 + 1)] * 2
    arguments = [f"--train={files[0]}", f"--test={files[1]}", "--log-every=1", "--servers=1"]
    out = execute(train.__file__, *arguments, ranks=3)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", out)]
    expected = list(one_process_losses(worker, train.parse_options(arguments)))
    difference = np.abs(np.subtract(losses[:STEPS], expected)).max()
    auc = float(re.findall(r"AUC (\S+)", out)[-1])
    print(f"largest difference in loss {difference:.1e}, AUC {auc}")
    assert len(expected) == STEPS and difference <= 1e-4
    assert auc >= 0.74


def test_the_binned_auc_is_the_share_of_pairs_in_order(worker, tmp_path):
    path = write_rows(tmp_path / "rows.tsv", 300)
    (batch,) = batches(path, 300)

    def model(numbers, ids):
        return numbers[:, 0].round() + ids[:, 0] % 3

    scores = model(batch.numbers, batch.ids)
    gaps = scores[batch.labels == 1][:, None] - scores[batch.labels == 0]
    options = train.parse_options([f"--train={path}", f"--test={path}"])
    assert train.auc(worker, model, options) == pytest.approx((gaps.sign().mean() + 1) / 2)
    write_rows(path, 1)
    with pytest.raises(ValueError, match="both labels"):
        train.auc(worker, model, options)


def test_a_file_from_windows_reads_the_same_and_a_bad_line_is_named(tmp_path):
    clean = write_rows(tmp_path / "clean.tsv", 3)
    saved = tmp_path / "saved.tsv"
    saved.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    torch.testing.assert_close(*([vars(each) for each in batches(p, 2)] for p in (clean, saved)))
    saved.write_text(clean.read_text() + "1,2\n")
    with pytest.raises(ValueError, match="line 4: expected 40 cells, got 1"):
        list(batches(saved, 2))
