"""The export and the reader, without accelforge. benches/accelforge_agreement.py runs it."""

import dataclasses
import math
import pickle
import re
from types import SimpleNamespace

import pytest
import yaml

import fuseplan.chip as fc
from fuseplan.chip import Buffer, Compute, Kernel, Loop
from fuseplan.chip.accelforge import ExportError, from_spec, to_yaml
from support import run_cli

CHIP = fc.Chip(
    clock_hz=1e9,
    scratchpad_bytes=4096,
    dram_bytes_per_second=1e9,
    array=(16, 16),
    vector_lanes=16,
    accumulator_bits=16,
)
FIRST, SECOND = "t[m,n] += x[m,k] * u[k,n]", "y[m,n] += t[m,k] * d[k,n]"


def workload(*ops, outputs=(), **inputs):
    builder = fc.WorkloadBuilder()
    for name, shape in (inputs or {"x": [8, 4], "u": [4, 6], "d": [6, 10]}).items():
        builder.input(name, shape)
    for op in ops:
        builder.op(*op) if isinstance(op, tuple) else builder.op(op)
    builder.output(*outputs)
    return builder.build()


def buffers(names):
    return [Buffer(name) for name in names]


def chain(*kernels, chip=CHIP, outputs=()):
    return fc.Mapping(workload(FIRST, SECOND, outputs=outputs), chip, kernels)


def fused(rank="k", tile=4, **options):
    inner = [*buffers("xut"), Compute("t"), Buffer("d", 2), Compute("y")]
    return chain(Kernel([Buffer("y"), Loop(rank, tile, inner)]), **options)


class Loader(yaml.SafeLoader):
    pass


Loader.add_multi_constructor("!", lambda own, tag, x: {"tag": tag} | own.construct_mapping(x, True))


def exported(*arguments):
    return yaml.load(to_yaml(*arguments), Loader)


def tree(mapping):
    """The mapping's nodes, in short."""

    def lines(nodes):
        for node in nodes:
            words = " ".join(str(node[key]) for key in node if key != "nodes")
            yield re.sub(r"Array Op_|T_|[][',]", "", words)
            yield from lines(node.get("nodes", ()))

    return list(lines(exported(mapping)["mapping"]["nodes"]))


def test_a_fused_loop_cuts_one_variable_of_both_ops():
    assert tree(fused()) == [
        *("Storage DRAM x u d y", "Storage Scratchpad y", "Temporal n 4", "Storage Scratchpad t"),
        *("Sequential", "Nested", "Storage Scratchpad x u"),
        *("Temporal m 1", "Temporal n 1", "Temporal k 1", "Compute t"),
        *("Nested", "Storage Scratchpad d"),
        *("Temporal m 1", "Temporal n_2 1", "Temporal n 1", "Compute y"),
    ]
    first, second = exported(fused())["workload"]["einsums"]
    assert first["iteration_space_shape"] == ["0 <= m < 8", "0 <= n < 6", "0 <= k < 4"]
    assert second["iteration_space_shape"] == ["0 <= m < 8", "0 <= n_2 < 10", "0 <= n < 6"]
    access = {"name": "T_d", "projection": {"N": "n", "N_2": "n_2"}, "bits_per_value": 16}
    assert second["tensor_accesses"][1] == access
    assert "{'N': 'n', N_2: n_2}" in to_yaml(fused()), "in YAML 1.1, a bare n is false"


def test_a_loop_that_runs_once_is_left_out():
    assert tree(fused("n", 10)) == tree(fused("k", 6))


@pytest.mark.parametrize("hold", ["t", ""])
def test_only_a_tensor_that_is_not_held_is_in_dram(hold):
    through_dram = "" if hold else "t"
    first = Kernel([*buffers("xu" + through_dram), Compute("t")], list(hold))
    lines = tree(chain(first, Kernel([*buffers(through_dram + "dy"), Compute("y")])))
    held = ["Storage DRAM x u d y", "Storage Scratchpad t"]
    assert lines[:2] == (held if hold else ["Storage DRAM x u t d y", "Sequential"])


def test_the_chip_is_in_bits_joules_and_seconds():
    energies = {"mac": 2, "vector_op": 1, "scratchpad_byte": 8, "dram_byte": 80}
    chip = dataclasses.replace(CHIP, energy_pj=energies, dram_efficiency=0.5)
    dram, scratchpad, array = exported(fused(), chip)["arch"]["nodes"]
    assert (dram["size"], scratchpad["size"]) == (math.inf, 32768)
    assert dram["actions"][0] == {"name": "read", "energy": 1e-11, "throughput": 4e9}
    assert scratchpad["actions"][1] == {"name": "write", "energy": 1e-12, "throughput": math.inf}
    assert array["actions"] == [{"name": "compute", "energy": 2e-12, "throughput": 256e9}]


def test_a_workload_alone_keeps_its_results_in_dram():
    text = to_yaml(workload(FIRST, SECOND, outputs="ty"), CHIP)
    assert "keep: ~Intermediates | T_t," in text
    assert "mapping" not in text
    with pytest.raises(TypeError, match="needs a chip"):
        to_yaml(workload(FIRST))


