import pytest

import fuseplan as fp
from fuseplan._studies.calibrate.layers import layer
from fuseplan._studies.calibrate.measurements import read_measurements

HEADER = "op,M,K,N,latency_us\n"
CLEAN = HEADER + "gemm,8,1024,16,1234.5\nffn_gated,2,4,6,7\n"
EXPECTED = [(layer("gemm", 8, 1024, 16), 1234.5), (layer("ffn_gated", 2, 4, 6), 7)]


@pytest.fixture
def read(tmp_path):
    def read(text, decimal=None, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return [(x.workload, x.latency_us) for x in read_measurements(tmp_path / "t.csv", decimal)]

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
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_spreadsheets_save_it(read, text, encoding):
    assert read(text, encoding=encoding) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("gemm,1,2,3,4\n", "no header"),
        ("op,M,K,N,latency\n", "no latency with its unit"),
        ("op,M,K,N,latency_ns,latency_us\n", "both latency_ns and latency_us"),
        ("op,M,m,N,latency_ns\n", "two columns m"),
        (HEADER + "gemm,1,2,3,1,234\n", "line 2 has more cells"),
        (HEADER + 'gemm,1,2,3,"4\ngemm,1,2,3,4\n', "line 2: not valid CSV"),
        (HEADER + "\ngemm,1,2,3\n", "line 3: it has no latency_us"),
        (HEADER + "gemm,1,2,3,nan\n", "line 2: latency_us is 'nan'"),
        (HEADER + "gemm,1,2,3,-4\n", "line 2: latency_us is -4"),
        (HEADER + "gemm,1,2.5,3,4\n", "line 2: K is 2.5"),
        (HEADER + "gemm,0,2,3,4\n", "line 2: M is 0"),
        (HEADER + "conv,1,2,3,4\n", "line 2: op is 'conv'; it must be gemm"),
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
