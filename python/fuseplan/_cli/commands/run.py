"""Run a mapping on arrays, and compare its outputs with those of ONNX's reference evaluator.

The model supplies the weights. Without --inputs, the inputs are drawn at random.
"""

import argparse
import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._cli.files import add_input, add_output
from fuseplan._cli.output import DONE, print_json
from fuseplan._core.checks import whole_between
from fuseplan._core.errors import FuseplanError, placed
from fuseplan._core.files import write_atomically
from fuseplan._core.values import printable
from fuseplan._core.wording import by, shown
from fuseplan._onnx.entry import in_file
from fuseplan._onnx.run import model_arrays, run_on
from fuseplan._report.text import table
from fuseplan.chip import Mapping as ChipMapping

_Arrays = Mapping[str, NDArray[Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "mapping", help="a file that `fuseplan map` wrote")
    add_input(parser, "model", metavar="MODEL.onnx", help="the model, with its weights")
    add_input(parser, "--inputs", metavar="IN.npz", help="an array for each input, by name")
    about = "where to write the outputs"
    add_output(parser, "--outputs", "an archive of arrays", metavar="OUT.npz", help=about)
    parser.add_argument(
        "--seed", metavar="N", type=int, default=0, help="of the inputs that are drawn (default: 0)"
    )


def run(args: argparse.Namespace) -> int:
    seed = whole_between(args.seed, "--seed", least=0)
    if args.mapping.lower().endswith(".onnx"):
        raise FuseplanError(f"MAPPING is {args.mapping}, which is a model; are the two swapped?")
    mapping = ChipMapping.load(args.mapping)
    model, weights = model_arrays(mapping, args.model)
    if args.inputs is None:
        inputs = model.drawn_inputs(seed)
    else:
        with placed(args.inputs, FuseplanError):
            inputs = model.typed_inputs(_loaded(args.inputs))
    outputs = model.outputs(run_on(mapping, weights | inputs))
    if args.outputs is not None:
        write_atomically(args.outputs, _archive(outputs))
    with in_file(args.model):
        expected = model.expected(inputs)

    rows = {name: _compared(array, expected[name]) for name, array in outputs.items()}
    worst = max(error for error, _ in rows.values())
    if args.json:
        each = {
            name: {"shape": outputs[name].shape, "max_error": _finite(error), "max_value": size}
            for name, (error, size) in rows.items()
        }
        print_json({"max_error": _finite(worst), "outputs": each})
        return DONE
    cells = [
        [shown(name), by(outputs[name].shape) or "1", f"{size:.3g}", f"{error:.3g}"]
        for name, (error, size) in rows.items()
    ]
    headers = ["output", "shape", "largest value", "largest error"]
    print(table(headers, cells, left=headers[:2]), file=args.text)
    print(
        f"\nThe outputs differ from the reference's by at most {worst:.3g}.",
        file=args.text,
    )
    if args.outputs is not None:
        print(printable(f"wrote {args.outputs}"), file=args.text)
    return DONE


def _loaded(path: str) -> _Arrays:
    with open(path, "rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file))
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise FuseplanError(f"not arrays as numpy.savez writes them: {error}") from None


def _archive(arrays: _Arrays) -> bytes:
    """As `numpy.savez` writes it, which takes some names for its own arguments."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                # The format has no bfloat16 and no types of under 8 bits.
                is_plain = array.dtype.isbuiltin == 1
                np.save(file, array if is_plain else array.astype(np.float32))
    return data.getvalue()


def _compared(found: NDArray[Any], expected: NDArray[Any]) -> tuple[float, float]:
    """The largest difference, which is infinite where only one is NaN, and the largest value."""
    found, expected = found.astype(float), expected.astype(float).reshape(found.shape)
    differs = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
    error = float(np.abs(found[differs] - expected[differs]).max(initial=0))
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return math.inf if math.isnan(error) else error, largest


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
