"""`fc.program`: its instructions give the price, and its listing can be read."""

import copy
import dataclasses
import json
import pickle
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings

import fuseplan as fp
import fuseplan.chip as fc
from chip.checks import assert_matches_reference, with_room
from chip.explained import EDGE, chain, decoder, one_by_one, workload_of
from fuseplan._core.chip import listing
from fuseplan.chip import testing
from support import run_cli


def tiled_product(rows=1024):
    workload = workload_of({"x": (rows, 128), "w": (128, 128)}, "y[m,n] += x[m,k] * w[k,n]")
    tile = [fc.Buffer("x", 2), fc.Buffer("y", 2), fc.Compute("y")]
    return fc.Mapping(workload, EDGE, fc.Kernel([fc.Buffer("w"), fc.Loop("m", 128, tile)]))


def sibling_loops():
    """The last tile of `y` is late, so the loop that makes `h` runs again before it."""
    shapes = {"x": (48, 40), "u": (40, 8), "v": (8, 56)}
    ops = "h[m,j] += x[m,k] * u[k,j]", "t[m,n] += h[m,j] * v[j,n]", "y[m,n] = max(t[m,n] + h[m,j])"
    workload = workload_of(shapes, *ops)
    up = fc.Loop("k", 8, [fc.Buffer("x", 2), fc.Buffer("u", 2), fc.Compute("h")])
    down = fc.Loop("n", 8, [*(fc.Buffer(x, 2) for x in "vty"), fc.Compute("t"), fc.Compute("y")])
    return fc.Mapping(workload, EDGE, fc.Kernel(fc.Loop("m", 8, [fc.Buffer("h", 2), up, down])))


def causal_attention():
    """Its tiles meet the mask's edge at a different place in each row."""
    workload = workload_of(
        dict.fromkeys("qkv", (500, 64)),
        "s[m,t] += q[m,d] * k[t,d]",
        "p[m,t] = softmax(where(t <= m, s[m,t], -inf), t)",
        "o[m,d] += p[m,t] * v[t,d]",
    )
    computes = fc.Compute("s"), fc.Compute("p", streamed=True), fc.Compute("o")
    keys = fc.Loop("t", 50, [*(fc.Buffer(x, 2) for x in "kspv"), *computes])
    return fc.Mapping(
        workload, EDGE, fc.Kernel(fc.Loop("m", 96, [fc.Buffer("q", 2), fc.Buffer("o"), keys]))
    )


def played(kernel, chip):
    """The start and the end of each instruction with a unit, by the manual's one rule."""
    free, ends, times = defaultdict(int), defaultdict(list), []
    for own in kernel.unrolled():
        over = [
            ends[x.site][-1 - x.age] + x.for_result * (sum(chip.array) - 2)
            for x in own.waits
            if x.age < len(ends[x.site])
        ]
        end = max(over, default=0)
        if own.site.unit:
            units = [chip.units_overlap and x for x in [own.site.unit, *["link"] * own.site.passes]]
            start = max(end, *(free[unit] for unit in units))
            end = start + own.cycles
            free.update(dict.fromkeys(units, end))
            times += start, end
        ends[own.site].append(end)
    return times


def assert_gives_the_price(mapping):
    program, chip = fc.program(mapping), mapping.chip
    assert program.check() == ()
    sizes = {
        "scratchpad": chip.scratchpad_bytes,
        "shared": chip.shared_bytes,
        "accumulators": chip.accumulator_bytes,
    }
    for kernel, cost in zip(program.kernels, fc.evaluate(mapping).kernels, strict=True):
        events, counts = program.events(kernel.index), kernel.counts()
        assert played(kernel, chip) == pytest.approx([t for x in events for t in (x.start, x.end)])
        last = max(event.result for event in events)
        starts = 1 + sum(count for own, count in counts.items() if own.site.action == "gather")
        overhead = starts * chip.kernel_overhead_cycles
        overhead += cost.cores.waves * chip.wave_overhead_cycles
        assert last + overhead == pytest.approx(cost.latency_cycles)
        assert counts == Counter(kernel.unrolled())
        moved = Counter()
        for own, count in counts.items():
            moved[own.site.unit] += own.bytes * count
            moved["link"] += own.bytes * count * own.site.passes
        assert moved["dma"] == cost.dram_bytes
        assert moved.total() * bool(chip.shared_bytes) == cost.shared_bytes
        assert all(x.address + x.copies * x.bytes <= sizes[x.memory] for x in kernel.buffers)
    assert str(program).count("\nkernel ") == len(mapping.kernels) - 1
    json.dumps(program.to_json(), allow_nan=False)


