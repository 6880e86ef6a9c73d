from collections import Counter
from dataclasses import replace

import pytest

import fuseplan as fp
import fuseplan.chip as fc
from fuseplan._core.stopping import stop_rules
from fuseplan._studies.calibrate.kinds import layer
from fuseplan._studies.calibrate.measurements import read_measurements
from support import shared

CHIP = fc.Chip.load("server")
HEADER = "op,M,K,N,latency_us\n"
CLEAN = HEADER + "gemm,8,1024,16,1234.5\nffn_gated,2,4,6,7\n"
EXPECTED = [(layer("gemm", 8, 1024, 16), 1234.5), (layer("ffn_gated", 2, 4, 6), 7)]


@pytest.fixture
def read(tmp_path):
    def read(text, decimal=None, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        rows = read_measurements(tmp_path / "t.csv", CHIP, decimal)
        return [(row.parts[0].workload, row.latency_us) for row in rows]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "Timings, May\nmodel,rev B\n,,,,\n" + CLEAN + "\n# the end\n" + HEADER,
        'op,M,K,N,latency_us\ngemm,8,"1,024",16,"1,234.50"\nffn_gated,2.0,4,6,7E+00',
        "op;M;K;N;latency_us\ngemm;8;1.024;16;1.234,5\nffn_gated;2;4;6;7",
        "op;M;K;N;latency_us\ngemm;8;1\u202f024;16;1\xa0234,5\nffn_gated;2;4;6;7",
        ',Latency (µs),note,n,k,m,Op\n0,1234.5,"a\nb",16,1024,8,GEMM\n1,7,,6,4,2,FFN gated',
        'op,M,K,N,latency_ns\ngemm,8,1024,16,"1,234,500"\nffn_gated,2,4,6,"7,000"',
        "op,M,K,N,Time\ngemm,8,1024,16,1234.5 µs\nffn_gated,2,4,6,7000ns",
        "op,M,K,N,time,Duration [usec]\ngemm,8,1024,16,9:30,1234.5\nffn_gated,2,4,6,9:31,7",
        HEADER + "gemm,8,1024,16,1234500 ns\n#gemm,1,2,3,4\nffn_gated,2,4,6,7",
        "# " + CLEAN,
        CLEAN.replace("gemm", "gemm\0"),
        "op,M,K,N,latency_ns,runs,note\ngemm,8,1024,16,1234500,9,cold\nffn_gated,2,4,6,7000,9",
        "run," + HEADER + "#1,gemm,8,1024,16,1234.5\n# warm\n#2,ffn_gated,2,4,6,7",
        "#," + HEADER + "1,gemm,8,1024,16,1234.5\n# 2,gemm,1,2,3,4\n3,ffn_gated,2,4,6,7",
        "M,K,N,latency_us,name\n8,1024,16,1234.5,first\n2,4,6,7,ffn_gated",
        "batch,dtype,gpu," + HEADER + "1,bf16,a,gemm,8,1024,16,1234.5\n,half,a,ffn_gated,2,4,6,7",
        "op,M,K,N,latency_us,watts\ngemm,8,1024,16,1234.5,300\nffn_gated,2,4,6,7,250",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_as_spreadsheets_save_it(read, text, encoding):
    text = text.replace("\u202f", " ") if encoding == "cp1252" else text
    assert read(text, encoding=encoding) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("gemm,1,2,3,4\n", "no header"),
        ("op,M,K,N,latency_cycles\n", "no latency with its unit"),
        ("op,M,K,N,latency_\ufffds\n", "no latency with its unit"),
        ("op,M,K,N,latency\ngemm,1,2,3,4\n", "line 2: the latency has no unit"),
        (HEADER + "gemm,1,2,3,4 cycles\n", "must be a number"),
        (HEADER + "gemm,1,2 ms,3,4\n", "K is '2 ms'"),
        (HEADER + ",1,2,3,4\n", "op is ''"),
        ("op,M,K,N,latency_us,host\ngemm,1,2,3,2,9\n", "line 2: 2,9 may be one number"),
        ("op,M,K,N,latency_us,tag\ngemm,1,2,512,64,9.5\n", "2,512 may be one number"),
        ("op,M,K,N,latency_us,runs\ngemm,1,2,3,4\ngemm,1,2,3,95,500\n", "line 3: 95,500 may"),
        ("op,M,K,N,latency_us,runs\ngemm,1,1,024,64,9.5\n", "N is 024"),
        ("run," + HEADER + "#1,gemm,1,2,3,4\n2,gemm,1,2,3,4\n", "line 2 starts with '#1'"),
        ("Batch size," + HEADER + "16,gemm,1,2,3,4\n", "batch_size is '16', which gemm would"),
        ("heads," + HEADER + "8,gemm,1,2,3,4\n", "heads is '8'"),
        ("dims," + HEADER + "batch=2,gemm,1,2,3,4\n", "dims is 'batch=2'"),
        ("dtype," + HEADER + "int8,gemm,1,2,3,4\n", "float_bits is 16"),
        ("quant," + HEADER + "w4a16,gemm,1,2,3,4\n", "float_bits is 16"),
        ("sparsity," + HEADER + "2:4,gemm,1,2,3,4\n", "sparsity is '2:4'"),
        ("gpu," + HEADER + "a,gemm,1,2,3,4\nb,gemm,1,2,3,4\n", "a fit is of one chip"),
        ("type,M,K,N,latency_us\npool,1,2,3,4\n", "op is 'pool'"),
        ("op,M,K,N,latency_ns,latency_us\n", "both latency_ns and latency_us"),
        ("op,M,m,N,latency_ns\n", "two columns m"),
        (HEADER + "gemm,1,2,3,1,234\n", "line 2 has more cells"),
        (HEADER + 'gemm,1,2,3,"4\ngemm,1,2,3,4\n', "line 2: not valid CSV"),
        (HEADER + "\ngemm,1,2,3\n", "line 3: it has no latency_us"),
        (HEADER + "gemm,1,2,3,nan\n", "line 2: latency_us is 'nan'"),
        (HEADER + "gemm,1,2,3,-4\n", "line 2: latency_us is -4"),
        (HEADER + "gemm,1,2.5,3,4\n", "line 2: K is 2.5"),
        (HEADER + "gemm,0,2,3,4\n", "line 2: M is 0"),
        (HEADER + "pool,1,2,3,4\n", "line 2: op is 'pool'; it must be gemm"),
        (HEADER + "gone.onnx,,,,4\n", "line 2: there is no file"),
        (HEADER + 'gemm,1,2,3,4.5\ngemm,1,2,3,"4,5"\n', "written in two ways"),
        (HEADER + 'gemm,1,2,3,"2,044"\n', "line 2 is '2,044', which could be 2044 or 2.044"),
        ("op;M;K;N;latency_us\ngemm;1;2;3;2.044\n", "could be 2.044 or 2044"),
        ("model,dims,latency_us\nm.onnx,a=1 b,4\n", "like batch=1"),
        pytest.param(HEADER + "gemm,1,2,3,4\n" * 10_001, "limit is 10,000", id="long"),
    ],
)
def test_the_message_names_the_cause(read, text, message):
    with pytest.raises(fp.FuseplanError, match=f"t.csv: .*{message}"):
        read(text)


