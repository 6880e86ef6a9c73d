"""The builder against the reference simulator, through any mix of steps, undos and forks."""

import copy
import math
import pickle
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import fuseplan as fp
from fuseplan.reference._steps import latency, working_set
from fuseplan.reference._subgraph import TiledAction
from fuseplan.testing import cases

pytestmark = pytest.mark.invariants

PICK = st.integers(0, 1000)


def verdict(graph, actions):
    """The reference's first broken rule, if any, as (code, subgraph)."""
    try:
        fp.reference.evaluate(graph, actions)
    except fp.ScheduleError as error:
        return error.code, error.subgraph
    return None, None


class BuilderMachine(RuleBasedStateMachine):
    @initialize(case=cases(max_ops=5, max_extent=5), capacity=st.none() | st.integers(3, 60))
    def start(self, case, capacity):
        self.graph, self.script = case
        if capacity:
            hardware = replace(self.graph.hardware, fast_memory_capacity=capacity)
            self.graph = self.graph.with_hardware(hardware)
        self.builder = fp.ScheduleBuilder(self.graph)
        # The model: each action, as the reference understands it.
        self.actions, self.subgraphs = [], []
        self.left_behind = []
        self.futures = {}

    def resident(self):
        return self.subgraphs[-1].retained if self.subgraphs else set()

    def attempt(self, action):
        before = self.builder.state, self.builder.key
        code, place = verdict(self.graph, [*self.actions, action])
        batch = self.builder.peek_many([action])
        if place is not None:
            for call in self.builder.peek, self.builder.apply:
                with pytest.raises(fp.ScheduleError) as raised:
                    call(action)
                assert (raised.value.code, raised.value.subgraph) == (code, place)
            assert fp.Status(batch.status[0]).name.lower() == code
            assert (self.builder.state, self.builder.key) == before
            return
        peeked = self.builder.peek(action)
        assert (self.builder.state, self.builder.key) == before
        sub = TiledAction(self.graph, action, self.resident())
        assert self.builder.apply(action) == peeked
        assert peeked.action == action
        assert peeked.latency == batch.latency[0] == pytest.approx(latency(sub), rel=1e-9)
        assert batch.working_set[0] == working_set(sub).total()
        self.actions.append(action)
        self.subgraphs.append(sub)

    @precondition(lambda self: self.script)
    @rule(skip=st.sampled_from([0, 0, 0, 1, -1]))
    def follow_the_script(self, skip):
        self.attempt(self.script[(len(self.actions) + skip) % len(self.script)])

    @rule(ops=st.lists(PICK, min_size=1, max_size=3), retain=st.booleans())
    def improvise(self, ops, retain):
        ops = {op % self.graph.op_count for op in ops}
        retained = self.graph.get_op(min(ops)).output_tensor_ids if retain else ()
        self.attempt(fp.Action(ops, (1, 1, 1), retained))

    @rule(pick=PICK, wide=st.booleans())
    def take_a_candidate(self, pick, wide):
        if candidates := self.builder.candidates(wide=wide):
            steps = len(self.actions)
            self.attempt(candidates[pick % len(candidates)])
            assert len(self.actions) == steps + 1

    @rule(pick=PICK, wide=st.booleans())
    def finish_a_clone_with_candidates(self, pick, wide):
        clone = self.builder.clone()
        if not clone.candidates(wide=wide):
            return
        while candidates := clone.candidates(wide=wide):
            clone.apply(candidates[(pick + clone.step_count) % len(candidates)])
            assert clone.step_count <= len(self.actions) + 2 * self.graph.op_count + 1
        assert clone.done
        report = fp.reference.evaluate(self.graph, clone.schedule)
        assert clone.total_latency == pytest.approx(report.total_latency, rel=1e-9)

    @rule(policy=st.sampled_from(["greedy", "random"]), seed=PICK, wide=st.booleans())
    def roll_out(self, policy, seed, wide):
        value, clone = self.builder.rollout(policy, seed=seed, wide=wide), self.builder.clone()
        assert clone.rollout(policy, seed=seed, wide=wide, apply=True) == value
        if self.builder.done or self.builder.candidates(wide=wide):
            report = fp.reference.evaluate(self.graph, clone.schedule)
            assert value == clone.total_latency == pytest.approx(report.total_latency, rel=1e-9)
        else:
            assert (value, clone.state) == (math.inf, self.builder.state)

    @precondition(lambda self: self.actions)
    @rule()
    def undo(self):
        self.builder.undo()
        del self.actions[-1], self.subgraphs[-1]

    @rule(how=st.sampled_from(["clone", "deepcopy", "pickle"]))
    def fork(self, how):
        old = self.builder
        self.left_behind.append((old, old.state, old.key, old.candidates()))
        if how == "pickle":
            self.builder = pickle.loads(pickle.dumps(old))
        else:
            self.builder = old.clone() if how == "clone" else copy.deepcopy(old)
        assert self.builder.candidates() == old.candidates()

    @invariant()
    def agrees_with_the_model(self):
        builder, graph = self.builder, self.graph
        ran = {op for sub in self.subgraphs for op in sub.ops}
        stored = {tensor for sub in self.subgraphs for tensor in sub.stored}
        available = stored | self.resident() | graph.graph_input_tensor_ids
        state = builder.state
        assert (state.scheduled_op_ids, state.tensors_in_fast_memory) == (ran, self.resident())
        assert list(builder.schedule) == self.actions
        assert state.step_count == len(self.actions)
        assert state.total_latency == pytest.approx(sum(e.latency for e in state.schedule_history))
        assert builder.done == (verdict(graph, self.actions) == (None, None))
        assert builder.ready_ops == [
            op.id
            for op in graph.operations
            if op.id not in ran and available.issuperset(op.input_tensor_ids)
        ]
        future = frozenset(ran), frozenset(stored), frozenset(self.resident())
        assert self.futures.setdefault(future, builder.key) == builder.key
        assert len(set(self.futures.values())) == len(self.futures)

    @invariant()
    def forks_are_untouched(self):
        for old, *snapshot in self.left_behind[-2:]:
            assert [old.state, old.key, old.candidates()] == snapshot


BuilderMachine.TestCase.settings = settings(
    max_examples=settings().max_examples // 2, stateful_step_count=16
)
TestBuilderMachine = BuilderMachine.TestCase
