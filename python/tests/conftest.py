import inspect
import os
import shutil
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

import gradsum as gs

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_S = 120


@pytest.fixture
def worker():
    with gs.local() as local:
        yield local


@pytest.fixture
def program():
    """Finds one of the build's programs, which CTest puts on the PATH."""

    def find(name):
        return shutil.which(name) or pytest.fail(f"{name} is not on the PATH")

    return find


@pytest.fixture
def start(tmp_path):
    """Starts a command, a script, or a function's body as one; with `ranks`, under mpirun."""
    with ExitStack() as stack:

        def launch(what, *arguments, ranks=0, **environment):
            if ranks and os.environ.get("GRADSUM_WITH_MPI") == "0":
                pytest.skip("built without MPI")
            if callable(what):
                body = textwrap.dedent(inspect.getsource(what)).split("\n", 1)[1]
                what = tmp_path / f"script_{what.__name__}.py"
                imports = "import os, sys, time\nimport numpy as np\nimport gradsum as gs\n"
                what.write_text(imports + textwrap.dedent(body))
            command = [sys.executable, what] if str(what).endswith(".py") else [what]
            launcher = [ROOT / "scripts/mpirun-local", "-np", ranks] if ranks else []
            process = subprocess.Popen(
                [str(part) for part in (*launcher, *command, *arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                env={**os.environ, **environment},
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield launch


@pytest.fixture
def address(start, program):
    """That of a new gradsum-server on the loopback interface."""
    return start(program("gradsum-server")).stdout.readline().split()[-1]


@pytest.fixture
def execute(start):
    """As start, but waits, checks whether it succeeded, and gives its output."""

    def run(*arguments, fails=False, **options):
        process = start(*arguments, **options)
        out, errors = process.communicate(timeout=TIMEOUT_S)
        assert (process.returncode != 0) == fails, out + errors
        return errors if fails else out

    return run