def test_the_decimal_mark_can_be_named(read):
    text = HEADER + 'gemm,1,2,3,"2,044"\n'
    assert [read(text, mark)[0][1] for mark in ".,"] == [2044, 2.044]
    assert read(HEADER + "gemm,1,2,3,2.044\n")[0][1] == 2.044


def test_the_layers_do_their_arithmetic():
    assert [layer(x, 2, 3, 5).macs for x in ("gemm", "ffn_erf", "ffn_gated")] == [30, 60, 90]


@pytest.mark.parametrize("column", ["op", "model"])
def test_rows_name_files_beside_the_sheet(read, tmp_path, column):
    import onnx.parser

    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[rows, 4] x, float[4, columns] w) => (float[rows, columns] y)
        { y = MatMul(x, w) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    layer("gemm", 1, 2, 3).save(tmp_path / "w.json")
    found = read(f"{column},dims,latency_ms\nm.onnx,rows=5 columns=3,2\nw.json,,0.5\n")
    assert [(workload.macs, us) for workload, us in found] == [(60, 2000), (6, 500)]
    rows = f"{column},dims,batch,latency_ms\nm.onnx,rows=5 columns=3,5,2\n"
    assert len(read(rows)) == 1
    with pytest.raises(fp.FuseplanError, match=r"batch is '4', .* put it into dims"):
        read(rows + "w.json,,4,1\n")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cp1252", None),
        ("no_op_column", None),
        ("decimal_comma_spill", "2,9 may be one number"),
        ("size_spill", "1,024 may be one number"),
        ("thousands_spill", "95,500 may be one number"),
        ("hash_ids", "'#1', which may be a label"),
        ("batch_ignored", "batch is '16'"),
    ],
)
def test_files_that_were_once_misread(name, message):
    path = shared("faults", "commands", f"csv_{name}.csv")
    if message is None:
        (row,) = read_measurements(path, CHIP)
        assert (row.parts[0].workload, row.latency_us) == (layer("gemm", 128, 1024, 4096), 95.5)
    else:
        with pytest.raises(fp.FuseplanError, match=message):
            read_measurements(path, CHIP)


