"""The editor against the reference simulator, through any mix of edits, undos and forks."""

import copy
import math
import pickle

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import fuseplan as fp
from fuseplan.testing import cases

pytestmark = pytest.mark.invariants


def tangle(rng):
    """Six to nine ops that share many tensors, in a memory that not all their fusions fit."""
    count = rng.randint(2, 3)
    problem = {"inputs": [], "outputs": [], "base_costs": [], "op_types": []}
    for _ in range(rng.randint(6, 9)):
        is_matmul = rng.random() < 0.4
        operands = rng.choices(range(count)[-5:], k=2 if is_matmul else rng.randint(1, 2))
        results = 1 if is_matmul or rng.random() < 0.8 else 2
        problem["inputs"].append(operands)
        problem["outputs"].append(list(range(count, count := count + results)))
        problem["base_costs"].append(rng.uniform(0, 3))
        problem["op_types"].append("MatMul" if is_matmul else "Pointwise")
    hardware = {
        "fast_memory_capacity": rng.choice([10, 14, 24, 100]),
        "slow_memory_bandwidth": 0.7,
        "native_granularity": [2, 2],
    }
    return fp.Graph.from_json(
        problem | hardware | dict.fromkeys(["widths", "heights"], [3] * count)
    )


def made(graph, ops):
    return {tensor for op in ops for tensor in graph.get_op(op).output_tensor_ids}


def read(graph, ops):
    return {tensor for op in ops for tensor in graph.get_op(op).input_tensor_ids}


def inputs(graph, ops):
    return read(graph, ops) - made(graph, ops)


def pieces(graph, ops):
    found = []
    for op in ops:
        tensors = made(graph, [op]) | read(graph, [op])
        linked = [piece for piece in found if tensors & (made(graph, piece) | read(graph, piece))]
        found = [piece for piece in found if piece not in linked] + [{op}.union(*linked)]
    return found


def can_be_ordered(graph, groups):
    """Whether the groups can run in some order with nothing retained."""
    stored = set(graph.graph_input_tensor_ids)
    for _ in groups:
        for ops in groups:
            if inputs(graph, ops) <= stored:
                stored |= made(graph, ops) - read(graph, ops)
    return all(inputs(graph, ops) <= stored for ops in groups)


def is_legal(graph, plan):
    """Whether a list of (ops, retained) is legal by the reference, each at its best config."""
    actions, resident = [], ()
    for ops, retained in plan:
        best = graph.subgraph(ops, resident=resident, retain=retained).best()
        actions.append(best.action if best else fp.Action(ops, (1, 1, 1), retained))
        resident = retained
    try:
        fp.reference.evaluate(graph, actions)
    except fp.ScheduleError:
        return False
    return True


def snapshot(editor):
    return editor.schedule, editor.order, tuple(editor.subgraphs), editor.total_latency


def situations(editor):
    """Each subgraph's ops, resident tensors and retained tensors."""
    retained = [set(action.tensors_to_retain) for action in editor.schedule]
    ops = [set(action.operation_ids) for action in editor.schedule]
    return dict(zip(editor.order, zip(ops, [set(), *retained], retained)))  # noqa: B905


