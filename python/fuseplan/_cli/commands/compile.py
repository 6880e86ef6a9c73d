"""Write a mapping's program as C, with its weights and a main that times it.

MODEL is the ONNX model that was mapped, or an .npz archive with an array for each weight. Without
it the weights are drawn at random, which is enough for timing. So are the inputs in inputs.bin. No
file that you have changed is overwritten.
"""

import argparse
import hashlib
import shlex
import subprocess
import sys
from pathlib import Path

from fuseplan._cli.archives import load_arrays
from fuseplan._cli.files import add_input
from fuseplan._cli.output import DONE, ILLEGAL, print_json
from fuseplan._core.errors import FuseplanError, placed
from fuseplan._core.files import check_writable, write_atomically
from fuseplan._core.values import printable

_LEDGER = ".written"
"""Has a line for each file as this command wrote it."""
_OF_THE_MAPPING = "model.c", "model.h", "weights.bin"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "mapping", help="a file that `fuseplan map` wrote")
    add_input(parser, "model", nargs="?", help="the ONNX model or an .npz file, with the weights")
    parser.add_argument(
        "folder", metavar="FOLDER", help="a new one, or one that this command wrote"
    )
    parser.add_argument(
        "--run", dest="is_timed", action="store_true", help="also build it, and time it here"
    )


def run(args: argparse.Namespace) -> int:
    from fuseplan._compile import building, compiled, drawing
    from fuseplan.chip import Mapping

    if args.mapping.lower().endswith(".onnx"):
        raise FuseplanError(f"MAPPING is {args.mapping}, which is a model; are the two swapped?")
    _check_folder(folder := Path(args.folder))
    if args.is_timed:
        building.compiler()
    mapping = Mapping.load(args.mapping)
    if args.model is None:
        own, arrays = compiled.generated(mapping, None, drawing.drawn_weights(mapping), {})
    elif args.model.lower().endswith(".npz"):
        with placed(args.model, FuseplanError):
            weights = load_arrays(args.model)
        own, arrays = compiled.generated(mapping, None, weights, {})
    else:
        own, arrays = compiled.generated(mapping, args.model, {}, {})
    inputs = arrays.drawn_inputs(0) if arrays else drawing.drawn_inputs(own.inputs)

    files = {name: text.encode() for name, text in own.files.items()}
    files["weights.bin"] = own.weights.tobytes()
    files["inputs.bin"] = b"".join(
        x.tobytes() for x in compiled.encoded_inputs(mapping, own, inputs)
    )
    kept = _write(folder, files)

    command = f"cc {shlex.join(building.FLAGS)} *.c -lm -o model"
    summary = {"folder": args.folder, "build": command, "kept": kept}
    summary |= {"weight_bytes": len(own.weights), "arena_bytes": own.arena_bytes}
    if not args.json:
        lines, drawn = own.files["model.c"].count("\n"), "random " * (args.model is None)
        print(
            f"wrote {printable(args.folder)}: {lines:,} lines in model.c, and {len(own.weights):,} "
            f"bytes of {drawn}weights; its arena takes {own.arena_bytes:,}"
        )
        print(
            *(f"kept your {x}\n" for x in kept),
            f"build it there with: {command}",
            sep="",
            flush=True,
        )
    if args.is_timed:
        # Only our main prints the time.
        sources = (x for x in kept if x in own.files and x != "main.c")
        changed = {name: (folder / name).read_text("utf-8", "replace") for name in sources}
        program = building.build(own.files | changed, with_main=True)
        done = subprocess.run([program, "3"], cwd=folder, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            print(f"fuseplan: the program ended with status {done.returncode}", file=sys.stderr)
            return ILLEGAL
        summary["milliseconds"] = float(done.stdout.split()[0])
        if not args.json:
            print(f"on this computer it ran in {done.stdout}", end="")
    if args.json:
        print_json(summary)
    return DONE


def _write(folder: Path, files: dict[str, bytes]) -> list[str]:
    """Gives the names of those that the user has changed, which are left as they are."""

    def line(name: str, data: bytes) -> bytes:
        return f"{hashlib.sha256(data).hexdigest()}  {name}\n".encode()

    ledger, new = folder / _LEDGER, b"".join(line(*x) for x in files.items())
    known = new + (ledger.read_bytes() if ledger.exists() else b"")
    there = (name for name in files if (folder / name).exists())
    kept = [name for name in there if line(name, (folder / name).read_bytes())[:-1] not in known]
    for name in (x for x in kept if x in _OF_THE_MAPPING):
        raise FuseplanError(f"{folder / name} has been changed; move it, or name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    # If this is cut short, each file is the old one or the new.
    write_atomically(ledger, known)
    for name in (x for x in files if x not in kept):
        write_atomically(folder / name, files[name])
    write_atomically(ledger, new)
    return kept


def _check_folder(folder: Path) -> None:
    if not folder.exists():
        if folder.suffix.lower() in (".onnx", ".npz"):
            raise FuseplanError(f"FOLDER is {folder}, which names a model; is the folder missing?")
        return
    if not folder.is_dir():
        raise FuseplanError(f"FOLDER is {folder}, which is a file; is the folder missing?")
    check_writable(ledger := folder / _LEDGER)
    if not ledger.exists() and any(folder.iterdir()):
        raise FuseplanError(
            f"{folder} holds files that this command did not write; name a new or an empty folder"
        )
