"""The recipes of docs/recipes.md, as they stand on the page."""

import re
import sys
from pathlib import Path

import pytest
import recipe_job

# Two recipes make a process group, which PyTorch can do only once in a launch.
OTHERS = [each for each in recipe_job.CHECKS if each != "Lightning"]


@pytest.fixture
def launch(execute, tmp_path, monkeypatch):
    """Checks recipes under the page's own torchrun command. Gives the headings that passed."""
    monkeypatch.chdir(tmp_path)
    name, *arguments = recipe_job.blocks("sh")["torchrun"].split()
    (tmp_path / "train.py").symlink_to(recipe_job.__file__)
    torchrun = Path(sys.executable).with_name(name)

    def run(headings):
        out = execute(torchrun, "--local-addr", "127.0.0.1", *arguments, *headings)
        return re.findall(r"^passed: (.*)$", out, re.M)

    return run


def test_every_recipe_has_a_check():
    assert list(recipe_job.blocks("python")) == [recipe_job.EXAMPLE, *recipe_job.CHECKS]
    assert list(recipe_job.blocks("sh")) == ["torchrun"]


def test_the_lightning_recipe_follows_one_process_and_resumes(launch):
    assert launch(["Lightning"]) == ["Lightning"]


def test_the_other_recipes_follow_one_process_and_the_export_needs_no_gradsum(launch, execute):
    assert launch(OTHERS) == OTHERS
    Path("serve.py").write_text(
        "import sys, torch\n"
        "sys.modules['gradsum'] = None\n"
        "ids, expected = torch.load('Export/expected.pt')\n"
        "scores = torch.export.load('Export/model.pt2').module()(ids)\n"
        "print((scores - expected).abs().max().item())\n"
    )
    assert float(execute("serve.py")) < 1e-4