class EditorMachine(RuleBasedStateMachine):
    """Its choices are evenly random. Hypothesis's own would mostly name one subgraph twice."""

    @initialize(case=cases(max_extent=4, legal_only=True), rng=st.randoms(use_true_random=True))
    def start(self, case, rng):
        self.rng = rng
        self.graph, schedule = case if rng.random() < 0.4 else (tangle(rng), None)
        self.editor = fp.ScheduleEditor(self.graph, schedule)
        assert self.editor.schedule == (schedule or fp.unfused_schedule(self.graph))
        self.past, self.left_behind = [], []

    def reference_total(self):
        return fp.reference.evaluate(self.graph, self.editor.schedule).total_latency

    def assert_is_the_change(self, delta, before):
        after = self.reference_total()
        assert delta == pytest.approx(after - before, abs=1e-9 * max(after, before))

    def attempt(self, edit, *args, **options):
        """Checks what holds for every edit, and returns the refusal's code, if any."""
        editor, before = self.editor, snapshot(self.editor)
        total, were = self.reference_total(), situations(editor)
        delta = edit(*args, **options)
        code = editor.refusal and editor.refusal.code
        assert (delta is None) == (code is not None)
        if code:
            assert snapshot(editor) == before
            return code
        self.past.append(before)
        self.assert_is_the_change(delta, total)
        for subgraph, (ops, resident, retained) in situations(editor).items():
            action = editor.action(subgraph)
            if were.get(subgraph) == (ops, resident, retained):
                assert action == before[0][before[1].index(subgraph)]
            else:
                best = self.graph.subgraph(ops, resident=resident, retain=retained).best()
                assert (action.config, editor.latency(subgraph)) == (
                    best.action.config,
                    best.latency,
                )
        return None

    def regroup(self, edit, *args, old, new, **options):
        """An edit that should replace the subgraphs `old` with the op sets `new`."""
        editor, graph, were = self.editor, self.graph, situations(self.editor)
        groups = [ops for subgraph, (ops, _, _) in were.items() if subgraph not in old] + new
        lost = self.rng.choice(["refuse", "recompute", "retain"])
        code = self.attempt(edit, *args, lost=lost, **options)
        assert (code == "disconnected") == any(len(pieces(graph, ops)) > 1 for ops in new)
        if code is None:
            found = [set(editor.ops(subgraph)) for subgraph in editor.order]
            if lost == "recompute" and not can_be_ordered(graph, groups):
                assert len(found) == len(groups)
                assert all(any(ops <= grown for grown in found) for ops in groups)
            elif lost != "recompute" or sum(map(len, groups)) == graph.op_count:
                assert sorted(map(sorted, found)) == sorted(map(sorted, groups))
        elif code == "input_unavailable":
            # Of two subgraphs that store a tensor, only the first is tried.
            sinks = [t for ops in groups for t in made(graph, ops) - read(graph, ops)]
            assert len(set(sinks)) < len(sinks) or not can_be_ordered(graph, groups)
            assert lost != "recompute" or "each have to run first" in editor.refusal.detail
        elif code != "disconnected":
            assert code in ("out_of_memory", "prologue")
            if lost == "refuse" and not any(retained for _, _, retained in were.values()):
                assert not all(graph.subgraph(ops).best() for ops in new)

    def plan(self):
        return {at: (ops, retained) for at, (ops, _, retained) in situations(self.editor).items()}

    def pair(self):
        """Two subgraphs, which mostly share a tensor."""
        editor = self.editor
        one = self.rng.choice(editor.subgraphs)
        linked = editor.producers(one) + editor.consumers(one) + editor.siblings(one)
        return one, self.rng.choice(linked * 3 + editor.order)

    @rule()
    def merge(self):
        editor = self.editor
        chosen = self.pair() + self.pair()[: self.rng.random() < 0.2]
        if len(set(chosen)) == 1:
            assert self.attempt(editor.merge, *chosen) == "no_change"
            return
        ops = {op for subgraph in chosen for op in editor.ops(subgraph)}
        self.regroup(editor.merge, *chosen, old=chosen, new=[ops])
        assert editor.refusal or ops <= set(editor.ops(chosen[0]))

    @rule()
    def split(self):
        editor = self.editor
        subgraph = max(self.pair(), key=lambda at: len(editor.ops(at)))
        leaving = set(self.rng.choices(editor.ops(subgraph), k=self.rng.randint(1, 2)))
        staying = [op for op in editor.ops(subgraph) if op not in leaving]
        if not staying:
            assert self.attempt(editor.split, subgraph, leaving) == "no_change"
            return
        new = pieces(self.graph, leaving) + pieces(self.graph, staying)
        self.regroup(editor.split, subgraph, leaving, old=[subgraph], new=new)
        assert staying[0] in editor.ops(subgraph)

    @rule()
    def move(self):
        editor = self.editor
        source, target = self.pair()
        op = self.rng.choice(editor.ops(source))
        if source == target:
            assert self.attempt(editor.move, op, target, source=source) == "no_change"
            return
        new = [{op, *editor.ops(target)}, *pieces(self.graph, set(editor.ops(source)) - {op})]
        old = [source, target]
        self.regroup(editor.move, op, target, source=source, old=old, new=new)

    @rule()
    def reorder(self):
        editor, were, plan = self.editor, self.editor.order, self.plan()
        subgraph = self.rng.choice(were)
        order = [other for other in were if other != subgraph]
        after = self.rng.choice([None, *order])
        order.insert(0 if after is None else order.index(after) + 1, subgraph)
        for other, following in zip(order, [*order[1:], None], strict=True):
            if editor.next(other) != following:
                ops, retained = plan[other]
                wanted = inputs(self.graph, editor.ops(following)) if following is not None else ()
                plan[other] = ops, retained.intersection(wanted)
        code = self.attempt(editor.reorder, subgraph, after)
        assert (code == "no_change") == (tuple(order) == were)
        if code is None:
            assert editor.order == tuple(order)
        elif code == "input_unavailable":
            assert not is_legal(self.graph, [plan[other] for other in order])

    @rule()
    def retain_or_release(self):
        editor, plan = self.editor, self.plan()
        choices = [
            (at, t) for at in editor.order for t in editor.retainable(at) + editor.retained(at)
        ]
        if not choices:
            return
        subgraph, tensor = self.rng.choice(choices)
        ops, retained = plan[subgraph]
        plan[subgraph] = ops, retained ^ {tensor}
        code = self.attempt(
            editor.release if tensor in retained else editor.retain, subgraph, tensor
        )
        assert (code is None) == is_legal(self.graph, plan.values())
        assert code or self.plan() == plan

    @precondition(lambda self: self.past)
    @rule(how=st.sampled_from(["undo", "undo", "undo", "rollback", "commit"]))
    def go_back(self, how):
        total, kept = self.reference_total(), len(self.past) - 1 if how == "undo" else 0
        expected = snapshot(self.editor) if how == "commit" else self.past[kept]
        self.assert_is_the_change(getattr(self.editor, how)() or 0.0, total)
        assert snapshot(self.editor) == expected
        del self.past[kept:]

    @precondition(lambda self: len(self.left_behind) < 2)
    @rule(how=st.sampled_from(["clone", "deepcopy", "pickle"]))
    def fork(self, how):
        old = self.editor
        self.left_behind.append((old, snapshot(old)))
        if how == "pickle":
            self.editor, self.past = pickle.loads(pickle.dumps(old)), []
        else:
            self.editor = old.clone() if how == "clone" else copy.deepcopy(old)
        assert snapshot(self.editor) == snapshot(old)

    @invariant()
    def forks_are_untouched(self):
        assert all(snapshot(old) == was for old, was in self.left_behind)

    @invariant()
    def latencies_are_the_evaluators(self):
        editor = self.editor
        latencies = [sub.latency for sub in fp.evaluate(self.graph, editor.schedule).subgraphs]
        assert latencies == [editor.latency(subgraph) for subgraph in editor.order]
        assert editor.total_latency == math.fsum(latencies)
        assert editor.undo_depth == len(self.past)

    @invariant()
    def questions_get_the_answers_of_a_scan(self):
        editor, graph, order = self.editor, self.graph, self.editor.order
        assert sorted(editor.subgraphs) == sorted(set(order))
        assert [editor.previous(at) for at in order] == [None, *order[:-1]]
        assert [editor.next(at) for at in order] == [*order[1:], None]
        storers, producers, loads = {}, {}, {}
        for at, (ops, resident, retained) in situations(editor).items():
            assert editor.ops(at) == tuple(op for op in graph.topological_order if op in ops)
            assert editor.retained(at) == tuple(sorted(retained))
            loads[at] = inputs(graph, ops) - resident
            producers[at] = {storers[t] for t in loads[at] if t in storers}
            if inputs(graph, ops) & resident:
                producers[at].add(editor.previous(at))
            storers |= dict.fromkeys(made(graph, ops) - read(graph, ops) - retained, at)
        for at in order:
            others = [other for other in order if other != at]
            assert list(editor.producers(at)) == [s for s in others if s in producers[at]]
            assert list(editor.consumers(at)) == [s for s in others if at in producers[s]]
            assert list(editor.siblings(at)) == [s for s in others if loads[s] & loads[at]]
            wanted = made(graph, editor.ops(at)) & loads.get(editor.next(at), set())
            assert editor.retainable(at) == tuple(sorted(wanted))
        for op in range(graph.op_count):
            runners = tuple(at for at in order if op in editor.ops(at))
            assert (editor.subgraph_of(op), editor.subgraphs_of(op)) == (runners[0], runners)


EditorMachine.TestCase.settings = settings(
    max_examples=settings().max_examples // 2, stateful_step_count=30
)
TestEditorMachine = pytest.mark.slow(EditorMachine.TestCase)
