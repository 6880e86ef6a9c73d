"""What the commands that sweep a grid share: lists of values, files, progress and Ctrl-C."""

import argparse
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from fuseplan._cli.files import add_output
from fuseplan._cli.output import DONE, print_json
from fuseplan._cli.progress import progress_bar
from fuseplan._core.values import printable
from fuseplan._studies.errors import SweepInterrupted
from fuseplan._studies.plot import plot_format


class _Table(Protocol):
    def to_json(self) -> dict[str, Any]: ...
    def to_csv(self, path: str, /) -> object: ...
    def plot(self, path: str, /) -> object: ...


_Result = TypeVar("_Result", bound=_Table)


def add_axis(
    parser: argparse.ArgumentParser, name: str, read: Callable[[str], Any], about: str
) -> None:
    def values(text: str) -> list[Any]:
        return [read(item.strip()) for item in text.removesuffix(",").split(",")]

    parser.add_argument(name, type=values, action="extend", metavar="A,B,...", help=about)


def ungrouped(text: str) -> str:
    """Refuses what is left of a number that had commas in it."""
    if text[:1] == "0" and text[1:2].isdigit():
        raise argparse.ArgumentTypeError(
            f"{text!r} starts with a zero; commas separate values, so write 50000, not 50,000"
        )
    return text


def number(text: str) -> float:
    for read in int, float:
        try:
            return read(ungrouped(text))
        except ValueError:
            pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def shape(text: str) -> float | list[float]:
    """`128`, or `128x32`."""
    sizes = [number(size.strip()) for size in text.lower().replace("×", "x").split("x")]
    return sizes[0] if len(sizes) == 1 else sizes


def add_grid_files(parser: argparse.ArgumentParser, plotted: str) -> None:
    add_output(parser, "--csv", "a table of points", help="write the table")
    add_output(parser, "--plot", "a plot", help=f"write {plotted} as .png, .svg or .pdf")
    about = "keep each finished point here, even across a kill"
    add_output(parser, "--resume", "a resume file", help=about)


def run_grid_command(
    args: argparse.Namespace,
    sweep: Callable[..., _Result],
    table: Callable[[_Result], str],
    summary: Callable[[_Result], str],
) -> int:
    """`sweep` takes the keywords `resume` and `progress`."""
    if args.plot is not None:
        plot_format(args.plot)
    status = "starting"

    def progress(finished: int, total: int) -> None:
        nonlocal status
        status = f"{finished:,} of {total:,} points solved"
        show(finished, total)

    try:
        with progress_bar("points") as show:
            result = sweep(resume=args.resume, progress=progress)
    except SweepInterrupted as stop:
        # With --json, standard output is left for the error's object.
        print(table(stop.result), file=sys.stderr if args.json else args.text)
        advice = "the same command resumes" if stop.resumable else "nothing was kept"
        print(f"fuseplan: {status}; {advice}", file=sys.stderr)
        raise
    lines = [table(result) + summary(result)]
    # A closed pipe must not cost the files, nor a full disk the table.
    try:
        for path, write in (args.csv, result.to_csv), (args.plot, result.plot):
            if path is not None:
                write(path)
                lines.append(f"wrote {printable(path)}")
    finally:
        if not args.json:
            print("\n".join(lines), file=args.text)
    if args.json:
        print_json(result.to_json())
    return DONE
