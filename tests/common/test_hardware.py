"""Chips and profiles, as people type them."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import fuseplan as fp
import fuseplan.chip as fc
from support import run_python, save_json

EDGE, MEDIUM = fc.Chip.load("edge"), fp.HardwareProfile.named("medium")

SIZES = {
    2**19: ["512K", "512k", "512 KiB", "512Ki", ".5MiB", "0.5M", "524,288", "524_288 bytes"],
    2**20: ["1,048,576", "1\u00a0MiB", " 1  mib ", "1 mebibyte", "8 Mibit", "1MiByte"],
    512_000: ["512KB", "512kB", "512kb", "512 kilobytes", "5.12e5", "4.096 Mbit"],
    1_363_148: ["1.3MiB", "1.3M"],
}
RATES = ["100GBps", "100 GB/s", "100gb/s", "100G", "100 GB / sec", "0.1TB/s", "100 GBytes/s"]
RATES += ["800 Gbit/s", "100 gigabytes per second", "1e11", "100,000.0 MB/s", "100GBPS"]
ARRAYS = ["128x32", "128 X 32", "128×32", "128*32", "128, 32", "[128,32]", "(128, 32)"]


@pytest.mark.parametrize("hardware", [EDGE, MEDIUM], ids=["chip", "profile"])
def test_sizes_rates_and_arrays(hardware):
    rate = "dram_bytes_per_second" if hardware is EDGE else "bytes_per_second"
    for size, texts in SIZES.items():
        for text in texts:
            assert replace(hardware, scratchpad_bytes=text).scratchpad_bytes == size, text
    for text in RATES:
        assert getattr(replace(hardware, **{rate: text}), rate) == 1e11, text
    for text in ARRAYS:
        assert replace(hardware, array=text).array == (128, 32), text


@pytest.mark.parametrize(
    ("hardware", "key", "texts", "value"),
    [
        (EDGE, "clock_hz", ["1 Ghz", "1000mhz", "1G", "1 gigahertz"], 1e9),
        (EDGE, "dataflow", ["output-stationary", "Output Stationary", "OS"], "output_stationary"),
        (EDGE, "dataflow", ["weight-stationary", "WeightStationary", "ws"], "weight_stationary"),
        (EDGE, "dram_efficiency", ["80%", "80 %", "0.8"], 0.8),
        (EDGE, "vector_lanes", ["4096", "4,096", "4Ki"], 4096),
        (MEDIUM, "array", ["64x32x16"], (64, 32, 16)),
        (MEDIUM, "element_bytes", ["4 bits", "0.5B"], 0.5),
        (MEDIUM, "macs_per_second", ["4 TMAC/s", "4T", "4000 GMACs"], 4e12),
        (MEDIUM, "vector_ops_per_second", ["256 GOPS", "256Gop/s", "256 GFLOPS"], 256e9),
    ],
)
def test_the_other_keys(hardware, key, texts, value):
    assert [getattr(replace(hardware, **{key: x}), key) for x in texts] == [value] * len(texts)


@pytest.mark.parametrize(
    ("hardware", "key", "text", "cause"),
    [
        (EDGE, "dram_bytes_per_second", "100Gb/s", "write GB/s or Gbit/s"),
        (EDGE, "dram_bytes_per_second", "100gbps", "bytes or bits"),
        (EDGE, "dram_bytes_per_second", "1,640 GB/s", "write 1640 or 1.640"),
        (EDGE, "dram_bytes_per_second", "2MiB", "like 100GB/s"),
        (EDGE, "scratchpad_bytes", "2Mb", "write MB or Mbit"),
        (EDGE, "scratchpad_bytes", "1,5MB", "like 2MiB"),
        (EDGE, "scratchpad_bytes", "100GB/s", "like 2MiB"),
        (EDGE, "scratchpad_bytes", "10.5", "whole number"),
        (EDGE, "scratchpad_bytes", "1 024", "like 2MiB"),
        (EDGE, "vector_lanes", "4K", "write 4e3 or 4Ki"),
        (EDGE, "array", "128", "[rows, columns]"),
        (EDGE, "array", 16384, "[rows, columns]"),
        (EDGE, "array", "1,024", "like 128x128"),
        (EDGE, "array", "8x8x8", "[rows, columns]"),
        (EDGE, "dataflow", "input-stationary", "one of weight_stationary"),
        (MEDIUM, "macs_per_second", "8 TOPS", "like 4TMAC/s"),
    ],
)
def test_what_could_be_misread_is_refused_with_the_cause(hardware, key, text, cause):
    with pytest.raises(fp.ProblemError, match=f"{key} is .*{re.escape(cause)}"):
        replace(hardware, **{key: text})


@pytest.mark.parametrize(
    ("name", "hardware", "load"),
    [("server", EDGE, fc.Chip.load), ("large", MEDIUM, lambda x: fp.GraphBuilder(x).profile)],
)
def test_a_file_with_a_shipped_name_is_never_passed_over(
    name, hardware, load, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    assert load(name).name == name
    Path(name).rmdir()
    save_json(Path(name), hardware.to_json())
    with pytest.raises(fp.ProblemError, match=rf"both a shipped .* write \./{name} for the file"):
        load(name)
    assert load(f"./{name}") == load(Path(name)) == hardware


def test_a_profile_says_which_keys_it_ignores():
    with pytest.warns(fp.FuseplanWarning, match="unknown key 'dram_efficiency'"):
        assert fp.HardwareProfile.from_json(MEDIUM.to_json() | {"dram_efficiency": 0.5}) == MEDIUM


TYPED = """
from dataclasses import replace
import fuseplan as fp
import fuseplan.chip as fc

chip = fc.Chip(
    clock_hz="1GHz", scratchpad_bytes="2MiB", dram_bytes_per_second=1e11, array="8x8",
    vector_lanes=8, dataflow="weight-stationary", sources=["a datasheet"],
)
chip = replace(chip, scratchpad_bytes="512K", array=[4, 4], dram_efficiency=0.5)
profile = replace(fp.HardwareProfile.named("small"), bytes_per_second="25GB/s")
read: tuple[int, float, tuple[int, int], float] = (
    chip.scratchpad_bytes, chip.clock_hz, chip.array, profile.bytes_per_second
)
text: str = chip.scratchpad_bytes  # type: ignore[assignment]
replace(chip, scratchpad_bytes=[1])  # type: ignore[arg-type]
fc.Chip(clock_hz=1)  # type: ignore[call-arg]
"""


@pytest.mark.slow
def test_text_passes_a_type_checker_and_reads_back_as_numbers(tmp_path):
    run = run_python("-m", "mypy", "--strict", "--config-file=", "-c", TYPED, cwd=tmp_path)
    assert run.status == 0, run
