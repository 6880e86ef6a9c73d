"""Runs accelforge for the benchmarks, in an environment of its own under `build/`."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import fuseplan
from common import ROOT, skip

VERSION = "1.0.467"
HOME = ROOT / "build" / f"accelforge-{VERSION}"


class Ask(Protocol):
    def __call__(self, job: str, **arguments: Any) -> dict[str, Any]:
        """Calls a function of `accelforge_worker.py`. If that raises, the answer has `error`."""


def installed() -> Path:
    """The environment's Python. The first call makes it, which takes a few minutes."""
    python, finished = HOME / "bin" / "python", HOME / "finished"
    if not finished.exists():
        base = _recent_python()
        print(f"installing accelforge {VERSION} into {HOME}", file=sys.stderr)
        install = [python, "-m", "pip", "install", "--quiet", f"accelforge=={VERSION}"]
        for command in [base, "-m", "venv", HOME], install:
            if subprocess.run(command, stdout=sys.stderr).returncode:
                skip(f"accelforge {VERSION} could not be installed with {base}")
        finished.touch()
    return python


def _recent_python() -> str:
    check = "import sys; sys.exit(sys.version_info < (3, 12))"
    for name in ["python3.12", "python3.13", sys.executable, "python3"]:
        path = shutil.which(name)
        if path and subprocess.run([path, "-c", check], capture_output=True).returncode == 0:
            return path
    skip("accelforge needs Python 3.12 or later, and none is on the PATH")


@contextmanager
def worker(python: Path) -> Iterator[Ask]:
    with tempfile.TemporaryDirectory() as folder:
        # It gets this fuseplan, and none of the packages that lie beside it.
        Path(folder, "fuseplan").symlink_to(Path(fuseplan.__file__).parent)
        command = [python, "-E", ROOT / "benches" / "accelforge_worker.py"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=folder) as process:

            def ask(job: str, **arguments: Any) -> dict[str, Any]:
                assert process.stdin is not None
                assert process.stdout is not None
                print(json.dumps([job, arguments]), file=process.stdin, flush=True)
                return dict(json.loads(process.stdout.readline() or sys.exit("accelforge ended")))

            yield ask
