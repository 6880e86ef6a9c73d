"""The system's C compiler."""

import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuseplan._compile.cache import Cache
from fuseplan._compile.formats import CompileError

FLAGS = (
    *("-std=c11", "-O2", "-march=native", "-pthread"),
    # These let loops be vectorised, and keep infinities and NaNs.
    *("-fopenmp-simd", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"),
    # For the fault of GCC's that program.h describes.
    "-fno-delete-null-pointer-checks",
)


def compiler() -> list[str]:
    """The command, with its flags. `CC` names it, and `CFLAGS` come after ours."""
    name, *options = _words("CC") or ["cc"]
    if not (path := shutil.which(name)):
        raise CompileError(
            f"there is no C compiler called {name!r}. Install GCC or Clang, as with "
            "`apt install gcc` or `xcode-select --install`, or name yours in the variable CC"
        )
    return [os.path.abspath(path), *options, *FLAGS, *_words("CFLAGS")]


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise CompileError(f"the variable {variable} cannot be split into words: {error}") from None


def _output(command: Sequence[str], folder: Path | None = None) -> str:
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, errors="replace", input=""
    )
    if done.returncode:
        raise CompileError(f"`{shlex.join(command)}` failed:\n{done.stderr[:2000].rstrip()}")
    return done.stdout


def build(files: Mapping[str, str], flags: Sequence[str] = (), *, with_main: bool = False) -> Path:
    """A shared library, or a program. Each object is cached too, so the runtime is built once."""
    command, cache = [*compiler(), "-fPIC", *flags], Cache()
    # Its macros tell its version, and what -march=native means here.
    identity = shlex.join(command) + _output([*command, "-dM", "-E", "-x", "c", "-"])

    def cached(suffix: str, contents: Sequence[str], arguments: Sequence[str]) -> Path:
        key = hashlib.sha256(repr([identity, *contents]).encode()).hexdigest()
        if found := cache.find(key):
            return found.path

        def make(path: Path) -> None:
            for name, text in files.items():
                path.with_name(name).write_text(text, "utf-8")
            _output([*command, *arguments, "-o", path.name], path.parent)

        return cache.add(key, suffix, make)

    def compiled(name: str) -> str:
        headers = (x for x in files if x.endswith(".h") and (x != "model.h" or x in files[name]))
        return str(cached(".o", [files[x] for x in (name, *headers)], ["-c", name]))

    sources = [x for x in files if x.endswith(".c") and (with_main or x != "main.c")]
    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compiled, sources))
    linking = [*objects, "-lm", *["-shared"] * (not with_main)]
    return cached("" if with_main else ".so", linking, linking)
