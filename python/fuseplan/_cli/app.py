"""Runs a command, and turns whatever goes wrong into a message and an exit status."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from fuseplan._cli.files import check_files
from fuseplan._cli.output import BAD_INPUT, ILLEGAL, UsageError, print_json
from fuseplan._cli.parser import parse_arguments
from fuseplan._core.contest import ScheduleError
from fuseplan._core.contest.solve import NoScheduleError
from fuseplan._core.errors import FuseplanError, MissingExtraError, ProblemError
from fuseplan._core.files import is_standard_output
from fuseplan._core.values import printable

# As a shell reports death by SIGINT and SIGPIPE.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def run_command(argv: Sequence[str] | None, loaded: Callable[[], None]) -> int:
    """Calls `loaded` once the commands are imported, where what it raises is reported."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _run(list(sys.argv[1:] if argv is None else argv), loaded)
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError as error:
        # Standard output itself has failed. Without this, Python would try again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _BROKEN_PIPE
        print(
            f"fuseplan: error: cannot write to standard output: {error.strerror}", file=sys.stderr
        )
        return BAD_INPUT
    return status


def _run(argv: list[str], loaded: Callable[[], None]) -> int:
    try:
        try:
            args = parse_arguments(argv)
        finally:
            loaded()
        args.text = check_files(args)
        status: int = args.run(args)
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, OSError) and _is_of_standard_output(error):
            raise
        of_chip = _chip_diagnosis(error)
        status, code, message = of_chip or _diagnosis(error)
        if code == "internal" and sys.flags.dev_mode:
            raise
        usage = error.usage if isinstance(error, UsageError) else ""
        print(f"{usage}fuseplan: error: {printable(message)}", file=sys.stderr)
        if "--json" in argv:
            subgraph = error.subgraph if isinstance(error, ScheduleError) else None
            details = {"code": code, "subgraph": subgraph, "message": message}
            if of_chip:
                details["kernel"] = getattr(error, "kernel", None)
            print_json({"valid": False, "error": details})
    return status


def _is_of_standard_output(error: OSError) -> bool:
    """Every other failed write has its path."""
    if error.filename is None:
        return error.errno in (errno.EPIPE, errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
    return isinstance(error, BrokenPipeError) and is_standard_output(error.filename)


def _diagnosis(error: BaseException) -> tuple[int, str, str]:
    """The exit status, the `--json` code and the message."""
    match error:
        case ScheduleError():
            return BAD_INPUT if error.code == "malformed" else ILLEGAL, error.code, str(error)
        case NoScheduleError():
            return ILLEGAL, "no_schedule", str(error)
        case ProblemError():
            return BAD_INPUT, "bad_problem", str(error)
        case MissingExtraError():
            return BAD_INPUT, "missing_extra", str(error)
        case FuseplanError():
            return BAD_INPUT, "bad_input", str(error)
        case UsageError():
            return BAD_INPUT, "usage", str(error)
        case OSError():
            place = "" if error.filename is None else f"{error.filename}: "
            return BAD_INPUT, "io", f"{place}{error.strerror or error}"
        case MemoryError():
            return BAD_INPUT, "host_memory", "this computer ran out of memory"
        case KeyboardInterrupt():
            return _INTERRUPTED, "interrupted", "interrupted"
    hint = "this is a bug; `python -X dev -m fuseplan ...` shows where"
    return BAD_INPUT, "internal", f"{type(error).__name__}: {error} ({hint})"


def _chip_diagnosis(error: BaseException) -> tuple[int, str, str] | None:
    """The chip model is slow to import, and has raised nothing unless a command imported it."""
    if "fuseplan.chip" not in sys.modules:
        return None
    from fuseplan.chip import ChipError, MappingError, NoMappingError, WorkloadError

    match error:
        case MappingError():
            return BAD_INPUT if error.code == "malformed" else ILLEGAL, error.code, str(error)
        case NoMappingError():
            return ILLEGAL, "no_mapping", str(error)
        case WorkloadError():
            return BAD_INPUT, "bad_workload", str(error)
        case ChipError():
            return BAD_INPUT, "bad_chip", str(error)
    return None


def _show_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    print(f"fuseplan: warning: {printable(str(message))}", file=sys.stderr)
