"""Usage: recipe_job.py HEADING...

Runs those recipes of docs/recipes.md on each of two workers, in the current folder, and checks
them against plain PyTorch. It prints each heading that has passed.
"""

import os
import re
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import gradsum as gs

PAGE = Path(__file__).resolve().parents[2] / "docs/recipes.md"
EXAMPLE = "The example model"
ROWS = 1000
STEPS_PER_EPOCH = 8


def blocks(language):
    """The page's code in that language, by heading."""
    sections = re.split(r"^## (.*)\n", PAGE.read_text(), flags=re.M)[1:]
    found = (
        re.findall(rf"^```{language}\n(.*?)^```", each, re.M | re.S) for each in sections[1::2]
    )
    return {name: "".join(code) for name, code in zip(sections[::2], found, strict=True) if code}


def run(heading, names):
    exec(compile(blocks("python")[heading], heading, "exec"), names)
    return names


def example():
    torch.manual_seed(0)
    return run(EXAMPLE, {"__name__": "recipe"})


def state_of(model):
    """Of a table it has the rows that the examples use, so that a huge one has a state too."""
    with torch.no_grad():
        return {name: each[:ROWS].clone() for name, each in model.named_parameters()}


def plain_model(epochs=1, start=None):
    """What one process makes of the whole batches."""
    names = example()
    model = names["Model"]()
    model.load_state_dict(start or model.state_dict())
    optimizer = torch.optim.Adagrad(model.parameters(), 0.05)
    for _ in range(epochs):
        names["train_epoch"](model, optimizer, names["batches"](0, 1))
    return model


def assert_follows_one_process(model, **options):
    worker = gs.init()
    assert worker.size() == 2
    assert sum(each.pushed_ids for each in worker.counters().tables.values()) > 0
    assert_close(state_of(model), state_of(plain_model(**options)), atol=1e-4, rtol=0)


def check_training(heading):
    assert_follows_one_process(run(heading, example())["model"])


def check_compiling(heading):
    """Inductor takes longer than all other recipes together, so only the full tests use it."""
    backend = None if os.environ.get("GRADSUM_FULL_REPEATS") else "aot_eager"
    with torch.compiler.set_stance(force_backend=backend):
        check_training(heading)
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] > 0


def run_noting_start(heading):
    """Also gives the state that training began from, which on the meta device is gradsum's."""
    names, states = example(), []
    train_epoch = names["train_epoch"]

    def note_and_train(model, *rest):
        states.append(state_of(model))
        train_epoch(model, *rest)

    return run(heading, names | {"train_epoch": note_and_train})["model"], states[0]


def check_huge_table(heading):
    model, start = run_noting_start(heading)
    assert_follows_one_process(model, start=start)
    assert 0 < model.tags.weight[10**9 - 1].abs().max() <= 0.1


class CrashError(Exception):
    pass


def crashing(batches):
    """As `batches`, but it raises in the middle of the second epoch."""
    counts = iter(range(STEPS_PER_EPOCH * 3 // 2, -1, -1))

    def make(rank, size):
        loader = batches(rank, size)
        collate = loader.collate_fn

        def collate_or_crash(examples):
            if next(counts) == 0:
                raise CrashError
            return collate(examples)

        loader.collate_fn = collate_or_crash
        return loader

    return make


def model_of(names):
    return names["task"].model if "task" in names else names["model"]


def assert_resumes(heading, unbroken):
    """Runs the recipe in two more jobs. The first crashes, and the second ends as `unbroken`."""
    expected = state_of(unbroken)
    gs.init().close()
    enter("broken")
    names = example()
    with pytest.raises(CrashError):
        run(heading, names | {"batches": crashing(names["batches"])})
    gs.init().close()

    names = example()
    torch.manual_seed(1)  # So a run that began afresh would end with other values.
    assert_close(state_of(model_of(run(heading, names))), expected, atol=0, rtol=0)


def check_resuming(heading):
    model = model_of(run(heading, example()))
    assert_follows_one_process(model, epochs=3)
    assert_resumes(heading, model)


def check_resuming_a_huge_table(heading):
    model, start = run_noting_start(heading)
    assert_follows_one_process(model, epochs=3, start=start)
    assert_resumes(heading, model)


def check_export(heading):
    """Leaves what the program should give, for a process without gradsum to compare."""
    run(heading, example())
    if gs.init().rank() == 0:
        ids = torch.arange(ROWS).view(-1, 4)
        torch.save((ids, plain_model()(ids)), "expected.pt")


CHECKS = {
    "torchrun": check_training,
    "DistributedDataParallel": check_training,
    "Lightning": check_resuming,
    "torch.compile": check_compiling,
    "Resuming": check_resuming,
    "A huge table": check_huge_table,
    "Resuming a huge table": check_resuming_a_huge_table,
    "Export": check_export,
}


def enter(folder):
    Path(folder).mkdir(exist_ok=True)
    os.chdir(folder)


def main(headings):
    top = Path.cwd()
    for heading in headings:
        enter(top / heading)
        CHECKS[heading](heading)
        gs.init().close()
        if os.environ["RANK"] == "0":
            print(f"\npassed: {heading}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
