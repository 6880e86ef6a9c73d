"""This computer as a chip: its cores, each with its share of the L2 cache as a scratchpad."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from fuseplan._core.chip.errors import ChipError

NAME = "host"

_CPUS = Path("/sys/devices/system/cpu")
_FEATURES = Path("/proc/cpuinfo")


def description() -> dict[str, Any]:
    """The rates are those of compiled code on a typical core with vectors as wide."""
    try:
        cores, cache_bytes, lanes = _on_macos() if sys.platform == "darwin" else _on_linux()
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise ChipError(
            f"this computer does not tell its cores and L2 cache ({error}); describe it in a file"
        ) from None
    return {
        "name": NAME,
        "cores": cores,
        "scratchpad_bytes": cache_bytes,
        "float_bits": 32,
        "units_overlap": False,
        "clock_hz": "3GHz",
        # No core has such an array. But a product keeps 6 rows of two vectors in registers, and is
        # slow unless about four such blocks share each panel that it gathers.
        "array": [24, 2 * lanes],
        "dataflow": "output_stationary",
        "matrix_efficiency": 0.034,
        "vector_lanes": lanes,
        "dram_bytes_per_second": 50e9 * min(cores, 4),
        "dram_efficiency": 0.25,
        "dram_burst_bytes": 64,
        # A transfer starts on cold cache lines, and each tile that it brings has its own set-up.
        "transfer_overhead_cycles": 800,
        "kernel_overhead_cycles": 1000,
        "sources": "The cores, the cache and the lanes are the system's. The rest is assumed, "
        "until `fuseplan calibrate --host` fits it.",
    }


def _on_linux() -> tuple[int, int, int]:
    """Only the cores that this process may use. Threads of one core count once."""
    cores: dict[str, int] = {}
    for cpu in (_CPUS / f"cpu{number}" for number in os.sched_getaffinity(0)):
        siblings = (cpu / "topology/thread_siblings").read_text()
        caches = (x for x in cpu.glob("cache/index*") if int((x / "level").read_text()) == 2)
        if (cache := next(caches, None)) is None:
            raise ValueError(f"{cpu} lists none")
        size = 1024 * int((cache / "size").read_text().strip().removesuffix("K"))
        sharers = max(1, _count((cache / "shared_cpu_map").read_text()) // _count(siblings))
        cores[siblings] = size // sharers
    return len(cores), min(cores.values()), 16 if b"avx512f" in _FEATURES.read_bytes() else 8


def _count(mask: str) -> int:
    return int(mask.replace(",", ""), 16).bit_count()


def _on_macos() -> tuple[int, int, int]:
    """The performance cores."""
    keys = [f"hw.perflevel0.{key}" for key in ("physicalcpu", "l2cachesize", "cpusperl2")]
    cores, size, sharers = map(int, subprocess.check_output(["sysctl", "-n", *keys]).split())
    return cores, size // sharers, 8
