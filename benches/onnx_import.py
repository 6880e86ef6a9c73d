"""Importing ONNX models into the contest model

Whole networks go through `from_onnx` on the `medium` profile; the import's time is processor time,
the best of three. Each graph is then solved for 2 s, on every core. *Unfused* runs each op alone,
at its best tile. The second table is the processor time to read Llama-8B's 7,061 nodes and find
every shape, with which any import starts.
"""

import fuseplan as fp
from common import cpu_time, scaled, shared, table
from fuseplan._onnx.reader import read

MODELS = [
    *(("minilm", {"batch_size": 1, "sequence_length": tokens}) for tokens in (128, 512)),
    ("resnet50", {"batch": 1, "h": 224, "w": 224}),
    ("vit-base", {}),
    ("llama-8b", {"batch": 1, "seq": 2048, "past": 0, "total": 2048}),
]
LLAMA_SIZES = [(1, 128, 0), (1, 2048, 0), (256, 1, 2048), (2560, 1, 20480)]


def importing(name: str, dims: dict[str, int]) -> list[object]:
    path = shared("models", f"{name}.onnx")
    graph = fp.from_onnx(path, dims).graph
    seconds = cpu_time(lambda: fp.from_onnx(path, dims), repeats=3)
    solution = fp.solve(graph, time_limit=scaled(2, 0.1))
    unfused = fp.evaluate(graph, fp.unfused_schedule(graph)).total_latency
    label = " ".join([name, *(f"{dim}={size}" for dim, size in dims.items())])
    return [label, graph.op_count, seconds, solution.latency, unfused, solution.lower_bound]


def reading(batch: int, new: int, past: int) -> list[object]:
    path = shared("models", "llama-8b.onnx")
    dims = {"batch": batch, "seq": new, "past": past, "total": new + past}
    return [batch, new, past, cpu_time(lambda: read(path, dims), repeats=3)]


if __name__ == "__main__":
    headers = ["model", "ops", "import (s)", "latency (µs)", "unfused (µs)", "lower bound (µs)"]
    print(table(headers, [importing(*model) for model in scaled(MODELS, MODELS[:1])]))
    sizes = scaled(LLAMA_SIZES, LLAMA_SIZES[:1])
    print(table(["batch", "new tokens", "cached tokens", "read (s)"], [reading(*x) for x in sizes]))
