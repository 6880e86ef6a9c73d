"""The problem file's lists, checked for type and flattened. Rust checks their values."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.checks import as_list, int64_array, real_number, shown, whole_numbers
from fuseplan._core.contest.records import HardwareSpec, OpType, as_op_type
from fuseplan._core.errors import ProblemError
from fuseplan._core.keys import lenient_object

LIST_KEYS = ("widths", "heights", "inputs", "outputs", "base_costs", "op_types")
HARDWARE_KEYS = ("fast_memory_capacity", "slow_memory_bandwidth", "native_granularity")
LABEL_KEYS = ("tensor_names", "op_names", "tensor_layers", "op_layers")

Labels = dict[str, tuple[str | None, ...]]


class FlatProblem(NamedTuple):
    """A problem's lists as flat arrays. `input_counts` says how many of `inputs` each op has."""

    widths: NDArray[np.int64]
    heights: NDArray[np.int64]
    input_counts: NDArray[np.int64]
    inputs: NDArray[np.int64]
    output_counts: NDArray[np.int64]
    outputs: NDArray[np.int64]
    base_costs: NDArray[np.float64]
    is_matmul: NDArray[np.bool_]


def read_problem(data: Any) -> tuple[FlatProblem, HardwareSpec, Labels]:
    if isinstance(data, Mapping) and "subgraphs" in data and "widths" not in data:
        raise ProblemError("this is a schedule, not a problem; are the two swapped?")
    data = lenient_object(data, LIST_KEYS + HARDWARE_KEYS, LABEL_KEYS, "problem", ProblemError)
    columns = FlatProblem(
        _extents(data["widths"], "widths"),
        _extents(data["heights"], "heights"),
        *_id_lists(data["inputs"], "inputs"),
        *_id_lists(data["outputs"], "outputs"),
        _costs(data["base_costs"]),
        _is_matmul(data["op_types"]),
    )
    counts = {"tensor": len(columns.widths), "op": len(columns.input_counts)}
    labels = {key: _labels(data[key], key, counts) for key in LABEL_KEYS if key in data}
    labels = {key: texts for key, texts in labels.items() if texts.count(None) < len(texts)}
    return columns, HardwareSpec(*(data[key] for key in HARDWARE_KEYS)), labels


def write_problem(columns: FlatProblem, hardware: HardwareSpec, labels: Labels) -> dict[str, Any]:
    type_names = (OpType.POINTWISE.value, OpType.MATMUL.value)
    return {
        "widths": columns.widths.tolist(),
        "heights": columns.heights.tolist(),
        "inputs": _nested(columns.input_counts, columns.inputs),
        "outputs": _nested(columns.output_counts, columns.outputs),
        "base_costs": [_plain(cost) for cost in columns.base_costs.tolist()],
        "op_types": [type_names[is_matmul] for is_matmul in columns.is_matmul.tolist()],
        "fast_memory_capacity": hardware.fast_memory_capacity,
        "slow_memory_bandwidth": _plain(hardware.slow_memory_bandwidth),
        "native_granularity": list(hardware.native_granularity),
        **{key: list(texts) for key, texts in labels.items()},
    }


def _extents(values: Any, key: str) -> NDArray[np.int64]:
    extents = whole_numbers(values, key, ProblemError)
    try:
        return np.fromiter(extents, np.int64, len(extents))
    except OverflowError:
        return int64_array(extents, key, ProblemError)


def _id_lists(values: Any, key: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    lists = as_list(values, key, ProblemError)
    are_lists = set(map(type, lists)) <= {list, tuple}
    if not (are_lists and set(map(type, chain.from_iterable(lists))) <= {int}):
        lists = [whole_numbers(ids, f"{key}[{op}]", ProblemError) for op, ids in enumerate(lists)]
    counts = np.fromiter(map(len, lists), np.int64, len(lists))
    try:
        return counts, np.fromiter(chain.from_iterable(lists), np.int64, int(counts.sum()))
    except OverflowError:
        for op, ids in enumerate(lists):
            int64_array(ids, f"{key}[{op}]", ProblemError)
        raise


def _costs(values: Any) -> NDArray[np.float64]:
    costs = as_list(values, "base_costs", ProblemError)
    if set(map(type, costs)) <= {int, float}:
        try:
            return np.fromiter(costs, np.float64, len(costs))
        except OverflowError:
            pass
    return np.array(
        [real_number(cost, f"base_costs[{op}]", ProblemError) for op, cost in enumerate(costs)]
    )


def _is_matmul(values: Any) -> NDArray[np.bool_]:
    names = as_list(values, "op_types", ProblemError)
    try:
        is_matmul = {name: as_op_type(name, "") is OpType.MATMUL for name in set(names)}
    except (TypeError, ProblemError):
        for op, name in enumerate(names):
            as_op_type(name, f"op_types[{op}]")
        raise
    return np.fromiter(map(is_matmul.__getitem__, names), np.bool_, len(names))


def _labels(values: Any, key: str, counts: Mapping[str, int]) -> tuple[str | None, ...]:
    texts = as_list(values, key, ProblemError)
    each = key.partition("_")[0]
    if len(texts) != counts[each]:
        raise ProblemError(
            f"lists of unequal length: {key} has {len(texts)} entries; "
            f"it needs one for each of the {counts[each]} {each}s"
        )
    if set(map(type, texts)) <= {str, type(None)}:
        return tuple(texts)
    for at, text in enumerate(texts):
        if not isinstance(text, str | None):
            raise ProblemError(f"{key}[{at}] is {shown(text)}; it must be a string or null")
    return tuple(None if text is None else str(text) for text in texts)


def _nested(counts: NDArray[np.int64], items: NDArray[np.int64]) -> list[Sequence[int]]:
    flat, ends = items.tolist(), counts.cumsum().tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _plain(number: float) -> float:
    """Whole numbers are written as integers, which other tools' readers may insist on."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
