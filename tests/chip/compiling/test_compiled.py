"""`fc.compile`, on mappings that are larger or of other types than the random ones."""

import dataclasses
import multiprocessing
import os
import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.compiling.drawn import arrays_for, check, priced, split, tight
from fuseplan._compile import compiled
from fuseplan._compile.code import Source, summed
from fuseplan._core.chip.functions import FUNCTIONS
from fuseplan._studies.calibrate.host import attention, product, written
from fuseplan.chip import Buffer, Compute, Kernel, Loop

CHIP = dataclasses.replace(fc.Chip.load("edge"), float_bits=32)


@pytest.fixture(params=["gcc", "clang"])
def each_compiler(request, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setenv("CC", request.param)


def op_by_op(workload, chip=CHIP):
    kernels = (
        Kernel([*map(Buffer, (*x.inputs, x.output.tensor)), Compute(x.name)]) for x in workload.ops
    )
    return fc.Mapping(workload, chip, list(kernels))


def compiled_run(mapping, arrays, **options):
    weights, inputs = split(mapping, arrays)
    return fc.compile(mapping, weights=weights, **options)(inputs)


@pytest.mark.parametrize("lanes", [8, 16])
def test_the_product_on_every_way_that_its_operands_lie(lanes, tmp_path):
    builder = fc.WorkloadBuilder()
    for name, shape in {"A": (77, 512), "B": (512, 43), "C": (37, 512), "X": (9, 13, 40)}.items():
        builder.input(name, shape)
    builder.weight("W", (20, 9, 3, 3))
    builder.input("H", (71, 512), bits=16)
    builder.weight("N", (512, 24), bits=4)
    builder.op("rows_clash[m,n] += A[m,k] * B[k,n]")
    builder.op("transposed[m,n] += A[m,k] * C[n,k] / 8")
    builder.op("turned[n,m] += A[m,k] * B[k,n]")
    builder.op("narrow[m,n] += H[m,k] * N[k,n]")
    builder.op("one_row[n] += A[7,k] * B[k,n]")
    builder.op("parts[m,n] += A[m,k] * (B[k,n] | B[k-100,n-43] | 2)", {"n": 80, "k": 512})
    builder.op("padded[k,p,q] += X[c,p+r-1,q+s-1] * W[k,c,r,s]", {"p": 13, "q": 40})
    builder.op("strided[k,p,q] += X[c,2*p+r-1,2*q+s-1] * W[k,c,r,s]", {"p": 7, "q": 20})
    builder.op("scattered[k,2*p+r-1,q] += X[c,p,q] * W[k,c,r,0]", shape=(20, 25, 40))
    mapping = tight(op_by_op(builder.build()))
    check(mapping, arrays_for(mapping), tmp_path, lanes)


@pytest.mark.parametrize("lanes", [8, 16])
def test_windows_and_columns_that_are_done_a_vector_at_a_time(lanes, tmp_path):
    builder = fc.WorkloadBuilder()
    builder.input("X", (2, 5, 9, 21))
    builder.input("L", (3, 600))
    builder.weight("W", (5, 3, 3))
    builder.op("same[b,c,p,q] += X[b,c,p+r-1,q+s-1] * W[c,r,s] / 2", {"p": 9, "q": 21})
    builder.op("halved[c,p,q] += X[1,c,2*p+r-1,2*q+s-1] * W[c,r,s]", {"p": 5, "q": 11})
    builder.op("few[k,p,q] += X[0,c,2*p+r-1,3*q+s-1] * W[k,r,s]", {"p": 5, "q": 7})
    builder.op(
        "pool[c,p,q] = max((X[0,c,2*p+r-1,2*q+s-2] | -inf))", {"p": 5, "q": 12, "r": 3, "s": 4}
    )
    builder.op("mirror[m,q] = sum((L[m+r-1,601-q-s] | 2) * L[m,q])", {"q": 600, "r": 2, "s": 5})
    builder.op("columns[n] = min(L[m,n])")
    kernels = list(op_by_op(workload := builder.build()).kernels)
    for at in 1, 3:
        *buffers, compute = kernels[at].body
        kernels[at] = Kernel([*buffers, Loop("r", 2, compute)])
    mapping = tight(fc.Mapping(workload, CHIP, kernels))
    check(mapping, arrays_for(mapping), tmp_path, lanes)


@pytest.mark.parametrize("lanes", [8, 16])
def test_a_long_sum_is_narrowed_only_at_its_end(lanes, tmp_path):
    builder, chance = fc.WorkloadBuilder(), np.random.default_rng(0)
    # Half of the way, each sum is too large for 16 bits.
    arrays = {"A": chance.integers(195, 205, (70, 1024)), "B": np.repeat([1, -1], 512)}
    arrays |= {"C": np.outer(arrays["B"], chance.integers(1, 3, 70))}
    for name, array in arrays.items():
        builder.input(name, array.shape)
    builder.op("rows[m] += A[m,k] * B[k]", bits=16)
    builder.op("both[m,n] += A[m,k] * C[k,n]", bits=16)
    workload = builder.build()
    kernels = (
        Kernel([*x.body[:-1], Compute(x.body[-1].op, unit="vector")])
        for x in op_by_op(workload).kernels
    )
    chip = dataclasses.replace(CHIP, vector_matmul=True)
    check(fc.Mapping(workload, chip, list(kernels)), arrays, tmp_path, lanes)


def test_large_tiles_whose_output_axis_has_two_ranks(tmp_path):
    builder = fc.WorkloadBuilder()
    builder.input("A", (4, 3, 128))
    builder.input("B", (4, 5, 2, 3))
    builder.input("C", (64, 200, 2))
    builder.op("Y[k,p+3*r,q+s] += A[c,p,q] * B[c,k,r,s]", shape=(5, 6, 130))
    builder.op("Z[64*p+h] = sum(C[h,p,k])")
    mapping = op_by_op(builder.build())
    check(mapping, arrays_for(mapping), tmp_path)


def test_causal_attention_streamed_on_three_cores(tmp_path):
    einsums = [op.einsum for op in attention(2, 70, 24).ops]
    einsums[1] = "P[h,m,t] = softmax(where(t <= m, S[h,m,t] / 4, -inf), t)"
    workload = written(*einsums, **dict.fromkeys("QKV", (2, 70, 24)))
    inner = [
        *(Buffer(x, 2) for x in "KVSP"),
        Compute("S"),
        Compute("P", streamed=True),
        Compute("Y"),
    ]
    rows = Loop("m", 16, [Buffer("Q"), Buffer("Y", 2), Loop("t", 20, inner)], spatial=True)
    chip = dataclasses.replace(CHIP, cores=3)
    mapping = tight(fc.Mapping(workload, chip, Kernel(Loop("h", 1, rows, spatial=True))))
    assert fc.evaluate(mapping).skipped_macs
    check(mapping, arrays_for(mapping), tmp_path)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_parts_statistics_lie_in_the_scratchpad_until_they_are_stored(copies, tmp_path):
    einsums = [op.einsum for op in attention(1, 20, 4).ops]
    einsums[1] = "P[h,m,t] = softmax(where(t <= m, S[h,m,t], -inf), t)"
    workload = written(*einsums, **dict.fromkeys("QKV", (1, 20, 4)))
    body = [*map(Buffer, "QKSPV"), Compute("S"), Compute("P", streamed=True), Compute("Y")]
    part = [Buffer("Y", copies), *(body if copies == 1 else [Loop("t", 2, body)])]
    kernel = Kernel(Loop("m", 8, Loop("t", 3, part, spatial=True)))
    mapping = tight(fc.Mapping(workload, dataclasses.replace(CHIP, cores=2), kernel))
    check(mapping, arrays_for(mapping), tmp_path)


@pytest.mark.parametrize("keys", [{}, {"cores": 2, "shared_bytes": 4096}])
def test_a_resident_weight_is_there_and_is_not_counted(keys, tmp_path):
    tile = [*map(Buffer, "XY" + "W" * bool(keys)), Compute("Y")]
    kernel = Kernel(Loop("m", 2, tile, spatial=bool(keys)))
    mapping = fc.Mapping(
        product(6, 5, 4), dataclasses.replace(CHIP, **keys), kernel, resident=["W"]
    )
    check(mapping, arrays_for(mapping), tmp_path)


def test_a_store_leaves_alone_what_a_strided_reader_did_not_have_made(tmp_path):
    builder = fc.WorkloadBuilder()
    builder.input("X", (12,))
    builder.op("H[p] = X[p] + 1")
    builder.op("Y[r,p] = H[2*p+r]", {"p": 6, "r": 2})
    builder.output("H", "Y")
    inner = Loop("p", 1, [Buffer("X"), Buffer("Y"), Compute("H"), Compute("Y")])
    mapping = fc.Mapping(builder.build(), CHIP, Kernel(Loop("r", 1, [Buffer("H"), inner])))
    check(mapping, arrays_for(mapping), tmp_path)


def test_the_optimiser_drops_no_site():
    """GCC 12 takes this loop over three buffers for a null pointer's, unless it is told not to."""
    builder = fc.WorkloadBuilder()
    builder.input("C", (128,), bits=8)
    for name, shape in {"A": (128, 128), "B": (128, 128), "M": (128,), "S": (128,)}.items():
        builder.input(name, shape)
    builder.op("Y[m,n] = where(C[m], A[m,n], exp(B[m,n] - M[m]) / S[m])")
    tile = [*(Buffer(x, 2) for x in "CABMSY"), Compute("Y")]
    mapping = fc.Mapping(builder.build(), CHIP, Kernel(Loop("m", 64, tile)))
    arrays = arrays_for(mapping)
    expected = fc.run(mapping, arrays)["Y"]
    np.testing.assert_allclose(compiled_run(mapping, arrays)["Y"], expected, 1e-5)


@pytest.mark.usefixtures("each_compiler")
@pytest.mark.parametrize("bits", [32, 64])
def test_every_function_means_what_numpys_does(bits):
    builder = fc.WorkloadBuilder()
    special = [0, 1, -1, 0.5, 2.5, -3.5, 1e-5, -0.2, 0.26, 20, -30, 88.5, -100, np.nan]
    values = np.float32([*special, *np.linspace(-6, 6, 50)])
    arrays = {"A": values, "B": np.roll(values, 5), "I": np.arange(64.0) - 9}
    for name in arrays:
        builder.input(name, (64,))
    for name, function in FUNCTIONS.items():
        arguments = ["A[m]", "B[m]", "I[m]", *map(str, range(14))]
        if name.startswith(("bitwise", "codebook")):
            arguments[:2] = "I[m]", "index(3*m)"
        builder.op(f"{name}_of[m] = {name}({', '.join(arguments[: function.arguments])})")
    mapping = op_by_op(builder.build(), dataclasses.replace(CHIP, float_bits=bits))
    made = compiled_run(mapping, arrays)
    tolerances = (3e-6, 3e-7) if bits == 32 else (1e-12, 1e-15)
    for name, expected in fc.run(mapping, arrays).items():
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(
                made[name], expected.astype(f"f{bits // 8}"), *tolerances, err_msg=name
            )


def test_halves_are_read_and_rounded_as_numpy_does():
    builder = fc.WorkloadBuilder()
    builder.input("H", (2**16,), bits=16)
    builder.input("F", (2**17,))
    builder.op("wide[m] = H[m]")
    builder.op("narrow[m] = F[m]", bits=16)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (halves.astype("f") + np.roll(halves, 1).astype("f")) / 2
        floats = np.concatenate([ties, halves.astype("f") * np.float32(1.0003)])
        made = compiled_run(op_by_op(builder.build()), {"H": halves, "F": floats})
        np.testing.assert_array_equal(made["wide"], halves.astype("f"))
        np.testing.assert_array_equal(made["narrow"], floats.astype(np.float16))


def test_whole_numbers_keep_their_widths_though_cores_share_their_bytes():
    builder = fc.WorkloadBuilder()
    builder.input("X", (15, 33), bits=8)
    builder.weight("W", (33, 7), bits=4)
    builder.op("S[m,n] += X[m,k] * W[k,n]", bits=32)
    builder.op("Y[m,n] = clip(round(S[m,n] / 512), -8, 7)", bits=4)
    tile = [*map(Buffer, "XWSY"), Compute("S"), Compute("Y")]
    chip = dataclasses.replace(CHIP, cores=2)
    mapping = fc.Mapping(builder.build(), chip, Kernel(Loop("m", 1, tile, spatial=True)))
    chance = np.random.default_rng(0)
    inputs, weights = (
        {"X": chance.integers(0, 256, (15, 33))},
        {"W": chance.integers(-8, 8, (33, 7))},
    )
    own = fc.compile(mapping, weights=weights, dtypes={"X": np.uint8})
    assert (own.inputs, own.outputs) == ({"X": "uint8"}, {"Y": "int4"})
    np.testing.assert_array_equal(own(inputs)["Y"], fc.run(mapping, inputs | weights)["Y"])
    assert own.count(inputs) == priced(mapping)
    with pytest.raises(
        fp.FuseplanError,
        match="'X' is stored as uint8, so it must hold whole numbers from 0 to 255",
    ):
        own({"X": inputs["X"] - 1.5})


def test_quantised_values_are_kept_as_codes(tmp_path):
    builder = fc.WorkloadBuilder()
    builder.input("X", (6, 20))
    builder.weight("W", (10, 3), bits=8)
    builder.op("centred[m,k] = clip(round(X[m,k] * 99) + 120, 0, 255) - 120", bits=8)
    builder.op("scaled[m,k] = (clip(round(X[m,k] * 3), -8, 7) - 2) * 0.3", bits=4)
    builder.op("unsigned[m,k] = centred[m,k] + 120", bits=8)
    for name, bits in ("centred", 8), ("scaled", 4), ("unsigned", 8):
        einsum = f"{name}_pool[m,k] = max(({name}[m,2*k+r-1] | -inf))"
        builder.op(einsum, {"k": 10, "r": 3}, bits=bits)
        builder.op(f"{name}_sum[m,n] += {name}_pool[m,k] * W[k,n]")
    builder.output("scaled", "centred_sum", "scaled_sum", "unsigned_sum")
    kernels = list(op_by_op(workload := builder.build()).kernels)
    for at in 3, 5, 7:
        # The first of these tiles is all padding.
        kernels[at] = Kernel(Loop("r", 1, kernels[at].body))
    mapping = fc.Mapping(workload, CHIP, kernels)
    check(mapping, arrays_for(mapping), tmp_path)


def test_codes_may_have_a_zero_point_that_the_model_works_out(tmp_path):
    builder = fc.WorkloadBuilder()
    builder.input("X", (6, 20))
    builder.weight("W", (20, 3), bits=8)
    builder.op("low[()] = min(X[m,k])")
    builder.op("zero[()] = round(clip(low[()] * -40, 0, 255))", bits=8)
    builder.op("Q[m,k] = clip(round(X[m,k] * 40) + zero[()], 0, 255) - zero[()]", bits=8)
    builder.op("Y[m,n] += Q[m,k] * W[k,n]")
    builder.output("Q", "Y")
    kernels = list(op_by_op(workload := builder.build()).kernels)
    kernels[2:] = (Kernel(Loop("m", 2, x.body, spatial=True)) for x in kernels[2:])
    mapping = fc.Mapping(workload, dataclasses.replace(CHIP, cores=3), kernels)
    check(mapping, arrays_for(mapping), tmp_path)


@pytest.mark.usefixtures("each_compiler")
def test_an_onnx_model_on_this_computer(tmp_path):
    onnxruntime, model = pytest.importorskip("onnxruntime"), fp.examples.encoder()
    workload = fc.from_onnx(model, {"tokens": 50}).workload
    own = fc.compile(fc.solve(workload, "host", iterations=3000).mapping, model)
    [name] = own.inputs
    inputs = {name: np.random.default_rng(0).normal(size=workload.tensors[name].shape).astype("f")}
    [expected] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    with ThreadPoolExecutor(3) as pool:
        for outputs in pool.map(lambda x: x(inputs), [own, pickle.loads(pickle.dumps(own))] * 3):
            [made] = outputs.values()
            np.testing.assert_allclose(
                made, expected, atol=1e-4 * np.abs(expected).max(), strict=True
            )


def test_a_file_comes_from_the_cache_until_a_weight_in_it_changes(tmp_path, monkeypatch):
    onnx, model, path = pytest.importorskip("onnx"), fp.examples.encoder(), tmp_path / "m.onnx"
    monkeypatch.setenv("FUSEPLAN_CACHE", str(tmp_path))
    monkeypatch.setenv("CFLAGS", "-O0")
    onnx.save(model, path)
    mapping = fc.solve(fc.from_onnx(path, {"tokens": 2}).workload, "host", iterations=9).mapping

    def made():
        [output] = fc.compile(mapping, path)({"x": np.eye(2, 256)}).values()
        return output

    first = made()
    with monkeypatch.context() as patch:
        patch.delattr("fuseplan._compile.compiled.generated")
        np.testing.assert_array_equal(made(), first, strict=True)
    for damaged in (tmp_path / "compiled").iterdir():
        # By a new file, since the library is loaded.
        (half := tmp_path / "half").write_bytes(damaged.read_bytes()[:-9])
        half.replace(damaged)
    np.testing.assert_array_equal(made(), first, strict=True)
    weight = max(model.graph.initializer, key=lambda x: len(x.raw_data))
    weight.raw_data = bytes(len(weight.raw_data))
    onnx.save(model, path)
    assert not np.allclose(made(), first)


def test_loops_stay_loops_and_equal_layers_share_their_code():
    def source(layers, rows):
        einsums = (f"X{at + 1}[m,n] += X{at}[m,k] * W{at}[k,n]" for at in range(layers))
        workload = written(*einsums, X0=(rows, 8), **{f"W{at}": (8, 8) for at in range(layers)})
        tiles = ([Buffer(x.inputs[0], 2), Buffer(x.name, 2), Compute(x.name)] for x in workload.ops)
        kernels = [Kernel([Buffer(f"W{at}"), Loop("m", 4, x)]) for at, x in enumerate(tiles)]
        mapping = fc.Mapping(workload, CHIP, kernels)
        return fc.compile(mapping, weights=next(split(mapping, arrays_for(mapping))))

    small, large = source(1, 42), source(6, 40_002)
    assert large.source.count("\n") == small.source.count("\n") + 5
    assert f"scratchpads[1][{CHIP.scratchpad_bytes}]" in large.source
    # Five tensors lie between the kernels, and no more than two at a time.
    assert large.arena_bytes < 2.01 * 40_002 * 8 * 4


@pytest.mark.parametrize("seed", range(20))
def test_a_formula_gives_its_column(seed):
    chance, values = np.random.default_rng(seed), np.zeros(1, int)
    for count in chance.integers(1, 7, 3):
        trips = np.arange(count)
        digit = chance.choice([trips, trips % 2, trips == count - 1, trips**3, 0 * trips])
        values = (values[:, None] + digit * chance.integers(-9, 9)).ravel()
    source = Source()
    text = summed(source.formula(values)).replace("@", "n").replace("/", "//")
    tables = {
        x: eval(f"[{y}]") for x, y in re.findall(r"(?s)(\w+)\[\] = {(.*?)}", "".join(source.texts))
    }
    assert [eval(text, tables | {"n": n}) for n in range(len(values))] == values.tolist()


def test_names_stay_in_comments(tmp_path):
    name = '*/ #error "x" ??/ é \\'
    builder = fc.WorkloadBuilder()
    builder.input(name, (4,))
    builder.op(f"Y[int] = {name!r}[int] + 1", name=f"{name} op\\")
    tile = [Buffer(name), Buffer("Y"), Compute(f"{name} op\\")]
    chip = dataclasses.replace(CHIP, name=name)
    mapping = fc.Mapping(builder.build(), chip, Kernel(Loop("int", 2, tile)))
    check(mapping, arrays_for(mapping), tmp_path)


def test_a_pick_outside_its_table_is_named():
    builder = fc.WorkloadBuilder()
    builder.input("ids", (3,), bits=32)
    builder.weight("T", (5, 2))
    builder.op("Y[m,n] = T[ids[m], n]")
    mapping = fc.Mapping(builder.build(), CHIP, Kernel([Buffer("ids"), Buffer("Y"), Compute("Y")]))
    own = fc.compile(mapping, weights={"T": np.arange(10.0).reshape(5, 2)})
    assert own({"ids": [4, -5, 1]})["Y"].tolist() == [[8, 9], [0, 1], [2, 3]]
    with pytest.raises(
        fp.FuseplanError, match="'Y' picks a number that is not among the 5 on an axis of 'T'"
    ):
        own({"ids": [0, 5, 0]})


def _long():
    tile = [Buffer("X"), Buffer("Y"), Compute("Y")]
    return fc.Mapping(written("Y[m] = -X[m]", X=(2**30,)), CHIP, Kernel(Loop("m", 1, tile)))


@pytest.mark.parametrize(
    ("mapping", "options", "message"),
    [
        (op_by_op(written("Y[m] = opaque(3, X[m])", X=(4,))), {}, "'Y' is only approximated"),
        (
            op_by_op(written("Y[m] = X[m] / 3", X=(4,)), dataclasses.replace(CHIP, float_bits=8)),
            {},
            "the activation 'Y' would be floats of 8 bits",
        ),
        (
            op_by_op(product(2, 2, 2), dataclasses.replace(CHIP, cores=1000)),
            {"weights": {"W": np.eye(2)}},
            "1,000 cores and 2,097,152,000 bytes",
        ),
        (op_by_op(product(2, 2, 2)), {}, "weights has no array for the weight 'W'"),
        (op_by_op(product(2, 2, 2)), {"weights": {"w": 1}}, "'w', which is no weight"),
        (op_by_op(product(2, 2, 2)), {"weights": [1]}, "must be a dict of arrays"),
        (
            op_by_op(written("Y[m] = -X[m]", X=(4,))),
            {"dtypes": {"X": "rational"}},
            "'X' is the string 'rational'",
        ),
        (op_by_op(written("Y[m] = -X[m]", X=(4,))), {"dtypes": {"X": "c8"}}, "numpy's real types"),
        (
            op_by_op(
                written("Y[m] = round(X[m] / 3)", X=(4,)), dataclasses.replace(CHIP, float_bits=8)
            ),
            {},
            "'Y' has 8 bits, but may hold numbers from -inf to inf; clip it",
        ),
        (_long(), {}, "kernel 0 has too many tiles"),
    ],
)
def test_what_cannot_be_compiled_is_refused_by_name(mapping, options, message):
    with pytest.raises(fp.FuseplanError, match=message):
        fc.compile(mapping, **options)


def test_a_compiler_that_is_missing_or_fails(monkeypatch):
    mapping = op_by_op(written("Y[m] = -X[m]", X=(4,)))
    monkeypatch.setenv("CFLAGS", "--no-such-flag")
    with pytest.raises(fc.CompileError, match=r"(?s)failed:.*no-such-flag"):
        fc.compile(mapping)
    monkeypatch.setenv("CFLAGS", "'-O0")
    with pytest.raises(fc.CompileError, match="CFLAGS cannot be split into words"):
        fc.compile(mapping)
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(fc.CompileError, match=r"no C compiler called 'no-such-cc'\. Install GCC"):
        fc.compile(mapping)


def test_the_cache_is_private_bounded_and_used(monkeypatch, tmp_path):
    mapping, folder = op_by_op(written("Y[m] = -X[m]", X=(4,))), tmp_path / "compiled"
    monkeypatch.setenv("FUSEPLAN_CACHE", str(tmp_path))
    monkeypatch.setenv("CFLAGS", "-O0")
    fc.compile(mapping)
    built = {path: path.stat().st_ino for path in folder.glob("*.o")}
    with open(old := folder / "old.so", "wb") as file:
        file.truncate(2**28)
    os.utime(old, (0, 0))
    next(x for x in folder.glob("*.so") if x != old).unlink()
    assert fc.compile(mapping)({"X": [1, 2, 3, 4]})["Y"].tolist() == [-1, -2, -3, -4]
    assert {path: path.stat().st_ino for path in folder.glob("*.o")} == built
    assert not old.exists()
    folder.chmod(0o777)
    with pytest.raises(fc.CompileError, match="is not private to you"):
        fc.compile(mapping)
    monkeypatch.setenv("FUSEPLAN_CACHE", __file__)
    with pytest.raises(fc.CompileError, match=r"cannot be made \(Not a directory\); name another"):
        fc.compile(mapping)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_call_can_call():
    own = fc.compile(op_by_op(written("Y[m] = -X[m]", X=(4,))))
    call = partial(own, {"X": np.ones(4)})
    call()
    child = multiprocessing.get_context("fork").Process(target=call, daemon=True)
    with compiled._LOCKS[own._run.library._handle]:
        child.start()
    child.join(20)
    assert child.exitcode == 0