ATTENTION = "op,batch,heads,kv_heads,queries,keys,head_dim,causal,latency_us\n"
CONV = "op,in_channels,height,width,out_channels,filter_height,filter_width"
LAYER = "tokens,width,heads,kv_heads,head_dim,hidden,latency_us\n"


@pytest.fixture
def one_row(tmp_path):
    def one_row(text, chip=CHIP):
        (tmp_path / "t.csv").write_text(text)
        (row,) = read_measurements(tmp_path / "t.csv", chip)
        return row

    return one_row


@pytest.mark.parametrize(
    ("text", "macs"),
    [
        (ATTENTION + "attention,2,6,3,5,7,4,0,1", [2 * 2 * 6 * 5 * 7 * 4]),
        (ATTENTION.partition(",")[2] + "2,6,3,5,7,4,FALSE,1", [2 * 2 * 6 * 5 * 7 * 4]),
        # Of 5 x 5 scores, the mask leaves 15.
        (ATTENTION + "prefill,2,6,3,5,5,4,1,1", [0, 2 * 2 * 6 * 15 * 4]),
        (ATTENTION + "decode,,6,3,1,7,4,,1", [0, 2 * 6 * 7 * 4]),
        (f"{CONV},latency_us\nconv,3,8,9,4,3,2,1", [3 * 4 * 6 * 8 * 3 * 2]),
        (f"{CONV},pad_height,stride,batch,time_us\nconv,3,8,9,4,3,2,1,2,5,1", [5 * 12 * 4 * 4 * 6]),
        (LAYER + "2,8,4,1,3,5,1", [0, 2 * 8 * 18, 0, 2 * 12 * 8, 0, 2 * 8 * 10, 0, 2 * 5 * 8, 0]),
        (
            "op,queries,keys" + LAYER[6:] + "decode,1,9,8,4,1,3,5,1",
            [8 * 18 + 2 * 4 * 9 * 3 + 12 * 8 + 3 * 8 * 5],
        ),
        ("op,M,K,N,tokens,width,latency_us\ngemm,2,3,4,many,2.5,1", [24]),
    ],
)
def test_each_kind_does_its_arithmetic(one_row, text, macs):
    assert [part.needed_macs for part in one_row(text).parts] == pytest.approx(macs)


