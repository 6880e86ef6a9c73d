import random
import signal
from dataclasses import replace

import pytest

import fuseplan as fp
from fuseplan._core.dice import Dice
from fuseplan.testing._graphs import random_graph
from support import contest_problem, two_matmuls

both_lists = pytest.mark.parametrize("wide", [False, True])


def pointwise_graph(shapes, ops, capacity, costs=None):
    """`shapes` are (height, width), and `ops` are (inputs, outputs)."""
    tensors = [fp.Tensor(id, width, height) for id, (height, width) in enumerate(shapes)]
    operations = [
        fp.Operation(id, "Pointwise", *op, costs[id] if costs else 10) for id, op in enumerate(ops)
    ]
    return fp.Graph(tensors, operations, fp.HardwareSpec(capacity, 1, (8, 8)))


def fork(capacity=1000, costs=None):
    """Ops 1 and 2 both read the output of op 0."""
    return pointwise_graph([(8, 8)] * 4, [([0], [1]), ([1], [2]), ([1], [3])], capacity, costs)


def needs_fusion(capacity=200):
    """Op 2 reshapes T3, which is too large to hold but can be made from a row and a column."""
    shapes = [(32, 1), (1, 32), (32, 32), (32, 32), (4, 4), (4, 4), (32, 32)]
    ops = [([0, 1], [2]), ([2], [3]), ([3], [4]), ([4], [5]), ([2], [6])]
    return pointwise_graph(shapes, ops, capacity)


def choices(builder, **options):
    return {(c.operation_ids, c.tensors_to_retain) for c in builder.candidates(**options)}


def all_ends(builder, **options):
    """Follows every path of candidates, and returns how many there are."""
    candidates = builder.candidates(**options)
    assert bool(candidates) != builder.done
    if builder.done:
        report = fp.evaluate(builder.graph, builder.schedule)
        assert report.total_latency == builder.total_latency
        return 1
    ends = 0
    for candidate in candidates:
        builder.apply(candidate)
        ends += all_ends(builder, **options)
        builder.undo()
    return ends


def test_fusion_and_retention_are_offered():
    builder = fp.ScheduleBuilder(fp.Graph.from_json(two_matmuls()))
    assert choices(builder) == {((0,), ()), ((0,), (3,)), ((0, 1), ())}
    assert choices(builder, max_ops=1) == {((0,), ()), ((0,), (3,))}
    assert choices(builder, limit=1) == {((0,), ())}


def test_siblings_are_fused_and_ephemerals_retained():
    builder = fp.ScheduleBuilder(fork())
    assert {((0, 1), ()), ((0, 1), (1,)), ((0, 1, 2), ())} <= choices(builder)
    builder.apply(fp.Action([0], (8, 8, 1)))
    assert choices(builder) == {((1,), ()), ((2,), ()), ((1, 2), ())}


def test_a_lost_tensor_is_recomputed_by_its_reader():
    builder = fp.ScheduleBuilder(fork())
    builder.apply(fp.Action([0, 1], (8, 8, 1)))
    assert (builder.ready_ops, choices(builder)) == ([], {((0, 2), ())})


def test_a_lost_tensor_is_stored_again_if_its_reader_cannot_fuse():
    # A Pointwise cannot feed a MatMul that is deeper than the native size.
    problem = two_matmuls(
        inputs=[[0], [1], [1, 3]],
        outputs=[[1], [2], [4]],
        op_types=["Pointwise", "Pointwise", "MatMul"],
        base_costs=[1, 1, 1],
        native_granularity=[32, 32],
        fast_memory_capacity=5000,
    )
    builder = fp.ScheduleBuilder(fp.Graph.from_json(problem))
    assert choices(builder) == {((0,), ())}
    builder.apply(fp.Action([0, 1], (32, 32, 1)))
    assert choices(builder) == {((0,), ())}
    assert all_ends(builder) == 1


def test_a_tensor_with_many_readers_is_not_lost():
    ops = [([0], [1]), *(([1], [op + 2]) for op in range(100))]
    builder = fp.ScheduleBuilder(pointwise_graph([(8, 8)] * 102, ops, 1000))
    assert choices(builder) == {((0,), ())}
    builder.apply(fp.Action([0, 1], (8, 8, 1)))
    assert choices(builder) == {((0,), ())}


