"""Write a mapping, with its workload and chip, as YAML for accelforge's evaluator.

With --unmapped the mapping is left out, and the file is for accelforge's mapper. What accelforge
cannot express is refused by name, and nothing is written.
"""

import argparse

from fuseplan import chip as fc
from fuseplan._cli.files import add_input, add_output
from fuseplan._cli.output import DONE, print_json
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import write_atomically
from fuseplan._core.values import printable
from fuseplan._report.chip import approximated


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "mapping", help="a mapping, as `fuseplan map` writes it")
    add_output(parser, "out", "an export for accelforge", help="where to write the YAML")
    parser.add_argument("--unmapped", action="store_true", help="only the workload and the chip")


def run(args: argparse.Namespace) -> int:
    mapping = fc.Mapping.load(args.mapping)
    # First, so that the advice below is given only where it would help.
    text = fc.accelforge.to_yaml(mapping.workload, mapping.chip)
    try:
        text = text if args.unmapped else fc.accelforge.to_yaml(mapping)
    except fc.accelforge.ExportError as error:
        advice = "--unmapped writes the workload and the chip, without the mapping"
        raise FuseplanError(f"{error}; {advice}") from error
    write_atomically(args.out, text)
    if args.json:
        print_json({"out": args.out} | approximated.as_json(mapping.workload))
    else:
        if notice := approximated.notice(mapping.workload):
            print(notice, file=args.text)
        print(f"wrote {printable(args.out)}", file=args.text)
    return DONE
