"""Random mappings that can be compiled, and a run of one under the address sanitiser."""

import dataclasses
import itertools
import random
import re
import subprocess

import numpy as np

import fuseplan.chip as fc
from fuseplan._compile.building import build
from fuseplan._compile.compiled import encoded_inputs, generated
from fuseplan._core.dice import Dice
from fuseplan.chip.testing._mappings import legal_mapping
from fuseplan.chip.testing._workloads import random_workload

STRICT = ["-O1", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-DFP_COUNT"]
STRICT += ["-fsanitize=address,alignment", "-fno-sanitize-recover=all"]
_MEMORIES = {
    "scratchpad": "scratchpad_bytes",
    "shared": "shared_bytes",
    "accumulators": "accumulator_bytes",
}


def drawn(seed):
    """A mapping whose memories end where its last buffer does, and arrays for it."""
    chance = random.Random(seed)
    dice = Dice(chance.randint)
    workloads = (random_workload(dice, 5, chance.choice([8, 8, 8, 20])) for _ in itertools.count())
    data = next(x for x in workloads if not any(op.approximates for op in x.ops)).to_json()
    # A pick that rounds the other way would be another row, so only smooth workloads get halves.
    is_smooth = "floor" not in str(data)
    floats = chance.choice([32, 32, 16 if is_smooth else 32])
    pasts = {write["past"] for write in data.get("writes", ())}
    for entry in (*data["ops"], *(x for x in data["tensors"] if x["name"] in pasts)):
        if entry.get("bits") in (3, 4, 8):
            entry["bits"] = 64 if entry["bits"] == 3 else 32
    mapping = legal_mapping(dice, fc.Workload.load(data))
    roomy = {key: getattr(mapping.chip, key) and 2**24 for key in _MEMORIES.values()}
    widths = {"float_bits": floats, "accumulator_bits": chance.choice([32, 64])}
    chip = dataclasses.replace(mapping.chip, **widths, **roomy, dram_capacity_bytes=None)
    mapping = tight(mapping.with_chip(chip))
    return mapping, arrays_for(mapping, seed)


def tight(mapping):
    chip = mapping.chip
    cost, least = fc.evaluate(mapping), max(8, chip.dram_burst_bytes)
    peaks = cost.peak_scratchpad_bytes, cost.cores.peak_shared_bytes
    peaks += (cost.cores.peak_accumulator_bytes,)
    for spare in 1, 1.1, 2, 4:
        sizes = {
            key: getattr(chip, key) and max(least, int(peak * spare) + 16 * (spare > 1))
            for key, peak in zip(_MEMORIES.values(), peaks, strict=True)
        }
        own = mapping.with_chip(dataclasses.replace(chip, **sizes))
        try:
            return fc.program(own).mapping
        except fc.MappingError as error:
            if error.code != "unplaced":
                raise
    return mapping


def arrays_for(mapping, seed=0):
    """Each holds only what its width can."""
    chance, arrays = np.random.default_rng(seed), {}
    for name, tensor in mapping.workload.tensors.items():
        bits = tensor.bits or mapping.chip.float_bits
        if tensor.kind != "activation" and not tensor.write:
            whole = chance.integers(-4, 4, tensor.shape)
            arrays[name] = (
                whole if bits < 16 else chance.normal(size=tensor.shape).astype(f"f{bits // 8}")
            )
    return arrays


def split(mapping, arrays):
    """The weights, and the inputs."""
    tensors = mapping.workload.tensors
    return ({x: y for x, y in arrays.items() if tensors[x].kind == k} for k in ("weight", "input"))


def sanitised(mapping, arrays, folder, lanes=8):
    """The outputs of the program that `fuseplan compile` writes, and what it counted."""
    weights, inputs = split(mapping, arrays)
    own, _ = generated(mapping, None, weights, {})
    (folder / "weights.bin").write_bytes(own.weights)
    (folder / "inputs.bin").write_bytes(b"".join(encoded_inputs(mapping, own, inputs)))
    # A processor with narrower vectors runs wide ones in pieces.
    flags = [*STRICT, f"-DFP_LANES={lanes}", "-Wno-psabi"]
    # The second run meets what the first has left in every memory.
    command = [build(own.files, flags, with_main=True), "2", "inputs.bin", "outputs.bin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    data = np.fromfile(folder / "outputs.bin", np.uint8)
    pieces = np.split(data, np.cumsum([port.bytes for port in own.outputs])[:-1])
    ports = zip(own.outputs, pieces, strict=True)
    counts = map(int, re.findall(r"\d+", done.stdout.splitlines()[1]))
    return {x.name: x.format.decode(y.copy(), x.shape) for x, y in ports}, fc.RunCounts(*counts)


def priced(mapping):
    cost = fc.evaluate(mapping)
    counts = (x.counts().items() for x in fc.program(mapping).kernels)
    link = sum(x.bytes * n for own in counts for x, n in own if x.site.unit == "link")
    return fc.RunCounts(cost.dram_bytes, link, cost.macs + cost.recomputed_macs - cost.skipped_macs)


def check(mapping, arrays, folder, lanes=8):
    outputs, counts = sanitised(mapping, arrays, folder, lanes)
    tolerance = 2e-2 if mapping.chip.float_bits == 16 else 2e-4
    for name, expected in fc.run(mapping, arrays).items():
        scale = max(1, np.abs(expected).max(initial=0))
        np.testing.assert_allclose(outputs[name], expected, 0, tolerance * scale, err_msg=name)
    assert counts == priced(mapping), (counts, priced(mapping))