@pytest.mark.parametrize("make", [tiled_product, sibling_loops, causal_attention, decoder])
def test_the_instructions_give_the_price(make):
    assert_gives_the_price(make())


@settings(max_examples=60)
@given(testing.mappings())
def test_any_mappings_instructions_give_its_price(mapping):
    # With room to spare, every legal mapping can be placed.
    assert_gives_the_price(with_room(mapping, lambda size: min(4 * size + 4096, 2**48)))


def test_the_listing_of_a_product():
    lines = [" ".join(line.split()) for line in str(fc.program(tiled_product())).splitlines()]
    assert lines[1:17] == [
        "op y[m, n] += x[m, k] * w[k, n]",
        "buffer x at 0x000000 2 x 32,768 B",
        "buffer y at 0x010000 2 x 32,768 B",
        "buffer w at 0x020000 32,768 B",
        "",
        "barrier",
        "load w dma 347.7 cycles 32,768 B after barrier",
        "load x dma 347.7 cycles 32,768 B after release x[-2]",
        "load x dma 347.7 cycles 32,768 B after release x",
        "repeat 6 tiles of m:",
        "compute y matrix 128.0 cycles after barrier, release y[-2], load w, load x[-2]",
        "store y dma 347.7 cycles 32,768 B after result y",
        "release y after result y, store y",
        "release x after load x[-2], compute y",
        "load x dma 347.7 cycles 32,768 B after release x",
        "compute y matrix 128.0 cycles after barrier, release y[-2], load w, load x[-2]",
    ]


def test_a_wait_reaches_back_over_a_whole_loop():
    issued = fc.program(sibling_loops()).kernels[0].counts()
    waits = (wait for own in issued if own.site.op == "y" for wait in own.waits)
    assert {wait.age for wait in waits if wait.site.op == "h"} == {0, 5}


def test_its_size_does_not_grow_with_the_trips():
    small, large = (fc.program(tiled_product(rows)) for rows in (2**12, 2**24))
    assert str(large).count("\n") == str(small).count("\n")
    assert large.check() == (0,)
    with pytest.raises(fp.FuseplanError, match="kernel 0 has 393,217 events, and most is"):
        large.events(0)
    assert next(large.kernels[0].unrolled()).site.action in ("barrier", "load")


def test_a_long_listing_is_cut(monkeypatch):
    monkeypatch.setattr(listing, "MOST_LINES", 3)
    code = str(fc.program(tiled_product())).split("\n\n")[1].splitlines()
    assert len(code) == 4
    assert "The listing ends here" in code[-1]


def test_a_held_tensor_keeps_its_address():
    first = fc.Kernel([fc.Buffer("t0"), fc.Compute("t1")], hold=["t1"])
    second = fc.Kernel([fc.Buffer("t2"), fc.Compute("t2")])
    kernels = fc.program(fc.Mapping(chain(2), EDGE, [first, second])).kernels
    [before], [after] = ([x for x in kernel.buffers if x.held] for kernel in kernels)
    assert (before.tensor, before.address, before.bytes) == ("t1", after.address, 8192)


def test_each_operands_buffer_has_its_own_name():
    workload = workload_of({"x": (64, 8)}, "y[m,n] += x[m,k] * x[n,k]")
    body = [fc.Buffer("x", operand=0), fc.Buffer("x", operand=1), fc.Buffer("y"), fc.Compute("y")]
    text = str(fc.program(fc.Mapping(workload, EDGE, fc.Kernel(body))))
    assert "load x#0, load x#1" in text


def unplaced():
    """A held sum needs an accumulator beside it, for which there is no room."""
    shapes = {"x": (16, 16), "w": (16, 16)}
    workload = workload_of(shapes, "t[m,n] += x[m,k] * w[k,n]", "y[()] = max(t[m,n])")
    loop = fc.Loop("k", 1, [fc.Buffer("x"), fc.Buffer("w"), fc.Compute("t")])
    kernels = fc.Kernel(loop, hold=["t"]), fc.Kernel([fc.Buffer("y"), fc.Compute("y")])
    return fc.Mapping(workload, dataclasses.replace(EDGE, scratchpad_bytes=1088), kernels)


