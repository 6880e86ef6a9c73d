"""The loop nest, the plan for code generators, and the advice on working in place."""

import json

import pytest

import fuseplan as fp
from contest.explain.schedules import chain, grouped, legal_cases, pointwise_graph, unfused
from fuseplan.reference._schedule import legal_subgraphs
from fuseplan.reference._steps import job_inputs, needs_of_steps, tile_slice
from support import two_matmuls


def nest_of(graph, action):
    """Without its comments."""
    nest = fp.explain(graph, [action]).subgraphs[0].loop_nest()
    return [line.partition("#")[0].rstrip() for line in nest.splitlines()]


def matmul_and_bias():
    shapes = {"widths": [64, 384, 384, 384, 384], "heights": [256, 64, 1, 256, 256]}
    names = {"tensor_names": ["x", "w", "b", "xw", "y"], "op_types": ["MatMul", "Pointwise"]}
    return fp.Graph.from_json(two_matmuls(**shapes, **names))


def test_a_slice_that_survives_the_inner_loop_is_loaded_outside_it():
    assert nest_of(matmul_and_bias(), fp.Action([0, 1], (128, 128, 64))) == [
        "for i in range(2):",
        "    load x[i, :]",
        "    for j in range(3):",
        "        load w[:, j]",
        "        load b[:, j]",
        "        xw[i, j] = x[i, :] @ w[:, j]",
        "        y[i, j] = f(xw[i, j], b[:, j])",
        "        store y[i, j]",
    ]
    assert nest_of(matmul_and_bias(), fp.Action([0, 1], (128, 128, 64), (), "column_snake"))[
        :5
    ] == [
        "for j in range(3):",
        "    load w[:, j]",
        "    load b[:, j]",
        "    for i in back_and_forth(2):",
        "        load x[i, :]",
    ]


def test_an_epilogue_follows_the_loop_over_k():
    assert nest_of(
        matmul_and_bias(), fp.Action([0, 1], (128, 128, 16), (), [5, 0, 1, 2, 3, 4])
    ) == [
        "for i, j in the 6 listed tiles:",
        "    for s in range(4):",
        "        load x[i, s]",
        "        load w[s, j]",
        "        xw[i, j] += x[i, s] @ w[s, j]",
        "    load b[:, j]",
        "    y[i, j] = f(xw[i, j], b[:, j])",
        "    store y[i, j]",
    ]


def test_a_smaller_sink_is_guarded():
    graph = fp.Graph.from_json(
        two_matmuls(
            widths=[128, 256, 384, 256, 384], inputs=[[0, 1], [0, 2]], fast_memory_capacity=10**6
        )
    )
    nest = nest_of(graph, fp.Action([0, 1], (128, 128, 128)))
    assert nest[:2] == ["load T0[:, :]", "for j in range(3):"]
    assert {"    if j < 2: store T3[:, j]", "    store T4[:, j]"} <= set(nest)


def run_kernel(graph, kernel, tiles):
    """Follows the statements as generated code would, and returns the slices that it stores.

    A buffer holds one slice at a time, and every job and store must find the ones that it needs.
    """
    (w, h, k), buffers, stored = kernel["config"], {}, []
    ops = {op["op"]: op for op in kernel["ops"]}
    whole = {read["tensor"] for read in kernel["reads"] if read["resident"]}

    def shape(id):
        return graph.get_tensor(id).height, graph.get_tensor(id).width

    def key(id, parts):
        runs = {"row": h, "col": w, "k": k, "all": 0}
        return id, *("all" if runs[p] >= n else p for p, n in zip(parts, shape(id), strict=True))

    def run(levels, **at):
        for statement in kernel["statements"]:
            limits = dict(zip(("row", "col", "k"), statement["limits"], strict=True))
            if statement["level"] in levels and all(at[loop] < limits[loop] for loop in at):
                execute(statement, at)

    def execute(statement, at):
        parts, needed, made = statement["parts"], [], []
        if statement["kind"] == "load":
            made = [statement["tensor"]]
            whole.update(made if parts == ["all", "all"] else [])
        elif statement["kind"] == "store":
            needed = [(statement["tensor"], parts)]
            stored.append((statement["tensor"], at["row"], at["col"]))
        elif (op := ops[statement["op"]])["type"] == "MatMul":
            depth = "k" if "k" in statement["loops"] and "k" not in parts else "all"
            made, needed = (
                op["outputs"],
                zip(op["inputs"], [(parts[0], depth), (depth, parts[1])], strict=True),
            )
        else:
            made = op["outputs"]
            for id in op["inputs"]:
                alike = [a == b for a, b in zip(shape(id), shape(made[0]), strict=True)]
                needed.append(
                    (id, [p if same else "all" for p, same in zip(parts, alike, strict=True)])
                )
        for id, wanted in needed:
            if id not in whole:
                assert buffers[key(id, wanted)] == [at.get(p) for p in key(id, wanted)[1:]]
        buffers.update((key(id, parts), [at.get(p) for p in parts]) for id in made)

    run({"subgraph"})
    outer, line = ("col" if kernel["order"] == "column_snake" else "row"), None
    for row, col in tiles:
        at = {"row": row, "col": col}
        if at[outer] != line:
            run({"line"}, **{outer: (line := at[outer])})
        run({"tile"}, **at)
        for step in range(kernel["steps_per_tile"]):
            run({"step"}, **at, k=step)
        run({"epilogue"}, **at)
    return stored


