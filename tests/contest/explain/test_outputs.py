"""The page, DOT, the text report and the command."""

import json
import shutil
import subprocess
from html.parser import HTMLParser
from itertools import combinations
from xml.etree import ElementTree

import pytest

import fuseplan as fp
from contest.explain.schedules import chain, grouped, legal_cases, pointwise_graph, unfused
from fuseplan._report.contest.layout import Edge, layered
from support import fused_schedule, run_cli, save_json, two_matmuls

AWKWARD = ["</script><b>", "\"q\" 'r' &lt;", "end\\", "\\N{x}%s", "a\nb\x1b[0m", "名\ud800"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def values(self, attribute):
        return {attributes[attribute] for _, attributes in self.tags if attribute in attributes}


def named(names):
    graph = chain(len(names), op_names=names, op_layers=names, tensor_names=[*names, "y"])
    return graph, grouped([0, 1], *([op] for op in range(2, len(names))))


def test_the_page_fetches_nothing_and_its_links_lead_somewhere():
    for graph, schedule in legal_cases(40):
        page = Page(fp.explain(graph, schedule).to_html())
        assert not {"script", "link", "img"} & {name for name, _ in page.tags}
        assert page.values("href") | {"#tables"} == {f"#{id}" for id in page.values("id")}
        drawn = [
            a for name, a in page.tags if name == "g" and a.get("class") in ("matmul", "pointwise")
        ]
        assert len(drawn) == sum(len(action.operation_ids) for action in schedule)


def test_names_stay_text_on_the_page(tmp_path):
    fp.explain(*named(AWKWARD)).write_html(tmp_path / "page.html", title="</title><i>")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    tame = Page(fp.explain(*named(list("abcdef"))).to_html())
    assert [name for name, _ in page.tags] == [name for name, _ in tame.tags]
    assert {*AWKWARD[:4], "a\\nb\\x1b[0m", "</title><i>"} <= set(page.texts)


def test_names_stay_text_in_reports_and_traces():
    graph, schedule = named(AWKWARD)
    explanation = fp.explain(graph, schedule)
    texts = [
        explanation.to_text(subgraphs=range(len(schedule))),
        str(fp.why_not_fused(graph, schedule, AWKWARD[0], AWKWARD[4])),
        str(fp.compare(graph, schedule, unfused(graph))),
    ]
    for text in texts:
        assert AWKWARD[0] in text
        assert text.replace("\n", "").isprintable()
    names = [event["name"] for event in explanation.to_trace()["traceEvents"]]
    assert f"0: {AWKWARD[0]}, {AWKWARD[1]}" in names
    assert [life["name"] for life in explanation.plan()["tensors"]] == [*AWKWARD, "y"]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize("scheduled", [False, True])
def test_graphviz_shows_names_as_they_are(scheduled):
    graph, schedule = named(AWKWARD)
    source = fp.to_dot(graph, schedule if scheduled else None).encode()
    svg = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True).stdout
    texts = {text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")}
    assert {*AWKWARD[:4], "a\\nb\\x1b[0m"} <= texts


def test_dot_draws_a_recomputed_op_in_each_cluster():
    graph = pointwise_graph([[0], [1], [1, 2]], op_names=['a"\\', None, None])
    schedule = [fp.Action([0, 1], (128, 128, 1), [2]), *grouped([0, 2])]

    def edges(dot):
        return {line.partition("[")[0].strip() for line in dot.splitlines() if " -> " in line}

    assert edges(fp.to_dot(graph)) == {
        "t0 -> op0",
        "op0 -> op1",
        "op0 -> op2",
        "op1 -> op2",
        "op2 -> t3",
    }
    dot = fp.to_dot(graph, schedule)
    assert dot.count("subgraph cluster_") == dot.count(r'label="a\"\\"') == 2
    assert edges(dot) == {
        *("t0 -> s0_op0", "s0_op0 -> s0_op1", "s0_op1 -> s1_op2"),
        *("t0 -> s1_op0", "s1_op0 -> s1_op2", "s1_op2 -> t3"),
    }


def test_jupyter_gets_the_page_in_a_frame_of_its_own():
    [(name, frame)] = Page(fp.explain(*named(AWKWARD))._repr_html_()).tags
    assert (name, frame["sandbox"]) == ("iframe", "")
    assert AWKWARD[0] in Page(frame["srcdoc"]).texts


def test_boxes_do_not_overlap_and_edges_lead_right():
    edges = [Edge(a, b, 0, 0, a) for a, b in combinations(range(12), 2) if (a * 7 + b) % 5 == 0]
    columns = layered([(30, 10 + node) for node in range(12)], edges, gap=3, lane=2)
    places = {cell.node: at for at, column in enumerate(columns) for cell in column}
    assert all(places[edge.source] < places[edge.target] for edge in edges)
    for column in columns:
        assert all(a.top + a.height + 2.99 < b.top for a, b in combinations(column, 2))


@pytest.mark.parametrize("fused", [False, True], ids=["unfused", "fused"])
@pytest.mark.parametrize("shape", ["chain", "fan"])
def test_reports_of_large_graphs_stay_small(shape, fused):
    count = 2000
    inputs = [[op if shape == "chain" else min(op, 1)] for op in range(count)]
    graph = pointwise_graph(inputs, capacity=10**9, op_layers=[f"layer{op}" for op in range(count)])
    explanation = fp.explain(graph, grouped(range(count)) if fused else unfused(graph))
    assert len(explanation.to_html()) < 1_000_000
    assert str(explanation).count("\n") < 200


def test_chosen_subgraphs_are_the_ones_shown():
    explanation = fp.explain(chain(200), unfused(chain(200)))
    assert Page(explanation.to_html(subgraphs=[199, 180])).values("id") == {
        "tables",
        "subgraph-180",
        "subgraph-199",
    }
    assert "Subgraph 199:" in explanation.to_text(subgraphs=[199])
    with pytest.raises(fp.FuseplanError, match="there is no subgraph 200"):
        explanation.to_html(subgraphs=[200])


@pytest.fixture
def files(tmp_path):
    problem = save_json(tmp_path / "problem.json", two_matmuls(op_names=["up", "down"]))
    return problem, save_json(tmp_path / "fused.json", fused_schedule())


def test_the_command_prints_and_writes_everything(files, tmp_path):
    options = [
        part for key in ("html", "trace", "plan", "dot") for part in (f"--{key}", tmp_path / key)
    ]
    run = run_cli("explain", *files, *options)
    explanation = fp.explain(
        fp.Graph.from_json_file(files[0]), fp.Schedule.from_json_file(files[1])
    )
    assert (run.status, run.stdout) == (0, f"{explanation}\n")
    assert "Latency            6,915.2" in run.stdout
    assert json.loads((tmp_path / "trace").read_text()) == explanation.to_trace()
    assert json.loads((tmp_path / "plan").read_text()) == explanation.plan()
    assert (tmp_path / "html").read_text() == explanation.to_html(title="problem.json")
    assert (tmp_path / "dot").read_text() == fp.to_dot(explanation.graph, explanation.schedule)


def test_the_command_answers_questions(files, tmp_path):
    graph = fp.Graph.from_json_file(files[0])
    apart = save_json(tmp_path / "apart.json", unfused(graph, (128, 128, 32)).to_json(graph))
    arguments = "explain", files[0], apart, "--why-not", "up", "1", "--compare", files[1]
    text = run_cli(*arguments, "--subgraphs", "all").stdout
    assert all(part in text for part in ("Subgraph 1:", "and it is faster", "grouping"))
    data = run_cli(*arguments, "--json").json
    assert [subgraph["bound"] for subgraph in data["subgraphs"]] == ["memory", "memory"]
    assert data["why_not"]["reason"] == "faster"
    assert data["comparison"]["latencies"] == pytest.approx([data["total_latency"], 6915.2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--subgraphs", "0-99999999999"], "there is no subgraph 1"),
        (["--subgraphs", "3-1"], "not an index or a range"),
        (["--why-not", "up", "sideways"], "no op is named 'sideways'"),
        (["--compare", "problem.json"], "are the two swapped"),
        (["--trace", "missing/trace.json"], "does not exist"),
        (["--trace", "fused.json"], "--trace and SCHEDULE are the same file"),
        (["--dot", "page.html"], "--dot and --html are the same file"),
    ],
)
def test_wrong_usage_writes_nothing(files, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    run = run_cli("explain", *files, "--html", "page.html", *options)
    assert (run.status, run.stdout) == (2, "")
    assert message in run.stderr
    assert sorted(tmp_path.iterdir()) == sorted(files)


def test_an_illegal_schedule_exits_with_1(files):
    save_json(files[1], fused_schedule(granularities=[[128, 128, 128]]))
    run = run_cli("explain", *files, "--json")
    assert (run.status, run.json["error"]["code"]) == (1, "out_of_memory")
