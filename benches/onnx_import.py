"""The path from an ONNX model to a report, on all-MiniLM-L6-v2 from the Hugging Face hub.

Then the time to read Llama-8B's 7,061 nodes and find their shapes, at several sizes.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

import fuseplan as fp
from common import best_time, require_release_build, shared
from fuseplan._onnx.reader import walk as reader

SOLVE_SECONDS = 10


def measure(model: str, tokens: int, out: Path) -> None:
    dims = {"batch_size": 1, "sequence_length": tokens}
    command = [sys.executable, "-m", "fuseplan", "import", model, str(out)]
    command += [f"--dim={name}={size}" for name, size in dims.items()]
    whole = best_time(lambda: subprocess.run(command, check=True, capture_output=True), repeats=3)
    call = best_time(lambda: fp.from_onnx(model, dims), repeats=3)
    imported = fp.from_onnx(model, dims)
    graph = imported.graph
    start = time.perf_counter()
    solution = fp.solve(graph, time_limit=SOLVE_SECONDS)
    solving = time.perf_counter() - start
    latency = fp.evaluate(graph, solution.schedule).total_latency
    unfused = fp.evaluate(graph, fp.unfused_schedule(graph)).total_latency
    explaining = best_time(lambda: fp.explain(graph, solution.schedule), repeats=3)
    print(
        f"{tokens} tokens: {graph.op_count} ops, {imported.matmul_macs:,} MACs; "
        f"command {whole:.2f} s, from_onnx {call:.2f} s, solve {solving:.1f} s, "
        f"explain {explaining:.2f} s; latency {latency:,.1f} us, unfused {unfused:,.1f}, "
        f"lower bound {solution.lower_bound:,.1f}"
    )


def measure_reading(batch: int, new: int, past: int) -> None:
    model = shared("models", "llama-8b.onnx")
    dims = {"batch": batch, "seq": new, "past": past, "total": new + past}
    seconds = best_time(lambda: reader.read(model, dims), repeats=3, clock=time.process_time)
    print(f"Llama-8B, batch {batch}, {new} new and {past} cached tokens: read in {seconds:.2f} s")


if __name__ == "__main__":
    require_release_build()
    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        print(f"skipped: the model hub is out of reach ({type(error).__name__})")
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        for length in (128, 77, 512):
            measure(path, length, Path(folder, "minilm.json"))
    for sizes in ((1, 128, 0), (1, 2048, 0), (256, 1, 2048), (2560, 1, 20480)):
        measure_reading(*sizes)