def test_retention_that_leaves_no_room_is_legal_but_not_offered():
    shapes = [(8, 8), (8, 8), (4, 4), (8, 8)]
    graph = pointwise_graph(shapes, [([0], [1]), ([1, 2], [3])], capacity=70)
    builder = fp.ScheduleBuilder(graph)
    assert choices(builder) == {((0,), ()), ((0, 1), ())}
    builder.apply(fp.Action([0], (1, 1, 1), [1]))
    # Op 0 still fits, so running it again to store T1 is a way out.
    assert choices(builder) == {((0,), ())}
    assert all_ends(builder) == 1

    tighter = graph.with_hardware(replace(graph.hardware, fast_memory_capacity=65))
    builder = fp.ScheduleBuilder(tighter)
    builder.apply(fp.Action([0], (1, 1, 1), [1]))
    assert (builder.candidates(), builder.done) == ([], False)


@pytest.mark.parametrize("options", [{}, {"max_ops": 1, "limit": 1}, {"wide": True}])
def test_an_op_that_fits_only_when_fused(options):
    graph = needs_fusion()
    assert graph.subgraph([2]).best() is graph.subgraph([1, 2]).best() is None
    assert all_ends(fp.ScheduleBuilder(graph), **options) >= 1


@pytest.mark.parametrize("options", [{}, {"max_ops": 1, "limit": 1}, {"wide": True}])
@pytest.mark.parametrize(
    "ops",
    [
        [([0], [1, 2, 3]), ([1, 2], [4]), ([3], [5])],
        [([0], [1, 2, 3]), ([3], [5]), ([1, 2], [4])],
        [([0], [1, 2, 3]), ([1, 2], [4])],
    ],
)
def test_an_op_that_fits_only_with_its_readers(ops, options):
    graph = pointwise_graph([(4, 4)] * 6, ops, capacity=3)
    assert graph.subgraph([0]).best() is None
    assert all_ends(fp.ScheduleBuilder(graph), **options) >= 1


def test_a_graph_with_no_schedule_has_no_candidates():
    builder = fp.ScheduleBuilder(needs_fusion(capacity=60))
    builder.peek(fp.Action([0], (1, 1, 1)))
    assert (builder.candidates(), builder.done) == ([], False)


@both_lists
@pytest.mark.parametrize("seed", range(6))
def test_every_path_finishes_on_small_tight_graphs(seed, wide):
    rng, finished = random.Random(seed), 0
    for _ in range(60):
        graph = random_graph(Dice(rng.randint), 5, 6)
        graph = graph.with_hardware(
            replace(graph.hardware, fast_memory_capacity=rng.randint(3, 60))
        )
        builder = fp.ScheduleBuilder(graph)
        if builder.candidates():
            breadth = {"max_ops": rng.randint(1, 4), "limit": rng.randint(1, 8)}
            finished += all_ends(builder, wide=wide, **breadth)
        else:
            assert any(graph.subgraph([op]).best() is None for op in range(graph.op_count))
    assert finished > 100


def walk_checking_candidates(graph, seed, wide):
    builder, rng = fp.ScheduleBuilder(graph), random.Random(seed)
    while not builder.done:
        candidates, state = builder.candidates(wide=wide), builder.state
        assert len(set(candidates)) == len(candidates) <= 128
        assert all(set(c.operation_ids) - state.scheduled_op_ids for c in candidates)
        prices = builder.peek_many(candidates)
        assert list(prices.latency) == [candidate.latency for candidate in candidates]
        assert list(prices.working_set) == [candidate.working_set for candidate in candidates]
        taken = rng.choice(candidates)
        resident, retain = state.tensors_in_fast_memory, taken.tensors_to_retain
        best = graph.subgraph(taken.operation_ids, resident, retain).best()
        assert (best.latency, best.action.config) == (taken.latency, taken.config)
        builder.apply(taken)
    assert fp.evaluate(graph, builder.schedule).total_latency == builder.total_latency


@both_lists
@pytest.mark.parametrize("family", fp.generate.FAMILIES)
def test_candidates_on_generated_graphs(family, wide):
    walk_checking_candidates(fp.generate.graph(family, ops=24, seed=1, memory="loose"), 0, wide)


