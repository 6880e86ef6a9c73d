"""Runs the manual on whichever fuseplan is installed: `python tests/manual.py [--update] [PAGE...]`

Each page starts in an empty folder. Its `python` blocks run as one program, and so do the
`$ fuseplan ...` lines of its `console` blocks. Where a page shows a command's output, that must be
what the command prints, seconds aside. A line of `...` stands for paragraphs that are left out.
`--update` rewrites the outputs that have changed. This needs nothing but fuseplan and the standard
library, so that it can test a wheel.
"""

import argparse
import contextlib
import difflib
import io
import os
import re
import shlex
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

from fuseplan._cli import main as fuseplan

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SECONDS = re.compile(r"\b[\d.]+ s\b")


def blocks(text):
    found = list(BLOCK.finditer(text))
    assert len(found) == len(re.findall("```(python|console)", text)), "a block is indented or open"
    return found


def program_of(text):
    """The Python blocks, each on the lines that it has in the page."""
    program = ""
    for block in blocks(text):
        if block[1] == "python":
            program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n")) + block[2]
    return program


def printed_by(command):
    name, *args = shlex.split(command.replace("\\\n", " "), comments=True)
    assert name == "fuseplan", f"only fuseplan's commands can be checked: {command}"
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = fuseplan(args)
    assert status == 0, f"status {status} from {command}"
    return printed.getvalue()


def with_real_output(match):
    command, shown = match.groups()
    real = "".join(line.rstrip() + "\n" for line in printed_by(command).splitlines())
    if len(excerpts := re.split(r"(?m)^\.\.\.\n", shown)) > 1:
        paragraphs = re.findall(r"(?:.+\n)+", real)
        real = "...\n".join(
            x and difflib.get_close_matches(x, paragraphs, 1, 0)[0] for x in excerpts
        )
    is_same = not shown or SECONDS.sub("", real) == SECONDS.sub("", shown)
    return match[0] if is_same else f"$ {command}\n{real}"


def run(page):
    """Returns the page's text, with the outputs that its commands really print."""
    text, module = page.read_text(encoding="utf-8"), types.ModuleType("manual_page")
    blocks(text)

    def run_block(block):
        if block[1] == "console":
            return f"```console\n{COMMAND.sub(with_real_output, block[2])}```"
        # Padded, so that a traceback gives the line of the page.
        source = "\n" * text.count("\n", 0, block.start(2)) + block[2]
        with contextlib.redirect_stdout(io.StringIO()):
            exec(compile(source, str(page), "exec"), module.__dict__)
        return block[0]

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, MPLBACKEND="Agg", XDG_CACHE_HOME=folder))
        stack.callback(sys.modules.pop, module.__name__)
        stack.callback(os.chdir, os.getcwd())
        sys.modules[module.__name__] = module
        os.chdir(folder)
        return BLOCK.sub(run_block, text)


def differences(page, real):
    shown = page.read_text(encoding="utf-8").splitlines(keepends=True)
    return "".join(difflib.unified_diff(shown, real.splitlines(keepends=True), str(page), "real"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=lambda name: Path(name).resolve(), default=PAGES)
    parser.add_argument("--update", action="store_true")
    args, is_stale = parser.parse_args(), False
    for page in args.pages:
        real = run(page)
        changes = differences(page, real)
        print(changes or f"ok {page}", flush=True)
        if changes and args.update:
            page.write_text(real, encoding="utf-8")
        is_stale |= bool(changes)
    return int(is_stale and not args.update)


if __name__ == "__main__":
    sys.exit(main())
