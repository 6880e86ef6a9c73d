"""The chip model against this computer.

One core of `host` is fitted by `fc.calibrate` to `fc.time_host`'s kernels. Five other workloads
then get 40 mappings each: the mapper's own, and 39 from short searches in scratchpads of up to 16
times less, with each tile then scaled by a random factor from 1/4 to 2. All are compiled, and each
gets the least of its thread's times in 40 rounds. The model's choice is the mapping with the least
predicted latency. Last, the four networks of the section above are mapped on the fitted chip and
timed likewise, in turns. `--write` renews the plot of the evidence page.
"""

import dataclasses
import os
import sys
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.ticker import LogLocator
from scipy.stats import spearmanr

import fuseplan as fp
import fuseplan.chip as fc
from common import ROOT, scaled, table
from fuseplan._studies.calibrate import host
from fuseplan._studies.plot import new_figure, saved
from trained_networks import ITERATIONS, NETWORKS

MAPPINGS, ROUNDS = scaled((40, 40), (3, 1))
WORKLOADS = {
    "a product": host.product(384, 768, 512),
    "an MLP": host.mlp(384, 256, 768),
    "attention": host.attention(4, 512, 64),
    "a convolution": host.convolution(128, 28),
    "a norm": host.norm(2048, 768),
}


def varied(workload: fc.Workload, chip: fc.Chip) -> Iterator[fc.Mapping]:
    chance, seen = np.random.default_rng(0), {fc.solve(workload, chip, iterations=50_000).mapping}
    yield from seen
    while len(seen) < MAPPINGS:
        smaller = dataclasses.replace(
            chip, scratchpad_bytes=chip.scratchpad_bytes >> int(chance.integers(5))
        )
        found = fc.solve(
            workload, smaller, iterations=300, seed=int(chance.integers(2**30))
        ).mapping
        tiles = [max(1, round(x.tile * 2 ** chance.uniform(-2, 1))) for x in found.loops]
        try:
            mapping = fc.program(found.with_chip(chip).with_tiles(tiles)).mapping
        except fc.MappingError:
            continue
        if mapping not in seen:
            seen.add(mapping)
            yield mapping


def plot(points: dict[str, np.ndarray], networks: dict[str, tuple[float, float]]) -> None:
    path = ROOT / "docs" / "chip" / "host.png"
    figure = new_figure(path, 10, 4.5, "")
    left, right = figure.subplots(1, 2)
    for name, (predicted, measured) in points.items():
        left.plot(measured, predicted, "o", ms=3.5, label=name)
    for name, (predicted, measured) in networks.items():
        right.plot(measured, predicted, "s", label=name)
    for axes, title in (left, "200 mappings"), (right, "whole networks"):
        axes.set(xscale="log", yscale="log", title=title)
        axes.set(xlabel="measured latency (ms)", ylabel="predicted latency (ms)")
        ends = axes.get_xlim()
        axes.plot(ends, ends, "k", linewidth=0.8)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        axes.grid(alpha=0.3, which="both")
        axes.legend(fontsize="small")
    saved(figure, path)


def main() -> None:
    chip = dataclasses.replace(fc.Chip.load("host"), cores=1)
    if scaled(True, False):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fp.FuseplanWarning)
            fit = fc.calibrate(fc.time_host(chip), chip)
        chip = fit.chip
        numbers = ", ".join(f"`{x}` {getattr(chip, x):g}" for x in fit.fitted)
        print(f"The fit is {fit.mean_error:.1%} off on held-out kernels. It gives {numbers}.\n")

    points, rows = {}, []
    for name, workload in WORKLOADS.items():
        mappings = list(varied(workload, chip))
        predicted = [fc.evaluate(mapping).latency_us for mapping in mappings]
        measured = host.least_times_us(list(map(host.runner, mappings)), ROUNDS, 1)
        points[name], least = np.array([predicted, measured]) / 1e3, min(measured)
        choice = measured[int(np.argmin(predicted))] / least
        rows.append([name, max(measured) / least, float(spearmanr(predicted, measured)[0]), choice])
    print(
        table(["", "slowest over fastest", "rank correlation", "the choice over the fastest"], rows)
    )

    predictions, runs = {}, []
    for name, make in scaled(NETWORKS, {}).items():
        workload = fc.from_onnx((network := make()).path, network.dims).workload
        mapping = fc.solve(workload, chip, iterations=ITERATIONS).mapping
        predictions[name] = fc.evaluate(mapping).latency_us
        runs.append(partial(fc.compile(mapping, network.path), network.inputs))
    times = zip(predictions.items(), host.least_times_us(runs, ROUNDS, 1), strict=True)
    networks = {name: (predicted / 1e3, measured / 1e3) for (name, predicted), measured in times}
    errors = ([x, *both, f"{both[0] / both[1] - 1:+.0%}"] for x, both in networks.items())
    print(table(["", "predicted, ms", "measured, ms", "error"], errors))
    print(f"The load average was {os.getloadavg()[1]:.1f}.")
    if "--write" in sys.argv:
        plot(points, networks)


if __name__ == "__main__":
    main()