def test_code_made_from_the_plan_has_every_slice_when_it_needs_it():
    for graph, schedule in legal_cases(500):
        kernels = fp.explain(graph, schedule).plan()["subgraphs"]
        for kernel, sub in zip(kernels, legal_subgraphs(graph, schedule), strict=True):
            expected = [
                (t, *tile) for tile in sub.tiles() for t in sub.live_sinks(tile) if t in sub.stored
            ]
            assert sorted(run_kernel(graph, kernel, sub.tiles())) == sorted(expected)


def test_a_job_that_is_held_over_stays_after_its_inputs():
    """Op 1 is a tile op for T4, in the last step, and makes T3 as an operand for op 2."""
    graph = fp.Graph.from_json(
        two_matmuls(
            widths=[1, 3, 1, 1, 1, 3, 3],
            heights=[3, 3, 3, 3, 3, 1, 3],
            inputs=[[1, 0], [2], [3, 5]],
            outputs=[[2], [3, 4], [6]],
            base_costs=[1, 1, 1],
            op_types=["MatMul", "Pointwise", "MatMul"],
        )
    )
    [kernel] = fp.explain(graph, grouped([0, 1, 2], config=(1, 3, 1))).plan()["subgraphs"]
    assert run_kernel(graph, kernel, [(0, 0), (0, 1), (0, 2)]) == [
        (4, 0, 0),
        (6, 0, 0),
        (6, 0, 1),
        (6, 0, 2),
    ]


def test_the_plan_is_plain_data_with_lifetimes():
    graph = pointwise_graph([[0], [1], [2], [3, 0]])
    schedule = [fp.Action([1, 0], (128, 128, 1), [2]), *grouped([2], [3])]
    plan = fp.explain(graph, schedule).plan()
    assert json.loads(json.dumps(plan)) == plan
    first, second, _ = plan["subgraphs"]
    assert [op["op"] for op in first["ops"]] == [0, 1]
    assert first["ephemerals"] == [{"tensor": 1, "retained": False}]
    assert first["writes"] == [{"tensor": 2, "retained": True}]
    assert second["reads"] == [{"tensor": 2, "resident": True, "in_place": True}]
    keys = "first", "last", "produced_in", "stored_in", "retained_in", "read_in"
    assert [[life[key] for key in keys] for life in plan["tensors"]] == [
        [0, 2, [], [], [], [0, 2]],
        [0, 0, [0], [], [], []],
        [0, 1, [0], [], [0], [1]],
        [1, 2, [1], [1], [], [2]],
        [2, 2, [2], [2], [], []],
    ]


def in_place(graph, schedule):
    return [
        [t.id for t in sub.tensors if t.in_place] for sub in fp.explain(graph, schedule).subgraphs
    ]


def test_in_place_needs_a_last_use_of_something_that_the_graph_made():
    assert in_place(chain(2), unfused(chain(2))) == [[], [1]]
    graph = pointwise_graph([[0], [1], [1, 2]])
    assert in_place(graph, unfused(graph)) == [[], [], [1, 2]]


@pytest.mark.parametrize(
    ("second", "third"),
    [("MatMul", "Pointwise"), ("Pointwise", "MatMul")],
    ids=["operand", "prologue"],
)
def test_what_a_matmul_reads_is_never_overwritten(second, third):
    graph = pointwise_graph([[0], [1, 0], [2, 0]], op_types=["Pointwise", second, third])
    assert in_place(graph, grouped([0], [1, 2], config=(128, 128, 128))) == [[], []]


def test_in_place_inputs_are_read_only_as_each_tiles_own_slice():
    marked = 0
    for graph, schedule in legal_cases(500):
        subs = legal_subgraphs(graph, schedule)
        for at, (sub, ids) in enumerate(zip(subs, in_place(graph, schedule), strict=True)):
            for id in ids:
                marked += 1
                assert id in sub.boundary_inputs - graph.graph_input_tensor_ids
                assert all(id not in later.boundary_inputs for later in subs[at + 1 :])
                assert sub.shape(id) in map(sub.shape, sub.sinks)
                for tile in sub.tiles():
                    jobs = set().union(*(jobs for jobs, _ in needs_of_steps(sub, tile)))
                    tile_ops = sub.tile_ops(tile)
                    for job in jobs:
                        for piece in job_inputs(sub, job):
                            if piece[0] == id:
                                assert piece == tile_slice(sub, id, tile)
                                assert sub.ops[job[0]] in tile_ops
                                assert job[0] not in sub.depth
    assert marked > 30