def test_names_stay_text():
    names = ["{{ 7*7 }}", "{% x %}", "{# x", "b: !include c", 'a"b', "a.b", "a b", "é😀", "All"]
    builder = fc.WorkloadBuilder()
    last = builder.input("in", [4])
    for name in names:
        last = builder.op(f"{name!r}[gamma] = exp({last!r}[gamma])")
    text = to_yaml(builder.build(), dataclasses.replace(CHIP, name=names[0]))
    assert text.isascii()
    assert not re.search(r"\{\{|\{%|\{#|!include|7\*7|\bgamma", text)
    for kind in "T", "Op":
        found = dict(re.findall(rf'# ({kind}_\w*) is "(.*)"\n', text))
        decoded = [x.encode().decode("unicode_escape") for x in found.values()]
        assert decoded == ["in"] * (kind == "T") + names


@pytest.mark.parametrize(
    ("feature", "op"),
    [
        ("a lookup", "y[m,n] = x[v[m], n]"),
        ("a concatenation", ("y[m] = (v[m] | v[m-4])", {"m": 8})),
        ("a tensor read in two ways", "y[m,n] += x[m,k] * x[n,k]"),
        ("a scattered output", "y[m+n] += x[m,n] * v[n]"),
        ("padding", ("y[m] += v[m+r-1] * x[m,r]", {"m": 4})),
        ("a reversed axis", ("y[m] = v[3-m]", {"m": 4})),
        ("a stride that skips elements", ("y[m] = v[2*m]", {"m": 2})),
        ("a slice", ("y[m] = v[m+1]", {"m": 3})),
        ("a slice", "y[m] = x[m,0]"),
        ("a diagonal", "y[m] = x[m,m]"),
        ("a rank on no axis", ("y[m] = sum(v[m] * r)", {"r": 2})),
    ],
)
def test_ops_are_refused_by_name(feature, op):
    with pytest.raises(ExportError, match=f"accelforge cannot express {feature}: op 'y'") as caught:
        to_yaml(workload(op, x=[4, 4], v=[4]), CHIP)
    assert pickle.loads(pickle.dumps(caught.value)).feature == feature


def spilled(accumulator_bits):
    chip = dataclasses.replace(CHIP, accumulator_bits=accumulator_bits)
    kernel = Kernel(Loop("k", 2, [*buffers("xut"), Compute("t")]))
    return fc.Mapping(workload(FIRST), chip, kernel)


def convolution(tile):
    ops = workload(("y[p] += v[p+r] * w[r]", {"p": 6}), v=[8], w=[3])
    return fc.Mapping(ops, CHIP, Kernel(Loop("p", tile, [*buffers("vwy"), Compute("y")])))


def masked(tile):
    ops = workload(
        "t[m,k] = where(k <= m, x[m,k], 0)", "y[m,n] += t[m,k] * d[k,n]", x=[8, 8], d=[8, 2]
    )
    inner = Loop("k", tile, [*buffers("xtd"), *map(Compute, "ty")])
    return fc.Mapping(ops, CHIP, Kernel(Loop("m", 4, [Buffer("y"), inner])))


def written_in_place():
    builder = fc.WorkloadBuilder()
    for name, shape in {"past": [8], "at": [], "v": [2]}.items():
        builder.input(name, shape)
    builder.op("a[m] = exp(v[m])")
    builder.write("cache[at[()] + m] = a[m]", "past")
    return fc.Mapping(builder.build(), CHIP, Kernel([*buffers("va"), Compute("a")]))


def siblings(*kernels):
    return fc.Mapping(workload("a[m] = exp(v[m])", "b[m] = log(v[m])", v=[4]), CHIP, kernels)


@pytest.mark.parametrize(
    ("feature", "mapping"),
    [
        ("recomputation", fused("n", 5)),
        ("tiles that a mask skips", masked(4)),
        ("a cache written in place", written_in_place()),
        ("a tensor that is both stored and kept", fused(outputs="ty")),
        ("spilled sums wider than their tensor", spilled(32)),
        ("a ragged tile of a rank in a sum", convolution(4)),
        ("one load for several ops", siblings(Kernel([*buffers("vab"), *map(Compute, "ab")]))),
        (
            "a loaded tensor that is held",
            siblings(
                Kernel([Buffer("a"), Compute("a")], ["v"]), Kernel([Buffer("b"), Compute("b")])
            ),
        ),
    ],
)
def test_mappings_are_refused_by_name(feature, mapping):
    with pytest.raises(ExportError) as caught:
        to_yaml(mapping)
    assert caught.value.feature == feature


def test_the_file_says_what_it_leaves_out_of_the_chip():
    bytewise = dataclasses.replace(CHIP, dram_burst_bytes=1)
    assert "dram_burst_bytes is left out" in to_yaml(fused())
    assert "left out" not in to_yaml(fused(), bytewise)


def test_their_near_misses_are_exported():
    assert "Temporal m 4" in tree(masked(8))
    assert tree(spilled(16))[1:3] == ["Temporal k 2", "Storage Scratchpad x u t"]
    assert "{P: p+r}" in to_yaml(convolution(3))


