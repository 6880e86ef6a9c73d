"""Where an episode stands, what an action does to that, and how to mend one that is refused.

A fix makes the least change that mends each fault. It never chooses a fusion for the agent, or
copying fixes would be a way to score: it keeps the agent's own ops, perhaps with those that remake
a lost tensor, or else it is one plain step.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from fuseplan._core.contest import Action, Graph, ScheduleError, ScheduleState, SubgraphEntry
from fuseplan._core.contest.schedule_builder import ScheduleBuilder
from fuseplan.text._command import Command

DEAD_END = "dead_end"

# Enough to mend every rule in turn, and again once the ops have changed.
_MOST_CHANGES = 12


@dataclass(frozen=True)
class Position:
    """It never changes, so a refused action or a trial of a fix cannot disturb an episode."""

    builder: ScheduleBuilder
    stored: frozenset[int] = frozenset()

    def after(self, command: Command) -> "Position":
        """Raises `ScheduleError` for an illegal action, and for one that leaves no way to go on."""
        ops, retained = command.operation_ids, command.tensors_to_retain
        config, order = command.config, command.traversal_order
        builder = self.builder.clone()
        if config is None:
            best = builder.peek_best(ops, retained)
            config, order = best.config, order or best.traversal_order
        builder.apply(Action(ops, config, retained, order))
        sinks = self.outputs(ops) - self.inputs(ops)
        position = Position(builder, self.stored | sinks.difference(retained))
        # Only what is retained can block the way: whatever is lost can be made again.
        if retained and self.plain_step and not builder.done and not position.plain_step:
            size = sum(self.graph.tensors[tensor].size for tensor in position.resident)
            raise ScheduleError(
                DEAD_END,
                f"what is retained takes {size:,} of {self.graph.hardware.fast_memory_capacity:,}, "
                "and no next step was found that fits beside it",
            )
        return position

    @cached_property
    def plain_step(self) -> Command | None:
        """The next step of a finish that fuses only what it must. None if no finish is known."""
        for step in self.builder.candidates(max_ops=1, limit=1):
            return Command(step.operation_ids, None, step.tensors_to_retain)
        return None

    @property
    def graph(self) -> Graph:
        return self.builder.graph

    @cached_property
    def state(self) -> ScheduleState:
        return self.builder.state

    @property
    def last_step(self) -> SubgraphEntry:
        return self.state.schedule_history[-1]

    @property
    def ran(self) -> set[int]:
        return self.state.scheduled_op_ids

    @property
    def resident(self) -> set[int]:
        return self.state.tensors_in_fast_memory

    def inputs(self, ops: tuple[int, ...]) -> set[int]:
        return {tensor for op in ops for tensor in self.graph.operations[op].input_tensor_ids}

    def outputs(self, ops: tuple[int, ...]) -> set[int]:
        return {tensor for op in ops for tensor in self.graph.operations[op].output_tensor_ids}

    def is_available(self, tensor: int) -> bool:
        is_made = tensor in self.graph.tensor_producer
        return not is_made or tensor in self.stored or tensor in self.resident

    def is_awaited(self, tensor: int) -> bool:
        """Whether an op that has not run reads it."""
        return not self.ran.issuperset(self.graph.tensor_consumers[tensor])

    @cached_property
    def lost(self) -> list[int]:
        """Tensors that were made and are still to be read, but are in neither memory."""
        made = self.outputs(tuple(self.ran))
        return sorted(t for t in made if not self.is_available(t) and self.is_awaited(t))

    @cached_property
    def owed(self) -> list[int]:
        """Graph outputs that were made, but retained and so never stored."""
        made = self.outputs(tuple(self.ran))
        return sorted((made & self.graph.graph_output_tensor_ids) - self.stored)


class Fix(NamedTuple):
    advice: str
    command: Command | None
    """None stands for the position's plain step."""


def fix_for(position: Position, command: Command, error: ScheduleError) -> Fix:
    """Its command has been tried. It is None only if no way to finish is known."""
    advice: list[str] = []
    for _ in range(_MOST_CHANGES):
        sentence, changed = _change(position, command, error.code)
        advice.append(sentence)
        if changed is None:
            break
        try:
            position.after(changed)
        except ScheduleError as next_error:
            command, error = changed, next_error
        else:
            return Fix(_joined(advice), changed)
    return Fix(_joined(advice), position.plain_step)


