import inspect
import itertools
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

import gradsum as gs

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_S = 120
# With these, torchrun takes a free port and does not depend on the name of the host.
LOOPBACK = ("--standalone", "--local-addr", "127.0.0.1")

# A job of several workers needs a name. The processes that tests start inherit this one.
os.environ["GRADSUM_JOB"] = "test"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def pytest_addoption(parser):
    parser.addoption("--tables-on-gpu", action="store_true", help="distribute puts tables there")


@pytest.fixture(autouse=True)
def tables_on_gpu(request, monkeypatch):
    """So the tests of gradsum.torch, whose models are on the host, can run on tables on a GPU."""
    if request.config.getoption("--tables-on-gpu"):
        monkeypatch.setattr("gradsum.torch._placement.gpu_of", lambda weight, model: 0)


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
    """Starts a command, a script, or a function's body as one.

    With `ranks` it starts so many under the `launcher`: "mpirun", or "torchrun" with `flags`.
    """
    with ExitStack() as stack:

        def launch(what, *arguments, ranks=0, launcher="mpirun", flags=LOOPBACK, **environment):
            if ranks and launcher == "mpirun" and os.environ.get("GRADSUM_WITH_MPI") == "0":
                pytest.skip("built without MPI")
            if callable(what):
                body = textwrap.dedent(inspect.getsource(what)).split("\n", 1)[1]
                what = tmp_path / f"script_{what.__name__}.py"
                imports = "import os, sys, time\nimport numpy as np\nimport gradsum as gs\n"
                what.write_text(imports + textwrap.dedent(body))
            command = [sys.executable, what] if str(what).endswith(".py") else [what]
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", *flags]
            launchers = {
                "mpirun": [ROOT / "scripts/mpirun-local", "-np", ranks],
                "torchrun": [*torchrun, "--nproc-per-node", ranks],
            }
            prefix = launchers[launcher] if ranks else []
            process = subprocess.Popen(
                [str(part) for part in (*prefix, *command, *arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                env={**os.environ, **environment},
            )
            stack.enter_context(process)
            stack.callback(process.send_signal, signal.SIGCONT)
            stack.callback(process.terminate)
            return process

        yield launch


@pytest.fixture
def address(start, program):
    """That of a new gradsum-server on the loopback interface."""
    return start(program("gradsum-server")).stdout.readline().split()[-1]


class Server(subprocess.Popen):
    """A gradsum-server on the loopback interface, which logs to a file."""

    def __init__(self, command, log_path):
        self.log_path = log_path
        with log_path.open("w") as log:
            super().__init__(command, stdout=subprocess.PIPE, stderr=log, text=True)
        self.address = self.stdout.readline().split()[-1]

    def log(self):
        return self.log_path.read_text()

    def stop(self, number=signal.SIGTERM):
        """Gives its exit status."""
        self.send_signal(number)
        return self.wait(timeout=TIMEOUT_S)


@pytest.fixture
def folder(tmp_path):
    """For checkpoints."""
    (path := tmp_path / "checkpoints").mkdir()
    return path


@pytest.fixture
def serve(program, tmp_path):
    """Starts a Server with the given flags. It is killed when the test ends."""
    numbers = itertools.count()
    with ExitStack() as stack:

        def launch(*flags):
            command = [program("gradsum-server"), *map(str, flags)]
            server = stack.enter_context(Server(command, tmp_path / f"server-{next(numbers)}.log"))
            stack.callback(server.kill)
            return server

        yield launch


@pytest.fixture
def repeats():
    """Chooses how often to try a race: `quick` times, or `full` with GRADSUM_FULL_REPEATS=1."""
    return lambda quick, full: range(full if os.environ.get("GRADSUM_FULL_REPEATS") else quick)


@pytest.fixture
def execute(start):
    """As start, but waits, checks whether it succeeded, and gives its output."""

    def run(*arguments, fails=False, **options):
        process = start(*arguments, **options)
        out, errors = process.communicate(timeout=TIMEOUT_S)
        assert (process.returncode != 0) == fails, out + errors
        return errors if fails else out

    return run