def test_an_illegal_mapping_is_not_exported():
    with pytest.raises(fc.MappingError, match="out_of_memory"):
        to_yaml(fused(), dataclasses.replace(CHIP, scratchpad_bytes=8))


def test_an_approximated_op_is_named_in_every_output(tmp_path):
    builder, source, out = fc.WorkloadBuilder(), tmp_path / "mapping.json", tmp_path / "out.yaml"
    builder.input("x", [4])
    builder.op("y[m] = exp(x[m])", approximates="a sort {{ 1 }}")
    fc.Mapping(builder.build(), CHIP, Kernel([*buffers("xy"), Compute("y")])).save(source)
    assert "y (a sort {{ 1 }})" in run_cli("export", source, out).stdout
    assert '# Op_y is approximated: "a sort \\u007b\\u007b 1' in out.read_text()
    assert list(run_cli("export", source, out, "--json").json["approximated_ops"]) == ["y"]


def test_the_command_writes_a_file_or_leaves_it(tmp_path):
    source, out = tmp_path / "mapping.json", tmp_path / "out.yaml"
    fused().save(source)
    assert run_cli("export", source, out, "--unmapped").status == 0
    assert out.read_text() == to_yaml(fused().workload, CHIP)
    assert run_cli("export", source, out, "--json").json["out"] == str(out)
    fused("n", 5).save(source)
    run = run_cli("export", source, out)
    assert (run.status, out.read_text()) == (2, to_yaml(fused()))
    assert "cannot express recomputation" in run.stderr
    assert "--unmapped writes" in run.stderr
    assert "swapped" in run_cli("export", out, source).stderr


def access(name, output=False, bits=8, persistent=False, **projection):
    return SimpleNamespace(
        name=name, projection=projection, output=output, bits_per_value=bits, persistent=persistent
    )


def einsum(*accesses, shape=(), **changes):
    fields = {"rank_sizes": {}, "n_instances": 1, "is_copy_operation": False} | changes
    return SimpleNamespace(
        name=accesses[-1].name, tensor_accesses=accesses, iteration_space_shape=shape, **fields
    )


def spec(*einsums, shape=None, **sizes):
    found = SimpleNamespace(
        einsums=einsums, rank_sizes=sizes, iteration_space_shape=shape or {}, n_instances=1
    )
    evaluated = SimpleNamespace(workload=found)
    return SimpleNamespace(workload=None, _spec_eval_expressions=lambda eval_arch: evaluated)


def test_a_spec_is_read_with_its_widths_and_axes_by_name():
    weight = access("W", bits=4, persistent=True, K="k", N="n")
    product = einsum(access("X", M="m", K="k"), weight, access("T", True, 32, M="m", N="n"))
    unary = einsum(access("T", bits=32, N="j", M="i"), access("Y", True, N="j", M="i"))
    read = from_spec(spec(product, unary, shape={"k": "0 <= k and 2 * k < 9"}, M=2, N=3))
    assert str(read) == "T[m, n] += X[m, k] * W[k, n]\nY[j, i] = T[i, j]"
    assert [(x.shape, x.kind, x.bits) for x in read.tensors.values()] == [
        ((2, 5), "input", 8),
        ((5, 3), "weight", 4),
        ((2, 3), "activation", 32),
        ((3, 2), "activation", 8),
    ]
    assert [op.approximates is None for op in read.ops] == [True, False]


@pytest.mark.parametrize(("sizes", "length"), [({}, 8), ({"H": 6}, 6)])
def test_a_size_on_a_sum_makes_padding_and_ranks_start_at_zero(sizes, length):
    accesses = access("X", H="p + r"), access("W", R="r + 1"), access("Y", True, P="p")
    read = from_spec(spec(einsum(*accesses, shape=["1 >= r > -2"]), P=7, **sizes))
    assert str(read) == "Y[p] += X[p+r-1] * W[r]"
    assert (read.macs, read.tensors["X"].shape) == (21, (length,))


X, Y = access("X", M="m", N="n"), access("Y", True, M="m")


@pytest.mark.parametrize(
    ("message", "source"),
    [
        ("n_instances is 3", einsum(X, Y, n_instances=3)),
        ("it has 2 outputs", einsum(X, access("Z", True, M="m"), Y)),
        ("a recurrence", einsum(access("Y", M="m - 1"), Y)),
        ("does not bound one rank", einsum(X, Y, shape=["n <= m"])),
        ("is not inequalities", einsum(X, Y, shape=["n < 1 or n > 2"])),
        ("is not inequalities", einsum(X, Y, shape=["n mod 2 = 0"])),
        ("not a sum of whole multiples", einsum(access("X", M="m // 2"), Y)),
        ("'r' has no bounds", einsum(access("X", M="m + r"), Y)),
    ],
)
def test_einsums_are_refused_by_name(message, source):
    with pytest.raises(fc.WorkloadError, match=f"einsum 'Y'.*{message}"):
        from_spec(spec(source, M=4, N=4))


def test_a_path_is_not_a_spec():
    with pytest.raises(TypeError, match="expected an accelforge Spec, not str"):
        from_spec("workload.yaml")