@both_lists
@pytest.mark.parametrize("number", [5, 13, 16, 21])
def test_candidates_on_contest_problems(number, wide):
    walk_checking_candidates(fp.Graph.from_json_file(contest_problem(number)), number, wide)


@both_lists
def test_equal_frontier_keys_mean_equal_candidates(wide):
    """Each list comes from a new builder, which remembers nothing."""
    rng, merged = random.Random(0), 0
    for graph in [needs_fusion(), *(random_graph(Dice(rng.randint), 7, 4) for _ in range(25))]:
        lists = {}
        for _ in range(12):
            actions = []
            while True:
                builder = fp.ScheduleBuilder(graph)
                for action in actions:
                    builder.apply(action)
                if not (candidates := builder.candidates(wide=wide)):
                    break
                first_key, first = lists.setdefault(builder.frontier_key, (builder.key, candidates))
                assert first == candidates
                merged += first_key != builder.key
                actions.append(rng.choice(candidates))
    assert merged > 20


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_a_signal_stops_the_listing_and_spoils_nothing():
    class Stop(Exception):
        pass

    def handler(*_):
        # The listing that was interrupted holds the memo.
        inner.append(builder.clone().candidates(limit=1))
        raise Stop

    readers = 5000
    graph = pointwise_graph(
        [(8, 8)] * (readers + 1), [([0], [op + 1]) for op in range(readers)], 99
    )
    builder, inner = fp.ScheduleBuilder(graph), []
    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
        with pytest.raises(Stop):
            builder.candidates(limit=readers)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert len(inner[0]) == 1
    assert builder.candidates(limit=readers) == fp.ScheduleBuilder(graph).candidates(limit=readers)


@pytest.mark.parametrize("readers", ["one of all", "one each", "pairs"])
def test_an_op_with_thousands_of_outputs_still_leads_to_an_end(readers):
    outputs = range(1, 10_001)
    reads = {
        "one of all": [outputs],
        "one each": [[tensor] for tensor in outputs],
        "pairs": [[tensor - 1, tensor] for tensor in outputs],
    }[readers]
    ops = [([0], outputs), *((inputs, [10_001 + at]) for at, inputs in enumerate(reads))]
    graph = pointwise_graph([(2, 2)] * (10_001 + len(reads)), ops, 10**6)
    builder = fp.ScheduleBuilder(graph)
    assert {((0,), ()), ((0,), (10_000,))} <= choices(builder)
    assert ((0,), ()) in choices(builder, wide=True)
    builder.apply(builder.candidates(max_ops=1)[0])
    for op in builder.ready_ops:
        builder.apply(fp.Action([op], (2, 2, 1)))
    assert builder.done


def test_wide_groups_take_a_whole_chain_or_all_siblings():
    chain = pointwise_graph([(8, 8)] * 31, [([op], [op + 1]) for op in range(30)], 1000)
    fan = pointwise_graph([(8, 8)] * 31, [([0], [op + 1]) for op in range(30)], 10_000)
    for builder in map(fp.ScheduleBuilder, (chain, fan)):
        assert (tuple(range(30)), ()) in choices(builder, wide=True) - choices(builder)
        assert max(len(ops) for ops, _ in choices(builder, wide=True, max_ops=2)) <= 16


def test_the_wide_list_retains_for_a_reader_that_waits_for_another_op():
    graph = pointwise_graph([(8, 8)] * 5, [([0], [2]), ([1], [3]), ([2, 3], [4])], 1000)
    builder = fp.ScheduleBuilder(graph)
    assert ((0,), (2,)) in choices(builder, wide=True) - choices(builder)
    builder.apply_best([0], retain=[2])
    assert ((1, 2), ()) in choices(builder, wide=True)
    assert all_ends(builder, wide=True, max_ops=1, limit=1) == 1


@pytest.mark.parametrize(("cost", "is_offered"), [(10, True), (400, False)])
def test_the_wide_list_loses_only_a_tensor_that_is_cheap_to_make_again(cost, is_offered):
    builder = fp.ScheduleBuilder(fork(costs=[cost, 10, 10]))
    assert ((0, 1), ()) in choices(builder)
    assert (((0, 1), ()) in choices(builder, wide=True)) == is_offered