def test_a_gemm_may_be_in_block_floats_and_passes_with_only_its_weights_moving(one_row):
    header = "m,k,n,dtype,passes,activations_in,latency_us\n"
    for cells, passes, moved in ("bf16,4,dram", 4, 3 * 2), ("bfp8,1,cores", 1, 1 + 2 / 8):
        (part,) = one_row(f"{header}64,64,64,{cells},1").parts
        assert part.passes == passes
        assert fc.lower_bound(part.workload, CHIP, "traffic") == moved * 64 * 64


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ATTENTION + "attention,1,6,4,5,5,4,0,1", "line 2: kv_heads is 4, which does not divide"),
        (ATTENTION + "prefill,1,6,3,5,4,4,1,1", "line 2: keys is 4, but it must count"),
        (ATTENTION + "prefill,1,6,3,5,5,4,2,1", "line 2: causal is 2"),
        (ATTENTION + "decode,1,6,3,1,,4,0,1", "line 2: it has no keys"),
        ("dtype," + ATTENTION + "fp8,decode,1,6,3,1,9,4,0,1", "float_bits is 16"),
        ("window," + ATTENTION + "4,decode,1,6,3,1,9,4,0,1", "window is '4'"),
        (f"{CONV},groups,latency_us\nconv,4,8,9,4,3,2,2,1", "groups is '2'"),
        (f"{CONV},dilation,latency_us\nconv,4,8,9,4,3,2,2,1", "dilation is '2'"),
        (f"{CONV},padding,latency_us\nconv,4,8,9,4,3,2,1,1", "padding is '1'"),
        (f"{CONV},latency_us\nconv,3,2,9,4,3,2,1", "line 2: .*a window spans 3"),
        ("activations_in," + HEADER + "l1,gemm,1,2,3,4", "must be dram or cores"),
        ("chip," + HEADER + "server,gemm,1,2,3,4\nb,gemm,1,2,3,4\n,gemm,1,2,3,4", "4 has no chip"),
    ],
)
def test_what_a_kind_cannot_price_is_refused(one_row, text, message):
    with pytest.raises(fp.FuseplanError, match=message):
        one_row(text)


def test_of_several_chips_the_given_ones_rows_are_read(one_row):
    text = "gpu," + HEADER + "A10,gemm,1,2,3,4\nA100,gemm,1,2,3,5\nH100,gemm,1,2,3,6"
    for name, us in ("a100", 5), ("NVIDIA A10 (fitted)", 4):
        assert one_row(text, replace(CHIP, name=name)).latency_us == us
    with pytest.raises(fp.FuseplanError, match="give the chip one of those as its name"):
        one_row(text, replace(CHIP, name="a100 or h100"))


def test_a_file_may_name_its_chips_more_fully(one_row):
    names = "NVIDIA H100 SXM", "RTX 4090", "a100_pcie", "a100_sxm"
    text = "gpu," + HEADER + "".join(f"{x},gemm,1,2,3,{at}\n" for at, x in enumerate(names, 1))
    for name, us in ("h100", 1), ("rtx4090", 2), ("A100-SXM", 4):
        assert one_row(text, replace(CHIP, name=name)).latency_us == us
    with pytest.raises(fp.FuseplanError, match="RTX 4090, a100_pcie, a100_sxm"):
        one_row(text, replace(CHIP, name="a100"))


def test_a_layers_gemms_have_a_librarys_tiles_where_those_fit(one_row):
    gemm = one_row(LAYER + "400,1024,8,8,128,1376,1").parts[1]
    gpu, rules = fc.Chip.load("h100"), stop_rules(0, None, 1000, 0, 1)

    def tiles(chip):
        (kernel,) = gemm.mapped(chip, rules).kernels
        extents = gemm.workload.ops[0].ranks
        return {x.tile % 64 for x in kernel.loops if x.rank != "k" and x.tile < extents[x.rank]}

    assert tiles(gpu) == {0}
    assert tiles(replace(gpu, scratchpad_bytes=1024)) - {0}


def test_a_row_may_name_a_mapping(one_row, tmp_path):
    mapping = fc.solve(layer("ffn_erf", 8, 8, 8), CHIP, iterations=10).mapping
    mapping.save(tmp_path / "m.json")
    assert one_row("op,latency_us\nm.json,4").parts[0].mapping == mapping


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("a100-llm-attention", {"prefill": 300, "decode": 300}),
        ("llama-layers", {"layer_kernels": 200}),
        ("tpu-v6e-layers", {"prefill": 30, "decode": 30}),
        ("v100-conv", {"conv": 94}),
        ("wormhole-gemm", {"gemm": 60}),
    ],
)
def test_published_measurements_read_as_they_are(name, ops):
    rows = read_measurements(shared("measured", f"{name}.csv"), fc.Chip.load("a100"))
    assert Counter(row.op for row in rows) == ops