def _joined(advice: list[str]) -> str:
    return "\nAfter that: ".join(dict.fromkeys(advice))


def _change(position: Position, command: Command, code: str) -> Fix:
    ops, retained = command.operation_ids, command.tensors_to_retain
    graph = position.graph
    if code == "bad_ops":
        known = tuple(op for op in dict.fromkeys(ops) if 0 <= op < graph.op_count)
        advice = f"List one or more ops from 0 to {graph.op_count - 1}, each once."
        return Fix(advice, replace(command, operation_ids=known) if known else None)
    if code == "disconnected":
        advice = "Run ops that share no tensor in separate steps, or add the ops that link them."
        return Fix(advice, _narrowed(position, command, _first_piece(position, ops)))
    if code == "input_unavailable":
        return _supply_inputs(position, command)
    if code == "bad_retain":
        advice = "Retain only tensors that this step's ops make; an input cannot be retained."
        return Fix(advice, _narrowed(position, command, ops))
    if code == "bad_traversal":
        advice = "List each tile once, or name an order, or leave it out."
        return Fix(advice, replace(command, traversal_order=None))
    if code == DEAD_END:
        return Fix("Retain less.", replace(command, tensors_to_retain=()))
    if command.config is not None:
        return Fix(_config_advice(code), Command(ops, None, retained))
    if retained and code == "out_of_memory":
        advice = "No config has room for what is retained, which is kept whole: retain less."
        return Fix(advice, Command(ops))
    return _run_fewer(position, ops, code)


def _config_advice(code: str) -> str:
    change = {
        "bad_granularity": "Keep w, h and k from 1 to native, and k within each MatMul's depth",
        "prologue": "Widen the tile to that depth, or raise k to every MatMul's depth",
        "out_of_memory": "Use a smaller w, h or k",
    }[code]
    return f"{change}; or leave config out to get the best one."


def _supply_inputs(position: Position, command: Command) -> Fix:
    ops, producer = command.operation_ids, position.graph.tensor_producer
    added, unseen = set(ops), list(ops)
    while unseen:
        missing = (t for t in position.inputs((unseen.pop(),)) if not position.is_available(t))
        makers = {producer[tensor] for tensor in missing} - added
        added |= makers
        unseen += makers
    added -= set(ops)
    if added <= position.ran:
        advice = "Make the lost input again: add the op that makes it, or run that op first."
        return Fix(advice, Command(tuple(sorted({*ops, *added})), None, command.tensors_to_retain))
    advice = "Run the op that makes each missing input first, or add it to this step."
    return Fix(advice, Command((_in_order(position, added)[0],)))


def _run_fewer(position: Position, ops: tuple[int, ...], code: str) -> Fix:
    if len(ops) == 1:
        advice = "This op does not fit alone now: fuse it with its neighbours, or run others first."
        return Fix(advice, None)
    advice = {
        "out_of_memory": "These ops do not fit together at any config: fuse fewer.",
        "prologue": "Run a MatMul deeper than native apart from the Pointwise that feeds it.",
    }[code]
    for op in _in_order(position, ops):
        if op not in position.ran or not all(map(position.is_available, position.outputs((op,)))):
            return Fix(advice, Command((op,)))
    return Fix(advice, None)


def _narrowed(position: Position, command: Command, ops: tuple[int, ...]) -> Command:
    """The command with just these ops, retaining only what they make."""
    made = position.outputs(ops)
    retained = tuple(t for t in dict.fromkeys(command.tensors_to_retain) if t in made)
    return replace(command, operation_ids=ops, tensors_to_retain=retained)


def _first_piece(position: Position, ops: tuple[int, ...]) -> tuple[int, ...]:
    """Those of the ops that tensors link to the earliest."""
    touched = {op: position.inputs((op,)) | position.outputs((op,)) for op in ops}
    users: dict[int, list[int]] = {}
    for op, tensors in touched.items():
        for tensor in tensors:
            users.setdefault(tensor, []).append(op)
    piece: set[int] = set()
    unseen = _in_order(position, ops)[:1]
    while unseen:
        piece.add(op := unseen.pop())
        for tensor in touched.pop(op, ()):
            unseen += users.pop(tensor, ())
    return tuple(sorted(piece))


def _in_order(position: Position, ops: Iterable[int]) -> list[int]:
    chosen = set(ops)
    return [op for op in position.graph.topological_order if op in chosen]