def test_a_legal_mapping_may_have_no_addresses(tmp_path):
    assert fc.evaluate(unplaced()).peak_scratchpad_bytes == 1088
    with pytest.raises(fc.MappingError, match="unplaced in kernel 0"):
        fc.program(unplaced())
    unplaced().save(saved := tmp_path / "mapping.json")
    run = run_cli("explain", saved, "--program", "--json", "--html", tmp_path / "page.html")
    assert (run.status, run.json["error"]["code"]) == (1, "unplaced")
    assert not (tmp_path / "page.html").exists()
    assert "unplaced in kernel 0" in run_cli("explain", saved).stdout


def test_bad_arguments_are_refused():
    program = fc.program(tiled_product())
    with pytest.raises(fp.FuseplanError, match="there is no kernel 1"):
        program.events(1)
    with pytest.raises(fp.FuseplanError, match="most is -1"):
        program.check(most=-1)
    with pytest.raises(fc.MappingError, match="out_of_memory"):
        fc.program(one_by_one(chain(1, size=2**24)))
    with pytest.raises(TypeError, match="expected a Mapping"):
        fc.program("mapping.json")


def test_its_parts_pickle_copy_and_have_short_reprs():
    program = fc.program(tiled_product())
    [kernel], event = program.kernels, program.events(0)[-1]
    own = event.instruction
    repeat = next(x for x in kernel.body if isinstance(x, fc.Repeat))
    for value in program, kernel, kernel.buffers[0], event, own, own.site, own.waits[0], repeat:
        assert type(value).__name__ in fc.__all__
        assert {pickle.loads(pickle.dumps(value)), copy.deepcopy(value)} == {value}
        assert len(repr(value)) < 120


def test_names_stay_text():
    name, builder = "a b\"'[", fc.WorkloadBuilder()
    builder.input(name, (8,))
    builder.op(f"y[m] = relu({name!r}[m])")
    data = builder.build().to_json()
    data["ops"][0]["nodes"] = ["/a/<b> # 'c'", "second"]
    text = str(fc.program(one_by_one(fc.Workload.load(data))))
    assert "# from /a/<b> # 'c', second" in text
    assert f"load {name}" in text


def test_the_command_lists_the_onnx_nodes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, saved = "encoder.onnx", "mapping.json"
    run_cli("example", model)
    run_cli("map", model, saved, "--dim", "tokens=64", "--chip", "edge", "--iterations", 500)
    program = fc.program(fc.Mapping.load(saved))
    text = run_cli("explain", saved, "--program").stdout
    assert text == f"{program}\n"
    assert all(op.nodes and ", ".join(op.nodes) in text for op in program.mapping.workload.ops)
    last = len(program.kernels) - 1
    only = run_cli("explain", saved, "--program", "--kernels", last).stdout
    assert only.startswith(f"kernel {last}:")
    assert text.endswith(only)
    assert run_cli("explain", saved, "--program", "--json").json["program"] == program.to_json()


@pytest.mark.parametrize("singles", [0, 3])
def test_a_kernel_of_hundreds_of_sites_is_ordered_as_the_reference_does(singles):
    """Past 128 sites, some share the flag by which Rust looks for waits."""
    steps = "T{1}[m,n] += T{0}[m,k] * W[k,n]", "T{1}[m,n] = T{0}[m,n] + B{1}[m,n]"
    einsums = [steps[at % 2].format(at, at + 1) for at in range(40)]
    inputs = dict.fromkeys(["T0", *(f"B{at}" for at in range(2, 41, 2))], (23, 4))
    workload = workload_of(inputs | {"W": (4, 4)}, *einsums)
    names = (name for name in workload.tensors if name != "W")
    buffers = [fc.Buffer(x, 1 if at % 7 < singles else 2) for at, x in enumerate(names)]
    rows = fc.Loop("m", 3, [*buffers, *(fc.Compute(op.name) for op in workload.ops)])
    mapping = fc.Mapping(workload, EDGE, fc.Kernel([fc.Buffer("W"), rows]))
    assert assert_matches_reference(mapping).macs == 20 * 23 * 4 * 4
