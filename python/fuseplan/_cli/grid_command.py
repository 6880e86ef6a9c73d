"""What the commands that study a grid share: lists of values, files, progress and Ctrl-C."""

import argparse
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fuseplan._cli.files import add_output
from fuseplan._cli.output import DONE, ILLEGAL, print_json, progress_bar, write_and_print
from fuseplan._cli.search_options import search_options
from fuseplan._core.units import has_unit
from fuseplan._core.wording import assumed
from fuseplan._report.text import table
from fuseplan._studies.plot import plot_format
from fuseplan._studies.result import StudyResult, setting_text
from fuseplan._studies.run import SweepInterrupted

_Figures = Callable[[Any], Iterable[dict[str, object]]]
_Writer = Callable[[str], object]

_LEADING_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.I)
# Beside values with units, a bare number below this has more likely lost its unit than meant none.
_LEAST_BARE = 10_000


def add_grid(parser: argparse.ArgumentParser, axes: Mapping[str, str], example: str) -> None:
    """`axes` has the help of each flag, which is named as the study's argument is."""
    add = parser.add_argument
    for name, about in axes.items():
        add(f"--{name}", type=split_values, action="extend", metavar="A,B,...", help=about)
    about = f"values for any key of the hardware, such as {example}; give it once for each key"
    add("--vary", type=_axis, action="append", default=[], metavar="KEY=A,B,...", help=about)
    add_output(parser, "--csv", "a table of points", help="write the table")
    about = "write the costs against the first axis that varies, as .png, .svg or .pdf"
    add_output(parser, "--plot", "a plot", help=about)
    about = "keep each finished point here, even across a kill"
    add_output(parser, "--resume", "a resume file", help=about)
    parser.set_defaults(axes=list(axes))


def _axis(text: str) -> tuple[str, list[str]]:
    key, _, values = text.partition("=")
    if not key.strip() or not values.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=A,B,...")
    return key.strip().lower().replace("-", "_"), split_values(values)


def split_values(text: str) -> list[str]:
    """In a rising list such as `50,100,200GB/s`, the last value's unit is that of all."""
    items = [item.strip() for item in text.strip().removesuffix(",").split(",")]
    for item in items:
        if re.match(r"0\d", item):
            raise argparse.ArgumentTypeError(
                f"{item!r} starts with a zero; commas separate values, so write 50000, not 50,000"
            )
    bare = [item for item in items if _LEADING_NUMBER.fullmatch(item)]
    if not bare or not any(map(has_unit, items)):
        return items
    if re.fullmatch(r"\d,\d{3}\D.*", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} may be one value or two; leave out the comma, or give each its unit"
        )
    shares = [item for item in bare if 0 < float(item) <= 1]
    if shares and items[-1].endswith("%"):
        raise argparse.ArgumentTypeError(
            f"{shares[0]} may be a share or a percentage in {text!r}; write every value one way"
        )
    last = _LEADING_NUMBER.match(items[-1])
    if last and bare == items[:-1] and max(map(float, bare)) < float(last[0]):
        return [item + items[-1][last.end() :] for item in bare] + items[-1:]
    if (least := min(map(float, bare))) < _LEAST_BARE:
        raise argparse.ArgumentTypeError(
            f"{least:g} has no unit, and other values in {text!r} do; give each value its own"
        )
    return items


def run_grid_command(
    args: argparse.Namespace,
    study: Callable[..., StudyResult[Any]],
    figures: _Figures,
    names: Mapping[str, str],
    report: Callable[[Any], str | None] = lambda result: None,
    writers: Callable[[Any], Iterable[tuple[str | None, _Writer]]] = lambda result: (),
) -> int:
    """`figures` gives each row's cells after its status, and `names` shorter headers for keys.

    `report` may give a text in place of the whole table, and `writers` further files.
    """
    if args.plot is not None:
        plot_format(args.plot)
    options = {name: getattr(args, name) for name in args.axes} | search_options(args)
    vary: dict[str, list[str]] = {}
    for key, values in args.vary:
        vary.setdefault(key, []).extend(values)
    try:
        with progress_bar("points") as progress:
            result = study(vary=vary, resume=args.resume, progress=progress, **options)
    except SweepInterrupted as stop:
        # With --json, standard output is left for the error's object.
        print(grid_table(stop.result, figures, names), file=sys.stderr if args.json else args.text)
        solved = sum(point.status != "unfinished" for point in stop.result)
        advice = "the same command resumes" if stop.resumable else "nothing was kept"
        status = f"{solved:,} of {len(stop.result):,} points solved"
        print(f"fuseplan: {status}; {advice}", file=sys.stderr)
        raise
    least = result._least_room(result._WITHIN)
    if (text := report(result)) is None:
        parts = [grid_table(result, figures, names), _summary(result, least, names)]
        text = "\n\n".join(filter(None, parts))
    files = (args.csv, result.to_csv), (args.plot, result.plot), *writers(result)
    write_and_print(args, text, files)
    code, message = result._nothing()
    if args.json:
        error = {"valid": False, "error": {"code": code, "message": message}}
        print_json(result.to_json() | ({} if least else error))
    if not least:
        print(f"fuseplan: error: {message}", file=sys.stderr)
    return DONE if least else ILLEGAL


def grid_table(result: StudyResult[Any], figures: _Figures, names: Mapping[str, str]) -> str:
    if not result:
        return ""
    rows = [
        {names.get(key, key): setting_text(key, x) for key, x in result._place(point).items()}
        | {"status": point.status}
        | cells
        for point, cells in zip(result, figures(result), strict=True)
    ]
    text = table(list(rows[0]), (list(row.values()) for row in rows), left=("status",))
    return f"{text}\n\n{assumed(result.approximated_ops)}".rstrip()


def _summary(result: StudyResult[Any], least: list[Any], names: Mapping[str, str]) -> str:
    room = result._KEYS[0]
    if not least or room not in result._differing():
        return ""
    largest = max(result._place(point)[room] for point in result)
    goal = getattr(least[0], "objective", "latency")
    lines = [
        f"The smallest {names.get(room, room)} within {result._WITHIN:.0%} of the best {goal}:"
    ]
    for point, name in zip(least, result._curve_names(least, room), strict=True):
        size = result._place(point)[room]
        edge = "; no larger size was tried" if size == largest else ""
        lines.append(f"  {setting_text(room, size)} at {name}{edge}")
    return "\n".join(lines)
